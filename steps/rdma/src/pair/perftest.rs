//! perftest: `ib_write_bw`, `ib_send_bw`, `ib_read_lat` and their kin.

use serde::Serialize;

use super::{Cause, Trouble, quantity};

/// Gb/s in one MiB/s. Older builds print `MB/sec` and mean the same.
const GBPS_PER_MIB: f64 = 0.008_388_608;

/// The first setting that a test prints, and the first word of its table.
pub(super) const START: &str = "Dual-port";
pub(super) const TABLE: &str = "#bytes";

/// One run of a perftest program. Of a sweep, it holds the last size.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    /// This end's device.
    pub device: Option<String>,
    /// How many queue pairs ran.
    pub qps: Option<u64>,
    /// The size of a message.
    pub message_bytes: Option<u64>,
    /// The average bandwidth in Gb/s. A run that failed has none, though it may print good rows.
    pub gbps: Option<f64>,
    /// The typical latency in µs, from a latency test.
    pub latency_usec: Option<f64>,
    /// `IB` or `Ethernet`.
    pub link_type: Option<String>,
    /// Whether the buffer was on a GPU.
    pub gpu_memory: bool,
    /// Whether `gbps` is the sum of both directions.
    pub bidirectional: bool,
    /// The status of a failed work completion.
    pub wc_status: Option<u32>,
    /// Why it failed.
    #[serde(flatten)]
    pub trouble: Option<Trouble>,
}

pub(super) fn recognises(text: &str) -> bool {
    const SIGNS: [&str; 15] = [
        "not detected in libibverbs",
        "verb is not supported with this EFA device",
        "BW Test",
        "Latency Test",
        "BW_Test",
        "BW average[",
        "t_typical[",
        "Waiting for client to connect",
        "Unable to find the Infiniband/RoCE device",
        "Couldn't set the link layer",
        "Parser function exited",
        "Unable to init the socket connection",
        "Completion with error at",
        "Couldn't allocate MR",
        "Failed to exchange data between server and clients",
    ];
    SIGNS.iter().any(|sign| text.contains(sign))
}

/// Whether more tests begin in `text` than have results.
pub(super) fn lacks_a_table(text: &str) -> bool {
    text.matches(START).count() > text.matches(TABLE).count()
}

/// Reads a run. A log that holds both ends has the same row twice, and gives it once.
pub fn parse(text: &str) -> Run {
    let mut run = Run {
        device: setting(text, "Device").map(str::to_owned),
        qps: setting(text, "Number of qps").and_then(|qps| qps.parse().ok()),
        link_type: setting(text, "Link type").map(str::to_owned),
        gpu_memory: ["GPU buffer", "cuMemAlloc", "Using ROCm Device"]
            .iter()
            .any(|sign| text.contains(sign))
            || setting(text, "Use ROCm memory") == Some("ON"),
        bidirectional: text.contains("Bidirectional"),
        trouble: Trouble::find(text),
        ..Run::default()
    };
    let mut columns = None;
    for line in text.lines() {
        if line.trim_start().starts_with(TABLE) {
            columns = Columns::of(line);
        } else if let Some(columns) = &columns {
            columns.read(line, &mut run);
        }
    }
    if text.contains("\"test_info\"") {
        read_json(text, &mut run);
    }
    if run.gbps == Some(0.0) && run.trouble.is_none() {
        run.trouble = Some(Trouble::new(Cause::Path, "the average bandwidth is 0"));
    }
    if let Some(trouble) = &run.trouble {
        run.wc_status = trouble.completion_status();
        (run.gbps, run.latency_usec) = (None, None);
    }
    run
}

/// The word after `name :` in the table of settings, which has two to a line.
fn setting<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.match_indices(name).find_map(|(at, _)| {
        let value = text[at + name.len()..]
            .trim_start_matches([' ', '\t'])
            .strip_prefix(':')?;
        value.lines().next()?.split_whitespace().next()
    })
}

/// What the rows under a header hold.
enum Columns {
    Bandwidth { to_gbps: f64 },
    Latency { column: usize },
}

impl Columns {
    fn of(header: &str) -> Option<Self> {
        if let Some((_, unit)) = header.split_once("BW average[") {
            return match unit.split_once(']')?.0 {
                "Gb/sec" => Some(Self::Bandwidth { to_gbps: 1.0 }),
                "MB/sec" | "MiB/sec" => Some(Self::Bandwidth {
                    to_gbps: GBPS_PER_MIB,
                }),
                _ => None,
            };
        }
        // A timed run prints the average alone.
        let find = |name: &str| {
            header
                .split_whitespace()
                .position(|word| word.starts_with(name))
        };
        find("t_typical")
            .or_else(|| find("t_avg"))
            .map(|column| Self::Latency { column })
    }

    /// Takes `line` if it is a whole row: a cut one may have lost digits.
    fn read(&self, line: &str, run: &mut Run) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [bytes, iterations, ..] = words[..] else {
            return;
        };
        let (Ok(bytes), Ok(_)) = (bytes.parse(), iterations.parse::<u64>()) else {
            return;
        };
        let followed = |column: usize| words.get(column + 1).and_then(|_| quantity(words[column]));
        run.message_bytes = Some(bytes);
        match *self {
            Self::Bandwidth { to_gbps } => run.gbps = followed(3).map(|average| average * to_gbps),
            Self::Latency { column } => run.latency_usec = followed(column),
        }
    }
}

/// Reads the file of `--out_json`, which older builds write without quotes, and so by its lines.
fn read_json(text: &str, run: &mut Run) {
    let field = |name: &str| {
        text.lines().find_map(|line| {
            let (key, value) = line.split_once(':')?;
            (key.trim().trim_matches('"') == name).then(|| value.trim().trim_matches([',', '"']))
        })
    };
    let number = |name: &str| field(name).and_then(quantity);
    run.device = field("Device").map(str::to_owned);
    run.qps = field("Number_of_qps").and_then(|qps| qps.parse().ok());
    run.link_type = field("Link_type").map(str::to_owned);
    run.message_bytes = field("MsgSize").and_then(|size| size.parse().ok());
    run.gpu_memory = field("Use_ROCm_memory") == Some("ON") || field("cuda_device").is_some();
    run.latency_usec = number("t_typical");
    // The file names no unit. The two lie 119 times apart, so the message rate tells which it is.
    if let (Some(average), Some(mpps), Some(size)) =
        (number("BW_average"), number("MsgRate"), number("MsgSize"))
    {
        let implied = mpps * size * 8e-3;
        let fits = |gbps: &f64| (implied / 2.0..=implied * 2.0).contains(gbps);
        run.gbps = [average, average * GBPS_PER_MIB].into_iter().find(fits);
    }
}
