//! Results as text for a person. Whatever came from outside passes through `printable` on its way.

pub(crate) mod attempts;
pub(crate) mod diagnostics;
pub(crate) mod drift;
pub(crate) mod plan;
pub(crate) mod reference;
pub(crate) mod report;
mod table;

use anstyle::{AnsiColor, Style};
use flow_engine::Status;
use flow_engine::text::printable;

pub(crate) use self::table::Table;

pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();

pub(crate) fn style_of(status: Status) -> Style {
    match status {
        Status::Skipped => FAINT,
        Status::Pass => AnsiColor::Green.on_default(),
        Status::Warn | Status::Blocked | Status::Unsupported | Status::Cancelled => {
            AnsiColor::Yellow.on_default()
        }
        Status::Error | Status::Fail => AnsiColor::Red.on_default().bold(),
    }
}

pub(crate) fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// `0.4s`, `12s`, `3m05s`, `1h02m`.
pub(crate) fn elapsed(seconds: f64) -> String {
    let whole = std::time::Duration::try_from_secs_f64(seconds)
        .unwrap_or_default()
        .as_secs();
    match whole {
        0..10 => format!("{seconds:.1}s"),
        10..60 => format!("{whole}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
    }
}

/// The last part of a step's path.
pub(crate) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path of the group or the `for_each` that holds a step; empty at the top.
pub(crate) fn parent_of(path: &str) -> &str {
    path.rsplit_once(if path.ends_with(']') { '[' } else { '/' })
        .map_or("", |(parent, _)| parent)
}

/// Puts `margin` before each line of `text`, and ends the last.
pub(crate) fn indent(text: &str, margin: &str) -> String {
    text.lines()
        .map(|line| {
            if line.is_empty() {
                "\n".to_owned()
            } else {
                [margin, line, "\n"].concat()
            }
        })
        .collect()
}
