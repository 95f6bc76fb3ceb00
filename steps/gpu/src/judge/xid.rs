//! What each event in the kernel log means.

use std::collections::BTreeMap;

use flow_checks::pci::Bus;
use flow_checks::text::number;
use flow_checks::{Part, pci};
use flow_engine::{Component, Finding, Problem, Status};

use super::{POWER_CYCLE, REPLACE, RESET, WATCH, check};
use crate::gpu::Gpu;
use crate::read::kernel::{Event, Kind};
use crate::read::kernel_messages::DRIVER_MISMATCH;

/// The node's uptime, and how far back an event counts as recent. Both are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LogWindow {
    pub(crate) uptime: f64,
    pub(crate) window: f64,
}

/// An event's verdict, its meaning and its fix; `None` for those that applications cause.
fn meaning(kind: Kind, line: &str) -> Option<(Status, &'static str, &'static str)> {
    let lower = line.to_lowercase();
    let by_word = if lower.contains("nonfatal") || lower.contains("non-fatal") {
        Status::Warn
    } else {
        Status::Fail
    };
    Some(match kind {
        Kind::Xid(13 | 31 | 43 | 45) => {
            let cause = number(line.split_once("caused by previous Xid ")?.1)?;
            return meaning(Kind::Xid(cause), "");
        }
        Kind::Xid(79) | Kind::FellOff => (Status::Fail, "the GPU fell off the bus", POWER_CYCLE),
        Kind::Xid(48 | 95 | 140 | 171 | 172) => {
            (Status::Fail, "an uncorrectable memory error", RESET)
        }
        Kind::Xid(64) => (
            Status::Fail,
            "a bad row of memory could not be remapped",
            REPLACE,
        ),
        Kind::Xid(63) => (
            Status::Warn,
            "a bad row of memory was marked for remapping",
            "reset the GPU if the remap is still pending",
        ),
        Kind::Xid(94) => (Status::Warn, "a contained memory error", WATCH),
        Kind::Xid(92) => (
            Status::Warn,
            "a high rate of corrected memory errors",
            WATCH,
        ),
        Kind::Xid(74) => (Status::Fail, "an NVLink error", RESET),
        Kind::Xid(144..=150) => (by_word, "an NVLink error", RESET),
        Kind::Xid(119 | 120) => (
            Status::Fail,
            "the GPU's system processor stopped answering",
            RESET,
        ),
        Kind::Xid(62) => (Status::Fail, "a microcontroller halted", RESET),
        Kind::Xid(143) => (Status::Fail, "the GPU failed to initialize", RESET),
        Kind::Xid(154) if lower.trim_end().ends_with("(none)") => return None,
        Kind::Xid(154) if lower.trim_end().ends_with("reboot required)") => (
            Status::Fail,
            "the driver asks for a reboot",
            "drain the node and reboot it",
        ),
        Kind::Xid(154) => (Status::Fail, "the driver asks for recovery", RESET),
        Kind::Xid(_) => (
            Status::Warn,
            "a driver error",
            "look it up in NVIDIA's Xid catalog",
        ),
        Kind::SXid(_) if lower.contains("fatal") => (
            by_word,
            "an NVSwitch error",
            "reset the node's GPUs and NVSwitches; if this comes back, replace the baseboard",
        ),
        // The lines that follow an SXid repeat its number with raw data.
        Kind::SXid(_) => (Status::Warn, "an NVSwitch error", WATCH),
        Kind::Message(message) => (message.status, message.meaning, message.fix),
    })
}

