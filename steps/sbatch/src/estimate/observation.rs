//! Turns jobs into observations, and decides which peaks to believe.

use std::collections::HashMap;

use flow_slurm_client::Mib;
use flow_slurm_client::sacct::Outcome;

use crate::{Measured, Sample};

/// A waiting shell and its `srun` are about this large. A peak below it has missed the real work.
const BARE_SHELL: Mib = Mib(20);

/// Slurm samples memory this often by default, so a shorter job may be seen only as it starts.
const SAMPLING_PERIOD_S: u64 = 30;

/// One submission by the user: a job or an array, with all its resubmissions.
#[derive(Debug)]
pub(super) struct Observation<'a> {
    pub(super) samples: Vec<&'a Sample>,
    /// The largest request that was too small.
    pub(super) ran_out_at: Option<Mib>,
    pub(super) success: Option<Success>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Success {
    /// It used this much.
    Peak(Mib),
    /// This request was enough, and the peak equals it, as page cache makes it do.
    Full(Mib),
    /// This request was enough, and the peak is missing or implausible.
    Unmeasured(Mib),
}

impl Observation<'_> {
    pub(super) fn peak(&self) -> Option<Mib> {
        match self.success? {
            Success::Peak(peak) => Some(peak),
            Success::Full(_) | Success::Unmeasured(_) => None,
        }
    }

    pub(super) fn sufficient_request(&self) -> Option<Mib> {
        match self.success? {
            Success::Full(request) | Success::Unmeasured(request) => Some(request),
            Success::Peak(_) => None,
        }
    }
}

/// Whether a run can be learnt from. After a crash, a timeout or a cancel, its peak says nothing
/// about what a complete run needs.
pub(super) fn is_informative(sample: &Sample) -> bool {
    lower_bound(sample).is_some() || success(sample).is_some()
}

/// The most memory that is known to be too little. On a site that polls memory, a job can be seen
/// above its request before it is killed.
fn lower_bound(sample: &Sample) -> Option<Mib> {
    let Measured {
        request_mib,
        peak_mib,
        ..
    } = sample.measured;
    request_mib
        .max(peak_mib)
        .filter(|_| sample.outcome == Outcome::Oom)
}

fn success(sample: &Sample) -> Option<Success> {
    let Measured {
        request_mib,
        peak_mib,
        elapsed_s,
        ..
    } = sample.measured;
    if sample.outcome != Outcome::Completed || sample.measured.step_failed {
        return None;
    }
    let peak = peak_mib.filter(|&peak| peak >= BARE_SHELL);
    let Some((peak, request)) = peak.zip(request_mib) else {
        return peak
            .map(Success::Peak)
            .or(request_mib.map(Success::Unmeasured));
    };
    Some(match peak.0.saturating_mul(100) / request.0.max(1) {
        0 => Success::Unmeasured(request),
        1..5 if elapsed_s.is_some_and(|elapsed| elapsed < SAMPLING_PERIOD_S) => {
            Success::Unmeasured(request)
        }
        95..=105 => Success::Full(request),
        _ => Success::Peak(peak),
    })
}

/// Groups jobs, which are given oldest first.
pub(super) fn observations<'a>(samples: &[&'a Sample]) -> Vec<Observation<'a>> {
    let mut groups: Vec<Vec<&Sample>> = Vec::new();
    let mut by_name: HashMap<&str, usize> = HashMap::new();
    for &sample in samples {
        let array = sample.job.split_once('_').map(|(array, _)| array);
        let name = sample.chain.as_deref().or(array);
        let known = name.and_then(|name| by_name.get(name).copied());
        let index = known.unwrap_or_else(|| {
            if !groups.last().is_some_and(|group| continues(group, sample)) {
                groups.push(Vec::new());
            }
            groups.len() - 1
        });
        by_name.extend(name.map(|name| (name, index)));
        groups[index].push(sample);
    }
    groups.into_iter().map(observe).collect()
}

/// Jobs that `flow` did not submit name no chain. One that follows an OOM with a larger request
/// is taken to be its retry.
fn continues(group: &[&Sample], next: &Sample) -> bool {
    let last_request = group.last().and_then(|last| last.measured.request_mib);
    let ran_out = |sample: &&Sample| {
        sample.outcome == Outcome::Oom && sample.measured.request_mib == last_request
    };
    next.chain.is_none() && group.iter().any(ran_out) && next.measured.request_mib > last_request
}

fn observe(samples: Vec<&Sample>) -> Observation<'_> {
    let ran_out_at = samples
        .iter()
        .filter_map(|sample| lower_bound(sample))
        .max();
    let ran_out_of = samples
        .iter()
        .filter(|sample| sample.outcome == Outcome::Oom)
        .filter_map(|sample| sample.measured.request_mib)
        .max();
    // Tasks that fitted in a request that others overran do not show what the array needs.
    let fitted =
        |sample: &&&Sample| ran_out_of.is_none() || sample.measured.request_mib > ran_out_of;
    let successes = || {
        samples
            .iter()
            .filter(fitted)
            .filter_map(|sample| Some((success(sample)?, sample.measured.request_mib)))
    };
    let most_telling = successes().max_by_key(|(success, _)| match *success {
        Success::Peak(size) | Success::Full(size) => (true, size),
        Success::Unmeasured(size) => (false, size),
    });
    let success = most_telling.map(|(success, request)| match (success, request) {
        // It ran out at more than this peak, so the sampling missed the real one.
        (Success::Peak(peak), Some(request)) if Some(peak) < ran_out_of => {
            Success::Unmeasured(request)
        }
        _ => success,
    });
    Observation {
        samples,
        ran_out_at,
        success,
    }
}
