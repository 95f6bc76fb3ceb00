//! `iperf3 -J`. Its exit code is not read, since several versions exit 0 on failure.

use serde::Serialize;
use serde_json::Value;

use super::{Cause, Trouble};

/// The errors that come from iperf3's own host, and not from the network.
const OF_TOOL: [&str; 5] = [
    "unable to start listener",
    "unable to create a new stream",
    "parameter error",
    "the server is busy",
    "Name or service not known",
];

/// One run of iperf3.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    /// iperf3's version, such as `3.12`.
    pub version: Option<String>,
    /// How many streams ran.
    pub streams: Option<u64>,
    /// What arrived, in Gb/s. A run that failed has none, though it may print part of one.
    pub gbps: Option<f64>,
    /// What was sent, in Gb/s. It includes data that was still in buffers.
    pub sent_gbps: Option<f64>,
    /// How many segments were sent again.
    pub retransmits: Option<u64>,
    /// The mean round trip in ms, as the sender's kernel measured it.
    pub rtt_ms: Option<f64>,
    /// Why it failed.
    pub error: Option<String>,
}

impl Run {
    /// Its failure, if it had one.
    pub fn trouble(&self) -> Option<Trouble> {
        match &self.error {
            Some(error) if OF_TOOL.iter().any(|words| error.contains(words)) => {
                Some(Trouble::new(Cause::Tool, error))
            }
            Some(error) => Some(Trouble::new(Cause::Peer, error)),
            None if self.gbps == Some(0.0) => {
                Some(Trouble::new(Cause::Path, "0 bytes were received"))
            }
            None => None,
        }
    }
}

pub(super) fn recognises(text: &str) -> bool {
    let has = |key: &str| text.contains(key);
    (has("\"start\"") && (has("\"intervals\"") || has("\"iperf "))) || has("iperf3: error")
}

/// Reads a run. Warnings may stand before and after the JSON.
pub fn parse(text: &str) -> Run {
    let json = first_object(text).unwrap_or_default();
    let end = &json["end"];
    let error = json["error"].as_str().or_else(|| {
        let line = text
            .lines()
            .find(|line| line.starts_with("iperf3: error"))?;
        line.strip_prefix("iperf3: ")
    });
    let measured = |value: &Value| {
        value
            .as_f64()
            .filter(|value| *value >= 0.0 && error.is_none())
    };
    let gbps = |sum: &Value| measured(&sum["bits_per_second"]).map(|bits| bits / 1e9);
    let rtt = measured(&end["streams"][0]["sender"]["mean_rtt"]);
    Run {
        version: (json["start"]["version"].as_str())
            .map(|name| name.trim_start_matches("iperf ").to_owned()),
        streams: json["start"]["test_start"]["num_streams"].as_u64(),
        gbps: gbps(&end["sum_received"]),
        sent_gbps: gbps(&end["sum_sent"]),
        retransmits: end["sum_sent"]["retransmits"]
            .as_u64()
            .filter(|_| error.is_none()),
        // A kernel that does not tell gives 0.
        rtt_ms: rtt
            .filter(|micros| *micros > 0.0)
            .map(|micros| micros / 1e3),
        error: error.map(|error| error.trim_start_matches("error - ").to_owned()),
    }
}

fn first_object(text: &str) -> Option<Value> {
    let mut values = serde_json::Deserializer::from_str(&text[text.find('{')?..]).into_iter();
    values.next()?.ok()
}