/// One finding for each device and kind of event. One that is not recent, or that the device has
/// recovered from, is at most a warning. Only a live node has a `clock` and a `bus`.
pub(crate) fn judge(
    events: &[Event<'_>],
    gpus: &[Gpu],
    bus: &Bus,
    clock: Option<LogWindow>,
) -> Vec<Finding> {
    let mut worst = BTreeMap::<_, (Status, &Event<'_>, Option<f64>)>::new();
    for event in events {
        let Some((status, ..)) = meaning(event.kind, event.line) else {
            continue;
        };
        let age = clock
            .zip(event.at)
            .map(|(clock, at)| (clock.uptime - at).max(0.0));
        let is_old = age
            .zip(clock)
            .is_some_and(|(age, clock)| age > clock.window);
        if is_old && status == Status::Warn {
            continue;
        }
        // Any container can cause a mismatch. On a live node, `nvidia-smi` shows whether the host has one.
        let is_doubtful = clock.is_some() && reason(event.kind) == DRIVER_MISMATCH;
        let status = if is_old || is_doubtful || event.recovered {
            Status::Warn
        } else {
            status
        };
        let key = (event.bus_id, event.kind);
        if worst.get(&key).is_none_or(|known| known.0 <= status) {
            worst.insert(key, (status, event, age));
        }
    }
    // A driver reports one fault and its consequences in several lines, and only some of them name
    // the device. The others would be duplicate findings.
    let repeats_another = |status: Status, event: &Event<'_>| {
        let own_reason = reason(event.kind);
        let is_consequence = ["gpu_lost", "gpu_hung", "recovery_needed"].contains(&own_reason);
        let names_device = |(other_status, other, _): &(Status, &Event<'_>, _)| {
            !other.bus_id.is_empty()
                && other.component == event.component
                && *other_status >= status
                && (is_consequence || reason(other.kind) == own_reason)
        };
        event.bus_id.is_empty() && worst.values().any(names_device)
    };
    let finding = |(status, event, age): &(Status, &Event<'_>, Option<f64>)| {
        let part = part(event, gpus, bus).with("age_s", age.map(f64::round));
        Some(part.finding(check::XID, problem(*status, event, *age)?, event.line))
    };
    let own = worst
        .values()
        .filter(|(status, event, _)| !repeats_another(*status, event));
    own.filter_map(finding).collect()
}

fn reason(kind: Kind) -> &'static str {
    match kind {
        Kind::Message(message) => message.reason,
        Kind::Xid(_) | Kind::SXid(_) | Kind::FellOff => "xid",
    }
}

fn problem(status: Status, event: &Event<'_>, age: Option<f64>) -> Option<Problem> {
    let (_, what, fix) = meaning(event.kind, event.line)?;
    let name = match event.kind {
        Kind::Xid(code) => format!("Xid {code}"),
        Kind::SXid(code) => format!("SXid {code}"),
        Kind::FellOff | Kind::Message(_) => "the kernel log".to_owned(),
    };
    let on = if event.bus_id.is_empty() { "" } else { " on " };
    let when = age
        .map(|age| format!(", {} ago", span(age)))
        .unwrap_or_default();
    let end = if event.recovered {
        ", and it has recovered"
    } else {
        ""
    };
    let summary = format!("{name}{on}{}{when}: {what}{end}", event.bus_id);
    Some(Problem::new(status, reason(event.kind), summary).with_fix(fix))
}

/// The device at the event's address. An error of a PCIe port counts against the GPU or NIC below
/// that port if there is exactly one, and otherwise against the node.
fn part(event: &Event<'_>, gpus: &[Gpu], bus: &Bus) -> Part {
    let address = pci::address(event.bus_id).unwrap_or_default();
    let mut below = bus
        .devices()
        .filter(|device| device.path().any(|hop| hop == address));
    let only = below.next().filter(|_| below.next().is_none());
    let (component, bus_id) = match only.filter(|_| event.component == Component::Node) {
        Some(device) if device.is_gpu() => (Component::Gpu, device.address.as_str()),
        Some(device) => (Component::Nic, device.address.as_str()),
        None => (event.component, event.bus_id),
    };
    let address = pci::address(bus_id);
    let part = gpus
        .iter()
        .find(|gpu| address.is_some() && gpu.address() == address)
        .map_or_else(
            || Part::new(component, None).with("bus_id", address.is_some().then_some(bus_id)),
            Gpu::part,
        );
    match event.kind {
        Kind::Xid(code) => part.with("xid", Some(code)),
        Kind::SXid(code) => part.with("sxid", Some(code)),
        Kind::FellOff | Kind::Message(_) => part,
    }
}

/// Warns if the log has lost a part of the window, because a fault may have been in it.
pub(crate) fn wrapped(start: f64, clock: LogWindow) -> Option<Finding> {
    /// The seconds of a boot in which the GPUs' driver has yet to load.
    const EARLY_BOOT: f64 = 10.0;
    let covered = (clock.uptime - start).max(0.0);
    let summary = format!(
        "the kernel log holds only the last {}, so earlier faults were not looked for",
        span(covered)
    );
    let problem = Problem::warn("log_wrapped", summary)
        .with_fix("let this user read the journal, or boot with a larger `log_buf_len`");
    (start > EARLY_BOOT && covered < clock.window)
        .then(|| Part::node().finding(check::XID, problem, ""))
}

fn span(seconds: f64) -> String {
    match seconds / 60.0 {
        minutes if minutes < 120.0 => format!("{minutes:.0} min"),
        minutes => format!("{:.0} h", minutes / 60.0),
    }
}
