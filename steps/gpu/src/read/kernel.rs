//! What the kernel log says of GPUs, NVSwitches, NICs and the PCIe bus.

use std::collections::HashMap;
use std::sync::LazyLock;

use flow_checks::paste::is_framing;
use flow_checks::pci;
use flow_engine::Component;
use regex::Regex;

use super::kernel_messages::{self, Message};

const FELL_OFF: &str = "fallen off the bus";

/// The first line of a message that says two lines later what happened to the GPU.
const NAMES_GPU: &str = "NVRM: The NVIDIA GPU";

/// What mlx5 says when a NIC works again after its firmware crashed.
const RECOVERED: &str = "health recovery succeeded";

/// How the collector introduces the oldest line that the node still has.
const OLDEST: &str = "oldest line:";

/// How a line starts in each format of the log.
const LINE_STARTS: [&str; 7] = [
    // `dmesg`, with `-r` or `-d`, and the later lines of `-H`
    r"^.{0,23}\[ *\+?[0-9]+\.[0-9]+( *<[ 0-9.]+>)?\]",
    // `-T` in any language, and the first line of each minute of `-H`
    r"^.{0,23}\[([^\]]+ [0-9]{2}:[0-9]{2}:[0-9]{2} [0-9]{4}( *<[ 0-9.]+>)?|[^\] ]+ ?[0-9]+ [0-9]{2}:[0-9]{2})\]",
    // `-x`
    r"^ *(kern|user|daemon|syslog) *:[a-z]+ *:",
    // `--time-format iso`
    r"^ *[0-9-]{10}T[0-9:]{8},[0-9]{6}",
    // `/dev/kmsg`
    r"^ *[0-9]+,[0-9]+,[0-9]+,[^ ;]+;",
    // `journalctl` and syslog
    r"(^| )kernel: |^-- (Logs begin|Journal begins|Boot) ",
    // `-t`, which leaves only the drivers' own prefixes
    r"NVRM: |^ *[a-z][a-z0-9_-]+ [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7][: ]",
];

/// One such line proves that the text is a kernel log: the first line of a boot, or a kernel line
/// in a syslog.
const SURE_LINES: &str = r"(?m)^(.{0,60}[\] ])?Linux version [0-9]+\.[0-9]+[^ ]* \(|[0-9]{2}:[0-9]{2}:[0-9]{2}[^ ]* [^ ]+ kernel: ";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Event<'a> {
    pub(crate) kind: Kind,
    pub(crate) component: Component,
    /// The device's address, as printed. It is empty if the message names none.
    pub(crate) bus_id: &'a str,
    pub(crate) line: &'a str,
    /// When it happened, in seconds since boot, if the log says.
    pub(crate) at: Option<f64>,
    /// Whether the driver said later that the device works again.
    pub(crate) recovered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Xid(u32),
    /// An NVSwitch's error.
    SXid(u32),
    /// What Xid 79 means, without an Xid.
    FellOff,
    Message(&'static Message),
}

/// Patterns for `grep -E` that keep every line which [`events`] reads.
pub(crate) fn patterns() -> impl Iterator<Item = &'static str> {
    let own = ["Xid", "NVRM: GPU", NAMES_GPU, FELL_OFF, RECOVERED];
    own.into_iter().chain(kernel_messages::patterns())
}

pub(crate) fn events(text: &str) -> Vec<Event<'_>> {
    let mut events = Vec::new();
    let mut named_gpu = "";
    // Only the first line of a message has a timestamp.
    let mut at = None;
    // For each device, how many events came before its last recovery.
    let mut recoveries = HashMap::new();
    for line in text.lines().filter(|line| !line.starts_with(OLDEST)) {
        at = seconds(line).or(at);
        let own_id = || bus_ids(line).next();
        let found = if let Some((bus_id, code)) = numbered(line, "SXid (") {
            Some((Kind::SXid(code), Component::Node, bus_id))
        } else if let Some((bus_id, code)) = numbered(line, "Xid (") {
            Some((Kind::Xid(code), Component::Gpu, bus_id))
        } else if line.contains(FELL_OFF) {
            Some((Kind::FellOff, Component::Gpu, own_id().unwrap_or(named_gpu)))
        } else if line.contains(RECOVERED) {
            recoveries.extend(own_id().map(|bus_id| (bus_id, events.len())));
            None
        } else {
            message(line)
        };
        if line.contains("NVRM") {
            named_gpu = own_id().unwrap_or(named_gpu);
        }
        events.extend(found.map(|(kind, component, bus_id)| Event {
            kind,
            component,
            bus_id,
            line,
            at,
            recovered: false,
        }));
    }
    for (position, event) in events.iter_mut().enumerate() {
        event.recovered = recoveries
            .get(event.bus_id)
            .is_some_and(|before| position < *before);
    }
    events
}

fn message(line: &str) -> Option<(Kind, Component, &str)> {
    let (component, message) = kernel_messages::recognise(line)?;
    // A PCIe port names itself first, and then the device that sent the error.
    let bus_id = bus_ids(line).last().unwrap_or_default();
    let is_bound_to = |driver: &str| line.contains(&format!("{driver} {bus_id}"));
    let component = if is_bound_to("nvidia") || is_bound_to("amdgpu") {
        Component::Gpu
    } else if is_bound_to("mlx5_core") {
        Component::Nic
    } else {
        component
    };
    Some((Kind::Message(message), component, bus_id))
}

/// Whether `text` is in one of the formats of the kernel log.
pub(crate) fn is_log(text: &str) -> bool {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [&LINE_STARTS.join("|"), SURE_LINES]
            .map(|pattern| Regex::new(pattern).expect("the patterns are valid"))
    });
    let [line_start, sure_line] = &*PATTERNS;
    let (mut of_kernel, mut others) = (0_usize, 0_usize);
    for line in text.lines() {
        if line_start.is_match(line) {
            of_kernel += 1;
        } else if !is_framing(line) {
            others += 1;
        }
    }
    of_kernel > others || sure_line.is_match(text)
}

/// When the collected log starts, in seconds since boot. One that is empty starts at `uptime`.
pub(crate) fn start(text: &str, uptime: f64) -> Option<f64> {
    let oldest = text.lines().find_map(|line| line.strip_prefix(OLDEST))?;
    seconds(oldest).or(oldest.trim().is_empty().then_some(uptime))
}

/// The UUID that the driver printed for the GPU at `bus_id`.
pub(crate) fn uuid<'a>(text: &'a str, bus_id: &str) -> Option<&'a str> {
    let (_, rest) = text.split_once(&format!("GPU at PCI:{bus_id}: "))?;
    rest.split_whitespace().next()
}

fn numbered<'a>(line: &'a str, mark: &str) -> Option<(&'a str, u32)> {
    let (bus_id, rest) = line.split_once(mark)?.1.split_once("):")?;
    Some((
        bus_id.trim_start_matches("PCI:").split(' ').next()?,
        flow_checks::text::number(rest)?,
    ))
}

fn bus_ids(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split([' ', '\t', '(', ')', ';', '"']).map(|word| {
        word.trim_start_matches("PCI:")
            .trim_end_matches([':', ',', '.'])
    });
    words.filter(|word| pci::is_address(word))
}

fn stamp(line: &str) -> Option<&str> {
    Some(
        line.split_once('[')
            .filter(|(before, _)| before.len() < 24)?
            .1
            .split_once(']')?
            .0
            .trim(),
    )
}

fn seconds(line: &str) -> Option<f64> {
    stamp(line)
        .filter(|stamp| stamp.contains('.'))?
        .parse()
        .ok()
}
