//! The small pieces that the page is built from.

use std::fmt::{self, Display};

use flow_engine::Status;
use flow_engine::text::printable;

/// Escapes text, so that it cannot become markup in an element or in a quoted attribute.
pub(super) struct Text<'a>(pub(super) &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#39;"),
            _ => write!(f, "{c}"),
        })
    }
}

/// Joins pieces of markup.
pub(super) fn each<T>(
    items: impl IntoIterator<Item = T>,
    markup: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(markup).collect()
}

/// A small count as a coordinate.
pub(super) fn float(count: usize) -> f64 {
    f64::from(u32::try_from(count).unwrap_or(u32::MAX))
}

/// A value with about four significant digits, or a dash if there is none.
pub(super) fn number(value: Option<f64>) -> String {
    let Some(value) = value else {
        return "–".to_owned();
    };
    let text = match value.abs() {
        100.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        size if size >= 0.001 || size == 0.0 => format!("{value:.4}"),
        _ => return format!("{value:.2e}"),
    };
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

pub(super) fn badge(status: Status) -> String {
    format!("<span class=\"badge {status}\">{status}</span>")
}

/// A table whose cells are markup already. Without rows there is no table.
pub(super) fn table<'a>(
    titles: impl AsRef<[&'a str]>,
    rows: impl Iterator<Item = impl AsRef<[String]>>,
) -> String {
    let rows = each(rows, |row| {
        format!("<tr><td>{}</tr>\n", row.as_ref().join("<td>"))
    });
    if rows.is_empty() {
        return rows;
    }
    let titles = titles.as_ref().join("<th>");
    format!("<div class=\"wide\"><table><tr><th>{titles}</tr>\n{rows}</table></div>")
}
