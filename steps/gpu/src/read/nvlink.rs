//! `nvidia-smi nvlink -s` and `nvidia-smi nvlink -e`.

use std::collections::BTreeMap;

use flow_checks::text::number;

use crate::gpu::{Gpu, sum};

/// NVLink 5's count of the times that a link went down and could not be retrained.
pub(crate) const FAILED_RECOVERIES: &str = "link_recovery_failed_events";
const ALL_RECOVERIES: &str = "total_link_recovery_events";

/// One GPU's links.
#[derive(Clone, Debug, Default)]
pub(crate) struct Links {
    /// Its index, name and UUID.
    pub(crate) gpu: Gpu,
    /// The rate of each active link, in GB/s.
    pub(crate) active: BTreeMap<u32, f64>,
    /// The links that are trained, and rest in their low-power state until there is traffic.
    pub(crate) asleep: Vec<u32>,
    pub(crate) inactive: Vec<u32>,
    /// Whether the tool says that no link is up, and so lists none.
    pub(crate) all_inactive: bool,
    /// Each error counter, summed over the links.
    pub(crate) errors: BTreeMap<String, u64>,
}

pub(crate) fn read(text: &str) -> Option<Vec<Links>> {
    let mut gpus: Vec<Links> = Vec::new();
    for line in text.lines().map(str::trim) {
        if let Some(gpu) = heading(line) {
            gpus.push(Links {
                gpu,
                ..Links::default()
            });
        } else if !line.ends_with("GB/s") && line.to_lowercase().contains("all links are inactive")
        {
            if gpus.last().is_none_or(|links| links.all_inactive) {
                gpus.push(Links::default());
            }
            gpus.last_mut()?.all_inactive = true;
        } else if let Some((link, state)) = line
            .strip_prefix("Link ")
            .and_then(|rest| rest.split_once(':'))
            && let Ok(link) = link.parse()
        {
            let state = state.trim();
            // An excerpt may start below the GPU's heading.
            if gpus.is_empty() && (state.contains("inactive") || counter(state).is_some()) {
                gpus.push(Links::default());
            }
            if let Some(links) = gpus.last_mut() {
                links.add(link, state);
            }
        }
    }
    gpus.iter_mut().for_each(Links::drop_total);
    (!gpus.is_empty()).then_some(gpus)
}

impl Links {
    fn add(&mut self, link: u32, state: &str) {
        if let Some((name, count)) = counter(state) {
            let total = self.errors.entry(name).or_default();
            *total = total.saturating_add(count);
        } else if state.contains(':') {
            // Traffic, error rates, and the bits that error correction repairs on every healthy link.
        } else if let Some(rate) =
            number(state).filter(|rate| *rate > 0.0 && state.ends_with("GB/s"))
        {
            self.active.insert(link, rate);
        } else if state.to_lowercase().contains("sleep") {
            self.asleep.push(link);
        } else {
            self.inactive.push(link);
        }
    }

    /// The total of the recoveries would count each of them a second time.
    fn drop_total(&mut self) {
        let parts = [FAILED_RECOVERIES, "link_recovery_successful_events"];
        let explained = sum(parts.map(|name| self.errors.get(name).copied()));
        if self.errors.get(ALL_RECOVERIES).copied() <= explained {
            self.errors.remove(ALL_RECOVERIES);
        }
    }

    /// How many links are up.
    pub(crate) fn up(&self) -> usize {
        self.active.len() + self.asleep.len()
    }

    /// The sum of its error counters, if any was shown.
    pub(crate) fn error_total(&self) -> Option<u64> {
        sum(self.errors.values().copied().map(Some))
    }

    /// The rate of its fastest link.
    pub(crate) fn rate(&self) -> Option<f64> {
        self.active.values().copied().reduce(f64::max)
    }
}

/// The name and the value of an error counter, such as `CRC Errors: 3`.
fn counter(state: &str) -> Option<(String, u64)> {
    let (name, count) = state.split_once(':')?;
    let name = name.trim().to_lowercase().replace(' ', "_");
    let counts_faults = ["errors", "events", "discards"]
        .iter()
        .any(|end| name.ends_with(end))
        && !name.starts_with("raw");
    counts_faults.then_some(name).zip(number(count))
}

fn heading(line: &str) -> Option<Gpu> {
    let (index, rest) = line.strip_prefix("GPU ")?.split_once(": ")?;
    let (name, uuid) = rest.split_once(" (UUID: ")?;
    Some(Gpu {
        index: Some(index.parse().ok()?),
        name: Some(name.to_owned()),
        uuid: Some(uuid.trim_end_matches(')').to_owned()),
        ..Gpu::default()
    })
}
