//! The tools that test a pair of nodes, and the one that lists cables.
//!
//! Each parser takes what its tool printed, errors included. A figure that is missing or absurd
//! is `None`.

pub mod fi_pingpong;
mod ibnetdiscover;
pub mod iperf3;
pub mod perftest;
pub mod pingpong;
#[cfg(test)]
mod tests;
mod trouble;

use flow_checks::Reading;
use flow_engine::{Component, Finding, Status};
use serde::Serialize;

pub use self::trouble::{Cause, Trouble};

/// Reads and judges `text`, if one of these tools printed it.
///
/// A log does not say what its link should deliver, so no speed fails here.
pub fn inspect(text: &str) -> Option<Reading> {
    if iperf3::recognises(text) {
        let run = iperf3::parse(text);
        Some(reading("iperf3", &run, run.trouble(), run.gbps.is_some()))
    } else if ibnetdiscover::recognises(text) {
        Some(ibnetdiscover::reading(text))
    } else if perftest::recognises(text) {
        let measured = |run: &perftest::Run| run.gbps.or(run.latency_usec).is_some();
        let mut run = perftest::parse(text);
        if measured(&run) {
            let mut each = tests(text, perftest::START, perftest::TABLE).map(perftest::parse);
            run = each.find(|run| !measured(run)).unwrap_or(run);
        }
        let mut reading = reading("perftest", &run, run.trouble.clone(), measured(&run));
        if reading.findings.is_empty() && perftest::lacks_a_table(text) {
            let summary = "a test begins in this output and shows no result".to_owned();
            let finding = Finding::new(Status::Warn, Component::Link, summary);
            return Some(Reading::new(reading.tool, reading.facts, vec![finding]));
        }
        for finding in &mut reading.findings {
            finding.device.clone_from(&run.device);
        }
        Some(reading)
    } else if fi_pingpong::recognises(text) {
        let run = fi_pingpong::parse(text);
        let measured = run.usec_per_xfer.is_some();
        Some(reading("fi_pingpong", &run, run.trouble.clone(), measured))
    } else if pingpong::recognises(text) {
        let run = pingpong::parse(text);
        let mut each = tests(text, "local address:", "remote address:").map(pingpong::parse);
        let measured = run.iters.is_some() && each.all(|run| run.iters.is_some());
        Some(reading(
            "ibv_rc_pingpong",
            &run,
            run.trouble.clone(),
            measured,
        ))
    } else {
        None
    }
}

/// Cuts a file of several tests at each `start`, and gives those that came as far as `connected`.
/// Two ends that share a terminal both start before either is connected.
fn tests<'a>(text: &'a str, start: &'a str, connected: &'a str) -> impl Iterator<Item = &'a str> {
    let pieces = text.split(start).skip(1);
    pieces.filter(move |test| test.contains(connected))
}

fn reading(
    tool: &'static str,
    facts: &impl Serialize,
    trouble: Option<Trouble>,
    measured: bool,
) -> Reading {
    let finding = match trouble {
        Some(trouble) => Some(trouble.finding()),
        None if measured => None,
        None => Some(Finding {
            fix: Some("run it again, and keep all that it prints; a test that never ends is a path that drops its packets".into()),
            ..Finding::new(Status::Error, Component::Link, format!("{tool} printed no result"))
        }),
    };
    let facts = serde_json::to_value(facts).unwrap_or_default();
    Reading::new(tool, facts, finding.into_iter().collect())
}

/// A rate or a time as a tool prints it.
fn quantity(word: &str) -> Option<f64> {
    let number: f64 = word.parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}
