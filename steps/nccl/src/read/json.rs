//! Reads the file that nccl-tests writes with `-J`.
//!
//! Its `env` is the whole environment, secrets included. No type here has a field for it, and no
//! citation or error quotes the file: each is put in our own words.

use std::io::{self, ErrorKind, Read};

use flow_hardware::Collective;
use memchr::{memchr_iter, memmem};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::facts::{Cell, Facts, Half, HostId, Line, RankPlace, Row, Series, element_bytes, note};

const LARGEST: u64 = 32 << 20;
const MOST_GPUS_PER_PROCESS: u32 = 1024;

#[derive(Deserialize)]
struct Output {
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    config: Config,
    #[serde(default)]
    results: Vec<Measurement>,
    out_of_bounds: Option<OutOfBounds>,
    #[serde(alias = "average_bus_bandwidith")]
    average_bus_bandwidth: Option<Average>,
    #[serde(default)]
    errors: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    nthreads: Option<u32>,
    ngpus: Option<u32>,
    devices: Vec<Device>,
}

/// A process, which may drive several GPUs.
#[derive(Deserialize)]
struct Device {
    hostname: String,
    #[serde(default)]
    group: Loose,
    #[serde(default, rename = "device_info")]
    gpu: String,
}

#[derive(Deserialize)]
struct Measurement {
    size: u64,
    #[serde(default)]
    count: u64,
    #[serde(default, rename = "type")]
    datatype: String,
    #[serde(default)]
    redop: String,
    #[serde(default)]
    root: Loose,
    out_of_place: Option<Timing>,
    in_place: Option<Timing>,
}

#[derive(Deserialize)]
struct Timing {
    #[serde(default)]
    alg_bw: Loose,
    #[serde(default)]
    bus_bw: Loose,
    nwrong: Option<Loose>,
}

#[derive(Deserialize)]
struct OutOfBounds {
    #[serde(default)]
    count: Loose,
    #[serde(default)]
    okay: Loose,
}

#[derive(Deserialize)]
struct Average {
    #[serde(default, alias = "bandwidith")]
    bandwidth: Loose,
    #[serde(default)]
    okay: Loose,
}

/// nccl-tests writes some numbers, and all booleans, as text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Loose {
    Number(f64),
    Flag(bool),
    Text(String),
    Other(IgnoredAny),
}

impl Default for Loose {
    fn default() -> Self {
        Self::Other(IgnoredAny)
    }
}

impl Loose {
    fn number(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Text(text) => text.trim().parse().unwrap_or(f64::NAN),
            _ => f64::NAN,
        }
    }

    fn index(&self) -> Option<u32> {
        self.number().to_string().parse().ok()
    }

    fn is_false(&self) -> bool {
        matches!(self, Self::Flag(false)) || matches!(self, Self::Text(text) if text == "false")
    }
}

pub(super) fn read(input: impl Read, found: &mut dyn FnMut(Facts)) -> io::Result<()> {
    let mut bytes = Vec::new();
    if input.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(invalid(format!(
            "JSON of more than {} MiB is not nccl-tests'",
            LARGEST >> 20
        )));
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut keys = Keys {
        text: text.as_bytes(),
        at: 0,
        line: 1,
    };
    for output in serde_json::Deserializer::from_str(&text).into_iter::<Output>() {
        let output = output.map_err(|error| {
            let (line, column) = (error.line(), error.column());
            invalid(if error.is_eof() {
                format!("the JSON is cut off at line {line}: the test did not finish")
            } else {
                format!("line {line}, column {column}: this is not the JSON of nccl-tests")
            })
        })?;
        if output.results.is_empty() && output.config.devices.is_empty() {
            return Err(invalid(
                "this JSON has neither the results nor the devices of nccl-tests".to_owned(),
            ));
        }
        found(facts(&output, &mut keys));
    }
    Ok(())
}

fn invalid(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}

/// Finds the line of each key, going through the file once.
struct Keys<'a> {
    text: &'a [u8],
    at: usize,
    line: u64,
}

