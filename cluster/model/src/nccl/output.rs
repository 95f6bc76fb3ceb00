//! Collects a job's lines, and drops those that `NCCL_DEBUG` does not ask for.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::{Exit, Line, Place, Transcript};

pub(super) struct Output {
    lines: Vec<Line>,
    now: Duration,
    level: Level,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Silent,
    Version,
    Warn,
    Info,
}

impl Level {
    fn of(env: &BTreeMap<String, String>) -> Self {
        let setting = |name| env.get(name).map(|value: &String| value.to_uppercase());
        let shows_init = setting("NCCL_DEBUG_SUBSYS").is_none_or(|list| {
            let named = list.contains("INIT") || list.contains("ALL");
            named != list.starts_with('^')
        });
        match setting("NCCL_DEBUG").as_deref() {
            _ if env.contains_key("NCCL_DEBUG_FILE") => Self::Silent,
            Some("INFO" | "TRACE") if shows_init => Self::Info,
            Some("INFO" | "TRACE" | "WARN") => Self::Warn,
            Some("VERSION") => Self::Version,
            _ => Self::Silent,
        }
    }
}

/// The process id of the rank that drives GPU `device`.
pub(super) fn pid(device: u32) -> u32 {
    60 + device
}

impl Output {
    pub(super) fn new(env: &BTreeMap<String, String>) -> Self {
        Self {
            lines: Vec::new(),
            now: Duration::ZERO,
            level: Level::of(env),
        }
    }

    pub(super) fn wait(&mut self, time: Duration) {
        self.now = self.now.saturating_add(time);
    }

    pub(super) fn print(&mut self, text: impl Into<String>) {
        self.lines.push(Line {
            at: self.now,
            text: text.into(),
        });
    }

    pub(super) fn version(&mut self, text: &str) {
        if self.level >= Level::Version {
            self.print(text);
        }
    }

    pub(super) fn info(&mut self, place: &Place, device: u32, text: impl Display) {
        if self.level >= Level::Info {
            self.print(format!("{} NCCL INFO {text}", origin(place, device)));
        }
    }

    pub(super) fn warn(&mut self, place: &Place, source: &str, text: impl Display) {
        if self.level >= Level::Warn {
            self.print("");
            self.print(format!("{} {source} NCCL WARN {text}", origin(place, 0)));
        }
    }

    pub(super) fn finish(self, code: Option<i32>) -> Transcript {
        Transcript {
            lines: self.lines,
            exit: code.map(|code| Exit { at: self.now, code }),
        }
    }
}

fn origin(place: &Place, device: u32) -> String {
    let pid = pid(device);
    format!("{}:{pid}:{} [{device}]", place.name(), pid + 50)
}
