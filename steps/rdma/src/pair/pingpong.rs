//! `ibv_rc_pingpong`.

use serde::Serialize;

use super::{Trouble, quantity};

/// One run of `ibv_rc_pingpong`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    /// How many round trips were made. A run that failed has none.
    pub iters: Option<u64>,
    /// The time of one round trip in µs.
    pub usec_per_iter: Option<f64>,
    /// The rate that it prints. With one message in flight, it is no bandwidth.
    pub mbit_per_s: Option<f64>,
    /// Whether the two ends exchanged addresses, which they do over TCP.
    pub handshake: bool,
    /// The status of a failed work completion.
    pub wc_status: Option<u32>,
    /// Why it failed.
    #[serde(flatten)]
    pub trouble: Option<Trouble>,
}

pub(super) fn recognises(text: &str) -> bool {
    const SIGNS: [&str; 4] = [
        "usec/iter",
        "Couldn't get local LID",
        "Couldn't create QP",
        "No IB devices found",
    ];
    let no_device =
        |line: &str| line.starts_with("IB device ") && line.trim_end().ends_with("not found");
    // perftest prints such a line too, with no commas.
    let is_address = |line: &str| line.contains("local address:") && line.contains(", QPN");
    SIGNS.iter().any(|sign| text.contains(sign))
        || text.lines().any(|line| no_device(line) || is_address(line))
}

/// Reads a run.
pub fn parse(text: &str) -> Run {
    let trouble = Trouble::find(text);
    let mut run = Run {
        handshake: text.contains("remote address:"),
        wc_status: trouble.as_ref().and_then(Trouble::completion_status),
        trouble,
        ..Run::default()
    };
    for line in text.lines().filter(|_| run.trouble.is_none()) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "bytes", "in", _, "seconds", "=", rate, "Mbit/sec"] => {
                run.mbit_per_s = quantity(rate);
            }
            [iters, "iters", "in", _, "seconds", "=", time, "usec/iter"] => {
                run.usec_per_iter = quantity(time);
                run.iters = iters
                    .parse()
                    .ok()
                    .filter(|iters| *iters > 0 && run.usec_per_iter.is_some());
            }
            _ => {}
        }
    }
    run
}
