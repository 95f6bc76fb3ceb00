//! Shows how far a long simulation has come: a bar on a terminal, and else a line now and then.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use flow_engine::Problem;
use flow_sim::Watcher;
use indicatif::{ProgressBar, ProgressStyle};

use crate::global::say;
use crate::render::elapsed;

/// A run that is over by then shows nothing.
const QUIET: Duration = Duration::from_secs(1);
const BETWEEN_LINES: Duration = Duration::from_secs(10);

pub(super) fn with_progress<T>(work: impl FnOnce(Watcher) -> Option<T>) -> Result<T, Problem> {
    let began = Instant::now();
    let style = ProgressStyle::with_template("simulating {wide_bar} {percent}%, {eta} left");
    let bar = std::io::stderr().is_terminal().then(|| {
        ProgressBar::new(1000).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
    });
    let next_line = Mutex::new(QUIET);
    let result = work(&|done| {
        let spent = began.elapsed();
        match (&bar, next_line.try_lock()) {
            (_, Ok(next)) if spent < *next || done <= 0.0 => {}
            #[expect(
                clippy::cast_possible_truncation,
                clippy::cast_sign_loss,
                reason = "a share from 0 to 1"
            )]
            (Some(bar), Ok(_)) => bar.set_position((done * 1000.0) as u64),
            (None, Ok(mut next)) => {
                *next = spent + BETWEEN_LINES;
                say(&line(done, spent.as_secs_f64()));
            }
            (_, Err(_)) => {}
        }
        ControlFlow::Continue(())
    });
    bar.iter().for_each(ProgressBar::finish_and_clear);
    result.ok_or_else(|| Problem::error("internal", "the simulation stopped early"))
}

fn line(done: f64, seconds: f64) -> String {
    format!(
        "simulating: {:.0}% after {}, about {} left",
        done * 100.0,
        elapsed(seconds),
        elapsed(seconds * (1.0 - done) / done)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_says_how_long_the_rest_will_take() {
        let want = format!("about {} left", elapsed(30.0));
        assert!(line(0.25, 10.0).ends_with(&want), "{}", line(0.25, 10.0));
    }
}
