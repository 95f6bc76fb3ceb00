//! Works out how much memory to ask for, from what earlier runs used. It does no I/O.

mod observation;
mod trend;

use flow_slurm_client::Mib;
use serde::Serialize;

use crate::policy::scale;
use crate::{Identity, Sample};
use observation::{Observation, Success, observations};

/// No request goes below this: a shell and `srun` need some room themselves.
const SMALLEST: Mib = Mib(64);

/// How far above a request that ran out to go, when no run has succeeded since.
const FACTOR_AFTER_OOM: f64 = 1.5;

/// Measured peaks from which an estimate has high confidence.
const MANY_PEAKS: usize = 10;

/// The estimator's settings.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// What the expected peak is multiplied by.
    pub safety: f64,
    /// How many of the latest runs count.
    pub window: usize,
    /// How many runs are needed.
    pub min_samples: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            safety: 1.2,
            window: 20,
            min_samples: 3,
        }
    }
}

/// How far an estimate can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// There is no estimate.
    None,
    /// It rests on another commit, on few runs, or on no believable peak.
    Low,
    /// It rests on enough measured peaks.
    Medium,
    /// It rests on ten or more.
    High,
}

impl Confidence {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

/// A memory request for one node, and the grounds for it.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// The job's key.
    pub key: String,
    /// The request. None without enough history.
    pub mem_mib: Option<Mib>,
    /// How far it can be relied on.
    pub confidence: Confidence,
    /// How many runs it rests on. A chain of resubmissions is one run, and so is an array.
    pub samples: usize,
    /// The grounds, as a stable code.
    pub reason: &'static str,
    /// The grounds, in words.
    pub message: String,
    /// Set when the job has only ever run out of memory, or is known only with other arguments.
    /// Any request is raised to it, and none is lowered.
    pub at_least_mib: Option<Mib>,
    /// The jobs behind those runs, oldest first.
    pub runs: Vec<Sample>,
}

/// The job to size.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The names of its history.
    pub identity: Identity,
    /// Another key for the same job: cluv's.
    pub alias: Option<String>,
    /// The number of nodes that it asks for, if its options fix that.
    pub nodes: Option<u32>,
}

impl Subject {
    /// Whatever job has this key.
    pub fn of_key(key: &str) -> Self {
        Self {
            identity: Identity::of_key(key),
            alias: None,
            nodes: None,
        }
    }

    fn has_key_of(&self, sample: &Sample) -> bool {
        sample.identity.key == self.identity.key
            || self.alias.as_ref() == Some(&sample.identity.key)
    }

    fn has_family_of(&self, sample: &Sample) -> bool {
        self.identity.family.is_some() && sample.identity.family == self.identity.family
    }

    /// Keeps the runs that have the same nodes and tasks as the subject. If the subject does not
    /// say, those of its latest run are used.
    fn comparable<'a>(&self, mut samples: Vec<&'a Sample>) -> Vec<&'a Sample> {
        fn agree<T: PartialEq>(a: Option<T>, b: Option<T>) -> bool {
            a.zip(b).is_none_or(|(a, b)| a == b)
        }
        samples.retain(|sample| observation::is_informative(sample));
        let shape = self
            .identity
            .shape
            .as_ref()
            .or(samples.last().and_then(|last| last.identity.shape.as_ref()))
            .cloned();
        samples.retain(|sample| match (&shape, &sample.identity.shape) {
            (Some(wanted), Some(shape)) => wanted == shape,
            _ => agree(self.nodes, sample.measured.nodes),
        });
        let nodes = samples
            .iter()
            .rev()
            .find_map(|sample| sample.measured.nodes);
        let tasks = samples
            .iter()
            .rev()
            .find_map(|sample| sample.measured.tasks);
        samples.retain(|sample| {
            sample.identity.shape.is_some()
                || agree(nodes, sample.measured.nodes) && agree(tasks, sample.measured.tasks)
        });
        samples
    }
}

/// Estimates from a cluster's history, which is given oldest first.
pub fn estimate(history: &[Sample], subject: &Subject, tuning: Tuning) -> Estimate {
    let from = |belongs: &dyn Fn(&Sample) -> bool| {
        let all = observations(
            &subject.comparable(history.iter().filter(|sample| belongs(sample)).collect()),
        );
        from_window(
            &subject.identity.key,
            &all[all.len().saturating_sub(tuning.window)..],
            tuning,
        )
    };
    let own = from(&|sample| subject.has_key_of(sample));
    if own.mem_mib.is_some() {
        return own;
    }
    let earlier = from(&|sample| subject.has_key_of(sample) || subject.has_family_of(sample));
    let has_size = |found: &Estimate| found.mem_mib.or(found.at_least_mib).is_some();
    let borrowed = |found: Estimate, reason, source: &str| Estimate {
        confidence: found.confidence.min(Confidence::Low),
        reason,
        message: format!("from the same script {source}: {}", found.message),
        ..found
    };
    let best = if earlier.samples > own.samples && has_size(&earlier) {
        borrowed(
            earlier.clone(),
            "earlier_commit",
            "at earlier commits or edits",
        )
    } else {
        own
    };
    if best.mem_mib.is_some() {
        return best;
    }
    let is_own = |sample: &Sample| subject.has_key_of(sample) || subject.has_family_of(sample);
    let agree = |own: &Option<String>, other: &Option<String>| own.is_some() && own == other;
    let Identity { sweep, script, .. } = &subject.identity;
    let swept = from(&|sample| is_own(sample) || agree(sweep, &sample.identity.sweep));
    if swept.samples > earlier.samples && has_size(&swept) {
        return borrowed(swept, "other_arguments", "with other rates or seeds");
    }
    // Other arguments may mean a far larger or smaller model, so these runs lower no request.
    let others = from(&|sample| agree(script, &sample.identity.script));
    if swept.samples > 0 || !has_size(&others) {
        return best;
    }
    Estimate {
        at_least_mib: others.mem_mib.or(others.at_least_mib),
        ..borrowed(
            others,
            "other_arguments",
            "with other arguments, which can only raise the request",
        )
    }
}

