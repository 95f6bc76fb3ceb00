//! Gives each printed value its place: one for each metric on each device that should have it.

use flow_engine::text::{shorten, some_of};
use flow_engine::{Problem, suggestion};

use super::devices::{Device, Devices, Found, is_id};
use super::file::{CheckFile, Metric, Per};
use super::read::{self, Notice, Printed, Unreadable};

/// The place of one value.
#[derive(Debug)]
pub(super) struct Slot<'a> {
    /// `None` for a metric of the whole node.
    pub(super) device: Option<&'a Device>,
    /// The part's id as the script gave it.
    own_part: Option<String>,
    pub(super) state: State,
    /// The line that filled it.
    pub(super) line: String,
}

#[derive(Debug)]
pub(super) enum State {
    Missing,
    Number(f64),
    /// What stands there is not a number, for this reason.
    Invalid(String),
    /// The hardware does not have it, for this reason.
    NotApplicable(String),
    /// The script lacks what it takes to measure it.
    Unsupported(Box<Problem>),
}

impl Slot<'_> {
    pub(super) fn part(&self) -> Option<&str> {
        let collected = || Some(self.device?.ids.first()?.1.as_str());
        self.own_part.as_deref().or_else(collected)
    }

    pub(super) fn number(&self) -> Option<f64> {
        match self.state {
            State::Number(number) => Some(number),
            _ => None,
        }
    }
}

/// The slots of each metric, in the order of the metrics.
///
/// One value that has no place makes the whole output unreadable. A script that counts GPUs from 1,
/// for example, would otherwise get the wrong GPU blamed.
pub(super) fn fill<'a>(
    file: &CheckFile,
    printed: &Printed,
    devices: &'a Devices,
) -> Result<Vec<Vec<Slot<'a>>>, Unreadable> {
    let mut all: Vec<_> = (file.metrics.values())
        .map(|metric| empty_slots(metric.per, devices))
        .collect();
    for value in &printed.values {
        let (index, metric) = find_metric(file, &value.metric, &value.line)?;
        let written = value.device.as_deref();
        let Some(position) = find_device(&value.metric, metric.per, written, devices, &value.line)?
        else {
            continue;
        };
        let slot = &mut all[index][position];
        if !matches!(slot.state, State::Missing) {
            let place = slot.device.map(|device| format!(" for {}", device.name));
            return Err(Unreadable::new(
                "duplicate_value",
                format!(
                    "{} is given twice{}",
                    value.metric,
                    place.unwrap_or_default()
                ),
                "make the script print each value once",
                &format!("{}\n{}", slot.line, value.line),
            ));
        }
        slot.state =
            read::number(&value.text, &metric.unit).map_or_else(State::Invalid, State::Number);
        slot.own_part = value.part.clone().filter(|part| is_id(part));
        slot.line.clone_from(&value.line);
    }
    for notice in &printed.notices {
        apply(notice, file, devices, &mut all)?;
    }
    Ok(all)
}

/// A node that has no such devices gets one slot too, which no value can fill.
fn empty_slots(per: Per, devices: &Devices) -> Vec<Slot<'_>> {
    let slot = |device| Slot {
        device,
        own_part: None,
        state: State::Missing,
        line: String::new(),
    };
    match devices.of(per) {
        [] => vec![slot(None)],
        some => some.iter().map(Some).map(slot).collect(),
    }
}

/// A notice covers only what has no number, so it cannot hide a bad value.
fn apply(
    notice: &Notice,
    file: &CheckFile,
    devices: &Devices,
    all: &mut [Vec<Slot<'_>>],
) -> Result<(), Unreadable> {
    let named = notice.metric.as_ref();
    let only = named.map(|name| find_metric(file, name, &notice.line));
    let only = only.transpose()?.map(|(index, _)| index);
    for (index, (metric, slots)) in file.metrics.values().zip(all).enumerate() {
        let covered = match notice
            .device
            .as_ref()
            .map(|name| devices.find(metric.per, name))
        {
            _ if only.is_some_and(|only| only != index) => continue,
            None => &mut slots[..],
            Some(Found::At(position)) => &mut slots[position..=position],
            Some(Found::NotMeasured | Found::Unknown) => continue,
        };
        let is_open =
            |slot: &&mut Slot<'_>| matches!(slot.state, State::Missing | State::Invalid(_));
        for slot in covered.iter_mut().filter(is_open) {
            slot.line.clone_from(&notice.line);
            slot.state = if notice.by_design {
                State::NotApplicable(notice.why.clone())
            } else {
                State::Unsupported(Box::new(Problem {
                    fix: notice.fix.clone(),
                    ..Problem::unsupported("unsupported", &notice.why)
                }))
            };
        }
    }
    Ok(())
}

fn find_metric<'f>(
    file: &'f CheckFile,
    name: &str,
    line: &str,
) -> Result<(usize, &'f Metric), Unreadable> {
    let found = file.metrics.get_full(name);
    found
        .map(|(index, _, metric)| (index, metric))
        .ok_or_else(|| {
            let hint = suggestion(name, file.metrics.keys().map(String::as_str));
            let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
            Unreadable::new(
                "unknown_metric",
                format!(
                    "the script printed the unknown metric `{}`",
                    shorten(name, 60)
                ),
                &format!("correct the name in the script, or add it to `metrics`{hint}"),
                line,
            )
        })
}

/// The position of the value's slot. `None` for a device that the node has, but is not measured.
fn find_device(
    metric: &str,
    per: Per,
    written: Option<&str>,
    devices: &Devices,
    line: &str,
) -> Result<Option<usize>, Unreadable> {
    let noun = per.noun();
    let (message, fix) = match written.map(|name| (shorten(name, 60), devices.find(per, name))) {
        None if per == Per::Node => return Ok(Some(0)),
        Some((_, Found::At(position))) => return Ok(Some(position)),
        Some((_, Found::NotMeasured)) => return Ok(None),
        None => (
            format!("a value of {metric} names no device, but each {noun} has its own"),
            "print the device with each value".to_owned(),
        ),
        Some((name, _)) if per == Per::Node => (
            format!(
                "a value of {metric} names the device `{name}`, but it is one of the whole node"
            ),
            "leave the device out, or set `per` to gpu or nic".to_owned(),
        ),
        Some((name, _)) => (
            format!("a value of {metric} names the unknown device `{name}`"),
            match devices.of(per) {
                [] => format!("check that the script can see the node's {noun}s; none was found"),
                known => format!(
                    "name one of {}",
                    some_of(known.iter().map(|one| &one.name), 16)
                ),
            },
        ),
    };
    Err(Unreadable::new("unknown_device", message, &fix, line))
}
