//! The colours of terminal output.

use anstyle::{AnsiColor, Style};
use flow_engine::Status;
use flow_engine::text::printable;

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