/// A candidate request, with its code and its words.
type Grounds = (Mib, &'static str, String);

fn from_window(key: &str, window: &[Observation<'_>], tuning: Tuning) -> Estimate {
    let peaks: Vec<Mib> = window.iter().filter_map(Observation::peak).collect();
    let measured = peaks.len() >= tuning.min_samples;
    let has_success = window.iter().any(|run| run.success.is_some());
    // A run that ran out and then succeeded shows both a lower and an upper bound, so it is enough
    // by itself.
    let has_ladder = window
        .iter()
        .any(|run| run.ran_out_at.is_some() && run.success.is_some());
    let enough = window.len() >= tuning.min_samples || has_ladder;

    let candidates = [
        above_ooms(window, tuning),
        hold(window, measured),
        from_peaks(&peaks, tuning),
    ];
    let best = candidates
        .into_iter()
        .flatten()
        .max_by_key(|(mib, ..)| *mib);
    let size = best.as_ref().map(|(mib, ..)| *mib);
    let (reason, message) = match best {
        Some((_, reason, message)) if enough || !has_success => (reason, message),
        _ if window.is_empty() => (
            "no_history",
            "no run of this job has completed or run out of memory yet".to_owned(),
        ),
        _ => (
            "too_few_samples",
            format!(
                "only {} of the {} runs that are needed",
                window.len(),
                tuning.min_samples
            ),
        ),
    };
    let mem_mib = size.filter(|_| enough);
    Estimate {
        key: key.to_owned(),
        confidence: match mem_mib {
            None => Confidence::None,
            Some(_) if !measured || reason == "unmeasured" => Confidence::Low,
            Some(_) if peaks.len() < MANY_PEAKS => Confidence::Medium,
            Some(_) => Confidence::High,
        },
        at_least_mib: if mem_mib.is_some() && has_success {
            None
        } else {
            above_ooms(window, tuning).map(|(mib, ..)| mib)
        },
        samples: window.len(),
        runs: window
            .iter()
            .flat_map(|run| run.samples.iter().copied().cloned())
            .collect(),
        mem_mib,
        reason,
        message,
    }
}

/// The request that the measured peaks call for. Only these can lower a request or show growth.
fn from_peaks(peaks: &[Mib], tuning: Tuning) -> Option<Grounds> {
    // The latest peak always counts: it may be the first sign of a new level.
    let usual = trend::percentile(peaks, 95)?.max(*peaks.last()?);
    let safety = tuning.safety;
    let (expected, reason, words) = match trend::next(peaks) {
        Some(next) if next > usual => (
            next,
            "growing",
            format!("peaks are growing, and the next should be near {next}"),
        ),
        _ if peaks.len() == 1 => (
            usual,
            "percentile",
            format!("the one measured peak is {usual}"),
        ),
        _ => (
            usual,
            "percentile",
            format!(
                "the high percentile of {} measured peaks is {usual}",
                peaks.len()
            ),
        ),
    };
    Some((
        Mib(scale(expected.0, safety)).max(SMALLEST),
        reason,
        format!("{words}, times {safety} for safety"),
    ))
}

/// The request that the runs which ran out call for. What such a run used is only a lower bound.
fn above_ooms(window: &[Observation<'_>], tuning: Tuning) -> Option<Grounds> {
    let above = |(index, run): (usize, &Observation<'_>)| {
        let bound = run.ran_out_at?;
        let succeeded_since = window[index..].iter().any(|later| later.success.is_some());
        let size = match run.success {
            Some(Success::Full(request) | Success::Unmeasured(request)) if request > bound => {
                request
            }
            _ if succeeded_since => {
                Mib(scale(bound.0, tuning.safety).max(bound.0.saturating_add(1)))
            }
            _ => Mib(scale(bound.0, tuning.safety.max(FACTOR_AFTER_OOM))),
        };
        Some((
            size,
            "above_oom",
            format!("the job ran out of memory at {bound}, so it needs more than that"),
        ))
    };
    window
        .iter()
        .enumerate()
        .filter_map(above)
        .max_by_key(|(mib, ..)| *mib)
}

/// A success without a believable peak shows only that its request was enough. That request is
/// repeated without a margin. With one, each run would raise the next request, without end.
fn hold(window: &[Observation<'_>], measured: bool) -> Option<Grounds> {
    let full = |run: &&Observation<'_>| matches!(run.success, Some(Success::Full(_)));
    if measured && window.iter().filter(full).count() * 2 <= window.len() {
        return None;
    }
    let requests: Vec<Mib> = window
        .iter()
        .filter_map(Observation::sufficient_request)
        .collect();
    let request = trend::median(&requests)?;
    let why = "MaxRSS was missing, implausibly small, or pushed up to the request by page cache";
    Some((
        request,
        "unmeasured",
        format!(
            "{request} has been enough; in {} runs {why}",
            requests.len()
        ),
    ))
}

#[cfg(test)]
mod tests;
