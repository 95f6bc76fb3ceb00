//! `fi_pingpong`, the ping that works on EFA.

use serde::Serialize;

use super::{Cause, Trouble, quantity};

/// The calls that fail before any packet is sent.
const SET_UP_CALLS: [&str; 10] = [
    "fi_fabric(",
    "fi_domain(",
    "fi_endpoint(",
    "fi_enable(",
    "_open(",
    "fi_mr_reg",
    "socket(",
    "bind(",
    "listen(",
    "getaddrinfo",
];

/// One run of `fi_pingpong`. Of a sweep, it holds the last size.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    /// The size of a message.
    pub message_bytes: Option<u64>,
    /// How many messages of that size were sent.
    pub iters: Option<u64>,
    /// How many messages of all sizes never came back.
    pub lost: u64,
    /// The rate that it prints, in 10^6 bytes a second.
    pub mb_per_s: Option<f64>,
    /// The time of one way in µs. A run that failed has none.
    pub usec_per_xfer: Option<f64>,
    /// Why it failed.
    #[serde(flatten)]
    pub trouble: Option<Trouble>,
}

pub(super) fn recognises(text: &str) -> bool {
    text.contains("usec/xfer") || text.contains("util/pingpong.c")
}

/// Reads a run.
pub fn parse(text: &str) -> Run {
    let mut run = Run {
        trouble: Trouble::find(text),
        ..Run::default()
    };
    for line in text.lines() {
        if line.contains("util/pingpong.c") {
            let is_local = SET_UP_CALLS.iter().any(|call| line.contains(call));
            let cause = if is_local { Cause::Device } else { Cause::Path };
            run.trouble.get_or_insert_with(|| Trouble::new(cause, line));
        }
        let [bytes, sent, acked, _, _, rate, time, _] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let (Some(bytes), Some(sent)) = (with_suffix(bytes, 1024.0), with_suffix(sent, 1000.0))
        else {
            continue;
        };
        if !acked.starts_with('=') {
            let lost = with_suffix(acked.trim_start_matches(['+', '-']), 1000.0);
            run.lost = run.lost.saturating_add(lost.unwrap_or(sent));
            run.trouble.get_or_insert_with(|| {
                Trouble::new(Cause::Path, &format!("not every message came back: {line}"))
            });
        }
        (run.message_bytes, run.iters) = (Some(bytes), Some(sent));
        (run.mb_per_s, run.usec_per_xfer) = (quantity(rate), quantity(time).filter(|_| sent > 0));
    }
    if run.trouble.is_some() {
        (run.mb_per_s, run.usec_per_xfer) = (None, None);
    }
    run
}

/// Reads `64`, `1.5k` or `1m`. Sizes count in powers of 1024, and messages in powers of 1000.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it is not negative, and saturates"
)]
fn with_suffix(word: &str, base: f64) -> Option<u64> {
    let scaled = |(suffix, power)| Some(quantity(word.strip_suffix(suffix)?)? * base.powi(power));
    [("", 0), ("k", 1), ("m", 2), ("g", 3)]
        .into_iter()
        .find_map(scaled)
        .map(|number| number as u64)
}
