//! The synthetic workload that a config in CODES's YAML may hold.

use super::Entry;
use super::keys::Keys;
use crate::error::Error;
use crate::traffic::Pattern;
use crate::units::MAX_NS;

const KEYS: [&str; 5] = [
    "type",
    "traffic",
    "payload_size",
    "arrival_time",
    "num_messages",
];

/// What the servers send, where the options of the traffic do not say.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Synthetic {
    pub(crate) pattern: Option<Pattern>,
    pub(crate) payload: Option<u64>,
    pub(crate) arrival_ns: Option<f64>,
}

/// Reads a `workload`. The `job` that holds it, if there is one, must take all `servers`.
pub(super) fn read(
    workload: &[Entry],
    job: &[Entry],
    servers: u32,
    notes: &mut Vec<Error>,
) -> Result<Synthetic, Error> {
    if let Some(unknown) = workload.iter().find(|entry| !KEYS.contains(&&*entry.key)) {
        let error = Error::new(format!("`{}` is not a key of a workload", unknown.key));
        return Err(error.at(unknown.span.clone()).suggest(&unknown.key, KEYS));
    }
    let job = Keys::of(job);
    if job
        .count("ranks", 1..=u32::MAX)?
        .is_some_and(|ranks| ranks != servers)
    {
        let message = format!("the job must run on all {servers} servers, as in CODES");
        return Err(job.error("ranks", message));
    }
    let keys = Keys::of(workload);
    keys.choice("type", &[("synthetic", ())])?;
    if keys.has("num_messages") {
        let message = "`num_messages` is ignored, as in CODES's fat tree";
        let note = keys.error("num_messages", message);
        notes.push(note.hint("`--messages` sends a number of messages from each server"));
    }
    let patterns = [
        ("uniform", Pattern::Uniform),
        ("bisection", Pattern::Bisection),
    ];
    Ok(Synthetic {
        pattern: keys.choice("traffic", &patterns)?,
        payload: keys.count("payload_size", 1..=u32::MAX)?.map(u64::from),
        arrival_ns: keys.number("arrival_time", 0.01..=MAX_NS)?,
    })
}
