//! A port's error counters: what their totals hint at, and what their rise proves.

use std::collections::BTreeMap;

use flow_engine::{Finding, Problem, Status};

use crate::LinkLayer;
use crate::port::{Port, check};

const FIX_EFA: &str = "check that the security group lets all traffic pass between the nodes; if the counter rises on this node alone, replace the instance";
const FIX_CABLE: &str =
    "clean, reseat or replace its cable or transceivers, and check the switch's port";

/// A counter of errors on the wire.
struct Counter {
    name: &'static str,
    /// Where it stops counting.
    largest: u64,
    /// A total from which a link deserves a look, however long it has been up.
    suspect: u64,
    /// Whether each count is an outage, rather than one bad packet.
    is_outage: bool,
}

const PHYSICAL: [Counter; 6] = [
    Counter {
        name: "link_downed",
        largest: 255,
        suspect: 5,
        is_outage: true,
    },
    Counter {
        name: "link_error_recovery",
        largest: 255,
        suspect: 5,
        is_outage: true,
    },
    Counter {
        name: "local_link_integrity_errors",
        largest: 15,
        suspect: 1,
        is_outage: true,
    },
    Counter {
        name: "excessive_buffer_overrun_errors",
        largest: 15,
        suspect: 1,
        is_outage: true,
    },
    Counter {
        name: "symbol_error",
        largest: 65_535,
        suspect: 1_000,
        is_outage: false,
    },
    Counter {
        name: "port_rcv_errors",
        largest: 65_535,
        suspect: 1_000,
        is_outage: false,
    },
];

/// Counters of lost packets. The other end or a busy switch may be the cause, so they only warn.
const LOSSES: [&str; 3] = ["local_ack_timeout_err", "packet_seq_err", "rx_drops"];

/// EFA's counters of connections that stalled. Each count is a whole timeout, so any rise warns.
const STALLS: [&str; 3] = [
    "retrans_timeout_events",
    "unresponsive_remote_events",
    "impaired_remote_conn_events",
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let physical = PHYSICAL.iter().map(|counter| counter.name);
    physical.chain(LOSSES).chain(STALLS)
}

/// Warns of totals that are high, or so high that no rise can show.
pub(crate) fn totals(port: &Port) -> Option<Finding> {
    let line = |counter: &Counter| {
        let total = *port
            .counters
            .get(counter.name)
            .filter(|total| **total >= counter.suspect)?;
        let stuck = if total == counter.largest {
            ", its maximum, where no rise can show"
        } else {
            ""
        };
        Some(format!("{}: {total}{stuck}", counter.name))
    };
    let lines: Vec<String> = PHYSICAL.iter().filter_map(line).collect();
    let problem = Problem::warn(
        "nic_errors",
        format!(
            "it has counted errors since its counters were reset ({})",
            lines.first()?
        ),
    );
    Some(port.part().finding(
        check::COUNTERS,
        problem.with_fix("reset the counters with `perfquery -R`, and see whether they rise"),
        &lines.join("\n"),
    ))
}

/// Judges the rise from `before`, where a counter that is absent was 0. Up to `tolerated` bad
/// packets are only a warning.
pub(crate) fn rise(port: &Port, before: &BTreeMap<String, u64>, tolerated: u64) -> Option<Finding> {
    let mut risen = Vec::new();
    for (name, now) in &port.counters {
        let then = before.get(&key(port, name)).copied().unwrap_or(0);
        let rise = now.saturating_sub(then);
        let status = match PHYSICAL.iter().find(|counter| counter.name == name) {
            Some(counter) if rise > 0 && (counter.is_outage || rise > tolerated) => Status::Fail,
            Some(_) if rise > 0 => Status::Warn,
            None if rise > tolerated || (rise > 0 && STALLS.contains(&name.as_str())) => {
                Status::Warn
            }
            _ => continue,
        };
        risen.push((
            status,
            format!("{name} rose by {rise}"),
            format!("{name}: {then}, then {now}"),
        ));
    }
    let (status, summary, _) = risen.iter().max()?;
    let evidence: Vec<&str> = risen.iter().map(|(_, _, line)| line.as_str()).collect();
    let fix = if port.link_layer == Some(LinkLayer::Efa) {
        FIX_EFA
    } else {
        FIX_CABLE
    };
    Some(port.part().finding(
        check::COUNTERS,
        Problem::new(*status, "errors_rose", summary).with_fix(fix),
        &evidence.join("\n"),
    ))
}

fn key(port: &Port, counter: &str) -> String {
    format!("{}/{counter}", port.name())
}

/// The counters that are not 0, as [`rise`] takes them.
pub(crate) fn snapshot<'a>(ports: impl IntoIterator<Item = &'a Port>) -> BTreeMap<String, u64> {
    let of_port = |port: &'a Port| {
        port.counters
            .iter()
            .filter(|(_, total)| **total > 0)
            .map(|(name, total)| (key(port, name), *total))
    };
    ports.into_iter().flat_map(of_port).collect()
}
