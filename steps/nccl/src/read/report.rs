//! The lines that nccl-tests prints around its table.

use flow_hardware::Collective;
use memchr::memchr;

use super::row::RowReader;
use super::scan::leading_number;

/// How far a run has come. A line that belongs to an earlier stage starts another run.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Nothing,
    Version,
    Named,
    Settings,
    Devices,
    Header,
    Rows,
    Footer,
}

pub(super) enum ReportLine<'a> {
    TestVersion,
    /// `Collective test starting: NAME`, or `concluded`.
    Name {
        starts: bool,
        collective: Option<Collective>,
    },
    /// The test's options, of which `maxBytes` is read.
    Settings(Option<u64>),
    Devices,
    Rank(Rank<'a>),
    /// The names of the table's columns.
    Columns(&'a str),
    /// `Out of bounds values : 0 OK`.
    Bounds {
        failed: bool,
    },
    /// `Avg bus bandwidth : 12.3`.
    Average {
        value: Option<&'a str>,
        failed: bool,
    },
    /// What follows `NCCL version` or `RCCL version`.
    LibraryVersion(&'a str),
    /// The hardware model's mark.
    Simulated,
}

/// A line under `# Using devices`.
pub(super) struct Rank<'a> {
    pub(super) number: u32,
    pub(super) group: u32,
    /// Empty in the oldest layout.
    pub(super) host: &'a str,
    pub(super) device: u32,
    pub(super) gpu: &'a str,
}

impl<'a> ReportLine<'a> {
    /// Reads `text`, which has no prefixes left. Pasted logs often lose the `#`.
    pub(super) fn of(text: &'a str) -> Option<Self> {
        let text = text.trim_start_matches(['#', ' ', '\t']);
        let space = memchr(b' ', text.as_bytes());
        let (word, rest) = space.map_or((text, ""), |at| (&text[..at], &text[at + 1..]));
        Some(match word {
            "nccl-tests" if rest.starts_with("version") => Self::TestVersion,
            "Collective" if rest.starts_with("test ") => Self::Name {
                starts: rest.starts_with("test starting"),
                collective: (rest.split_ascii_whitespace().nth(2)).and_then(Collective::of_program),
            },
            _ if word.starts_with('n') && rest.contains(" minBytes") => {
                let mut words = rest
                    .split(' ')
                    .skip_while(|word| !word.starts_with("maxBytes"));
                Self::Settings(words.nth(1).and_then(|bytes| bytes.parse().ok()))
            }
            "Using" if rest.starts_with("devices") => Self::Devices,
            "Rank" => Self::Rank(rank(rest, "device")?),
            "Device" => Self::Rank(rank(rest, "->")?),
            "size" | "bytes" if RowReader::default().read_header(text) => Self::Columns(text),
            "Out" if rest.starts_with("of bounds values") => {
                let mut verdict = value_of(rest).split_ascii_whitespace();
                let (count, word) = (verdict.next(), verdict.next());
                Self::Bounds {
                    failed: count.is_some_and(|count| count != "0") || word == Some("FAILED"),
                }
            }
            "Avg" if rest.starts_with("bus bandwidth") => Self::Average {
                value: value_of(rest).split_ascii_whitespace().next(),
                failed: rest.contains("FAILED"),
            },
            "NCCL" | "RCCL" => Self::LibraryVersion(rest.strip_prefix("version")?),
            "SIMULATED" => Self::Simulated,
            _ => return None,
        })
    }

    /// The stage that this line begins, if it is one of a run's header.
    pub(super) fn opens(&self) -> Option<Stage> {
        match self {
            Self::TestVersion => Some(Stage::Version),
            Self::Name { starts: true, .. } => Some(Stage::Named),
            Self::Settings(_) => Some(Stage::Settings),
            Self::Devices => Some(Stage::Devices),
            Self::Columns(_) => Some(Stage::Header),
            _ => None,
        }
    }
}

/// What follows the first word of `Rank 0 Group 0 Pid 12 on HOST device 0 [0x04] NAME`, or of the
/// oldest layout's `Device 0 -> 0 [0x0a] NAME`.
fn rank<'a>(text: &'a str, before_device: &str) -> Option<Rank<'a>> {
    let (fields, gpu) = text.split_once('[')?;
    let fields: Vec<&str> = fields.split_ascii_whitespace().collect();
    let after = |key: &str| {
        let mut rest = fields.iter().skip_while(|field| **field != key);
        rest.nth(1).copied()
    };
    Some(Rank {
        number: leading_number(fields.first()?)?,
        group: after("Group").and_then(leading_number).unwrap_or(0),
        host: after("on").unwrap_or(""),
        device: leading_number(after(before_device)?)?,
        gpu: gpu.split_once(']').map_or("", |(_, name)| name.trim()),
    })
}

/// What follows the colon of a footer line.
fn value_of(text: &str) -> &str {
    text.split_once(':').map_or("", |(_, value)| value)
}
