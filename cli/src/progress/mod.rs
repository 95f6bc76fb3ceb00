//! Shows a run as it goes, on standard error: a live tree on a terminal, and plain lines elsewhere.

mod live;
mod tree;

use std::io::IsTerminal;
use std::sync::Arc;

use flow_engine::text::printable;
use flow_engine::{Event, Observer};
use tokio::time::Instant;

use self::live::Live;
use self::tree::first_line;
use crate::global::{Global, say};
use crate::render::{elapsed, paint, style_of};

pub(crate) struct Progress {
    /// On tokio's clock, so that a rehearsal shows the time that the real run would take.
    began: Instant,
    live: Option<Live>,
}

impl Progress {
    pub(crate) fn start(global: &Global) -> Arc<Self> {
        let can_redraw = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Arc::new(Self {
            began: Instant::now(),
            live: (can_redraw && !global.debug).then(Live::start),
        })
    }

    /// Prints a line that stays.
    pub(crate) fn line(&self, text: &str) {
        self.print(&printable(text));
    }

    /// Leaves the terminal ready for the result.
    pub(crate) fn finish(&self) {
        if let Some(live) = &self.live {
            live.finish();
        }
    }

    fn print(&self, styled: &str) {
        match &self.live {
            Some(live) => live.above(|| say(styled)),
            None => say(styled),
        }
    }
}

impl Observer for Progress {
    fn observe(&self, event: Event<'_>) {
        if let Some(live) = &self.live {
            live.observe(event);
        }
        let (subject, news) = match event {
            Event::Note { path, text } => (path, printable(text).into_owned()),
            Event::Removed {
                what,
                error: Some(error),
            } => (
                "cleanup",
                printable(&format!("could not remove {what}: {error}")).into_owned(),
            ),
            _ if self.live.is_some() => return,
            Event::Pending { .. } | Event::Removed { .. } => return,
            Event::Started { path } => (path, "started".to_owned()),
            Event::Waiting { path, what } => (path, format!("waiting for {}", printable(what))),
            Event::Removing { what } => ("cleanup", format!("removing {}", printable(what))),
            Event::Ended {
                path,
                status,
                message,
                ..
            } => (
                path,
                format!(
                    "{}: {}",
                    paint(style_of(status), status.name()),
                    first_line(message)
                ),
            ),
        };
        let subject = if subject.is_empty() { "run" } else { subject };
        self.print(&format!(
            "[{:>6}] {subject}: {news}",
            elapsed(self.began.elapsed().as_secs_f64())
        ));
    }
}