impl Keys<'_> {
    /// The line of the next `key`, or of the last one found if there is no other.
    fn next(&mut self, key: &str) -> u64 {
        let rest = &self.text[self.at..];
        if let Some(offset) = memmem::find(rest, key.as_bytes()) {
            self.line += memchr_iter(b'\n', &rest[..offset]).count() as u64;
            self.at += offset + key.len();
        }
        self.line
    }
}

fn facts(output: &Output, keys: &mut Keys<'_>) -> Facts {
    let mut facts = Facts::default();
    let line = Line {
        number: keys.next("\"args\""),
        text: "args",
    };
    facts.saw(line);
    facts.settings = Some(line.cite());
    if let Some(collective) = output
        .args
        .first()
        .and_then(|program| Collective::of_program(program))
    {
        let text = &format!("args: {collective}_perf");
        facts.named = Some((collective, Line { text, ..line }.cite()));
    }
    list_ranks(&mut facts, &output.config, keys);
    for measurement in &output.results {
        let line = keys.next("\"size\"");
        if let Some(row) = row(line, measurement) {
            let busbw = row.best().busbw;
            facts
                .table
                .add(&row, &format!("results: size {}, bus_bw {busbw}", row.size));
        }
    }
    if let Some(bounds) = &output.out_of_bounds {
        let (number, count) = (keys.next("\"out_of_bounds\""), bounds.count.number());
        if count > 0.0 || bounds.okay.is_false() {
            let text = &format!("out_of_bounds: {count} FAILED");
            note(&mut facts.out_of_bounds, Line { number, text });
        }
    }
    if let Some(average) = &output.average_bus_bandwidth {
        let bandwidth = average.bandwidth.number();
        let text = &format!("average_bus_bandwidth: {bandwidth}");
        let line = Line {
            number: keys.next("\"average_bus_bandwid"),
            text,
        };
        facts.end(line, Some(bandwidth));
        facts.saw(line);
        if average.okay.is_false() {
            note(&mut facts.below_own_minimum, line);
        }
    }
    let number = keys.next("\"errors\"");
    for text in output.errors.iter().filter(|text| !text.is_empty()) {
        let citation = Line { number, text }.cite();
        facts
            .troubles
            .add_warning(HostId::default(), citation, text);
    }
    facts
}

fn list_ranks(facts: &mut Facts, config: &Config, keys: &mut Keys<'_>) {
    let gpus = config
        .nthreads
        .unwrap_or(1)
        .saturating_mul(config.ngpus.unwrap_or(1));
    let mut ranks = 0..u32::MAX;
    for device in &config.devices {
        let text = &format!("devices: hostname {}", device.hostname);
        let line = Line {
            number: keys.next("\"hostname\""),
            text,
        };
        let seat = RankPlace {
            host: facts.placement.host(&device.hostname),
            device: None,
        };
        let group = device.group.index().unwrap_or(0);
        // With several GPUs a process, the lines of the others trail the first one's name.
        let gpu = device.gpu.lines().next().unwrap_or("");
        for rank in ranks
            .by_ref()
            .take(gpus.clamp(1, MOST_GPUS_PER_PROCESS) as usize)
        {
            facts.placement.list(line, rank, group, seat, gpu);
        }
    }
}

fn row(line: u64, measurement: &Measurement) -> Option<Row> {
    let half = |timing: &Timing| Half {
        algbw: timing.alg_bw.number(),
        busbw: timing.bus_bw.number(),
        check: timing
            .nwrong
            .as_ref()
            .map_or(Cell::Unchecked, |wrong| Cell::Wrong(wrong.number())),
    };
    let mut halves = [&measurement.out_of_place, &measurement.in_place]
        .into_iter()
        .flatten()
        .map(half);
    Some(Row {
        line,
        size: measurement.size,
        series: Series::of(measurement.size, &measurement.datatype, &measurement.redop),
        count: measurement.count,
        element_bytes: element_bytes(&measurement.datatype),
        reduces: !matches!(measurement.redop.trim(), "" | "none"),
        root: measurement.root.index(),
        first: halves.next()?,
        second: halves.next(),
    })
}
