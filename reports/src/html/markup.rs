//! The small pieces that the page is built from.

use std::fmt::{self, Display};

use flow_engine::text::printable;

/// Text from anywhere, which shows as itself in an element or a quoted attribute.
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

/// The cells are markup already. No rows give no table.
pub(super) fn table<const N: usize>(
    titles: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = each(rows, |row| format!("<tr><td>{}</tr>\n", row.join("<td>")));
    if rows.is_empty() {
        rows
    } else {
        format!(
            "<div class=\"wide\"><table><tr><th>{}</tr>\n{rows}</table></div>",
            titles.join("<th>")
        )
    }
}
