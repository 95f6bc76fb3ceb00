//! Rows of numbers, as people type them and as spreadsheets save them.

/// In order of preference, so that a decimal comma stays in its cell.
const SEPARATORS: [char; 3] = [';', '\t', ','];

/// A line of the file.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    /// Counted from 1.
    pub(super) number: usize,
    text: &'a str,
    /// The separator that the file's `sep=` line or its header has shown.
    usual: Option<char>,
}

/// The lines of a file. Excel's `sep=;` names the separator of those after it.
pub(super) fn lines(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    let numbered = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    let lines = numbered.scan(None, |usual, (number, text): (usize, &str)| {
        let named = text.trim_start_matches('"').split_at_checked(4);
        let named = named.filter(|(start, _)| start.eq_ignore_ascii_case("sep="));
        if let Some((_, separator)) = named {
            *usual = separator.chars().next().filter(|&c| c != ' ');
        }
        Some(Line {
            number,
            text: if named.is_some() { "" } else { text },
            usual: *usual,
        })
    });
    lines.filter(|line| !line.text.trim().is_empty())
}

impl<'a> Line<'a> {
    /// The same line, split as `header` is if it can be.
    pub(super) fn below(self, header: Self) -> Self {
        Self {
            usual: header.separator(),
            ..self
        }
    }

    /// What separates its cells, unless spaces do.
    pub(super) fn separator(self) -> Option<char> {
        let outside_quotes = |text: &str, separator| {
            let mut pieces = text.split('"').step_by(2);
            pieces.any(|piece| piece.contains(separator))
        };
        let usual = self.usual.filter(|&usual| outside_quotes(self.text, usual));
        usual.or_else(|| {
            let text = &self.text[..self.comment(&[]).unwrap_or(self.text.len())];
            SEPARATORS
                .into_iter()
                .find(|&separator| outside_quotes(text, separator))
        })
    }

    /// Its cells, without the empty ones at the end.
    pub(super) fn cells(self) -> Vec<&'a str> {
        let mut cells = self.all_cells(&[]);
        while cells.last() == Some(&"") {
            cells.pop();
        }
        cells
    }

    /// Its cells up to a comment. No comment starts in a column that `is_free_text`.
    pub(super) fn all_cells(self, is_free_text: &[bool]) -> Vec<&'a str> {
        let text = &self.text[..self.comment(is_free_text).unwrap_or(self.text.len())];
        let separator = self.separator();
        let mut quoted = false;
        let cells = text.split(|c: char| {
            quoted ^= c == '"';
            !quoted && separator.map_or(c.is_whitespace(), |separator| c == separator)
        });
        cells
            .filter(|cell| separator.is_some() || !cell.is_empty())
            .map(|cell| cell.trim().trim_matches('"').trim())
            .collect()
    }

    /// Where its comment starts.
    fn comment(self, is_free_text: &[bool]) -> Option<usize> {
        let (mut quoted, mut column) = (false, 0);
        let starts = self.text.char_indices().find(|&(at, c)| {
            quoted ^= c == '"';
            column += usize::from(!quoted && Some(c) == self.usual);
            c == '#'
                && !quoted
                && (is_free_text.get(column) != Some(&true) || self.text.starts_with("# "))
                && !is_cell(&self.text[..at], &self.text[at..])
        });
        starts.map(|(at, _)| at)
    }
}

/// Whether the `#` that begins `rest` is part of a cell. A spreadsheet saves a failed formula as
/// `#N/A` or `#REF!`, in the user's language, and a number too wide for its column as `###`. Taking
/// that for a comment would drop a message without a word.
fn is_cell(before: &str, rest: &str) -> bool {
    let end = rest.find(|c: char| c.is_whitespace() || SEPARATORS.contains(&c));
    let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
    let next_cell = after.strip_prefix(SEPARATORS).map(str::trim_start);
    if word == "#" && before.is_empty() {
        // The name of a column that numbers the rows.
        return next_cell.is_some_and(|next| {
            next.starts_with(char::is_alphabetic)
                && next.contains(SEPARATORS)
                && !after.starts_with('\t')
        });
    }
    let in_capitals =
        !word.contains(char::is_lowercase) && !word[1..].starts_with(|c: char| c.is_ascii_digit());
    let is_marked = word.contains(char::is_alphabetic) && word.contains(['!', '?', '/']);
    let among_cells = word.len() > 1 && before.ends_with(SEPARATORS) && !after.starts_with(' ')
        || next_cell.is_some_and(|next| next.starts_with(|c: char| c.is_ascii_digit() || c == '#'));
    let goes_on = before.ends_with('#');
    goes_on || in_capitals && (is_marked || among_cells || word == "#NV")
}

/// A whole number from 0 to `most`, in a line whose cells `separator` divides.
pub(super) fn whole(
    name: &str,
    text: &str,
    separator: Option<char>,
    most: u64,
) -> Result<u64, String> {
    let number = text.parse().ok().or_else(|| formatted(text, separator));
    number.filter(|&number| number <= most).ok_or_else(|| {
        let why = if text.starts_with('#') {
            "; a spreadsheet writes that where it has no number to show"
        } else {
            ""
        };
        format!("`{name}` must be a whole number from 0 to {most}, not `{text}`{why}")
    })
}

/// Reads `12.0`, `1.05E+06` and `1,048,576`. It takes no guess at `1.000`, which may be one or a
/// thousand, nor at `1,000` unless the file's separator shows that a comma marks no decimals.
fn formatted(text: &str, separator: Option<char>) -> Option<u64> {
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    for mark in [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'] {
        let groups: Vec<&str> = text.split(mark).collect();
        if let [first, rest @ ..] = &groups[..]
            && !rest.is_empty()
            && (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3 && digits(group))
        {
            let may_be_decimal = rest.len() == 1 && ",.".contains(mark) && separator != Some(mark);
            return groups.concat().parse().ok().filter(|_| !may_be_decimal);
        }
    }
    let number: f64 = text.replacen(',', ".", 1).parse().ok()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spreadsheets_error_is_a_cell_and_other_text_after_a_hash_is_a_comment() {
        for (text, want) in [
            ("#N/A,15,1", "#N/A|15|1"),
            ("#REF! 15 1", "#REF!|15|1"),
            ("#DIV/0!", "#DIV/0!"),
            ("#¡VALOR!;15;1", "#¡VALOR!|15|1"),
            ("#HIÁNYZIK;15;1", "#HIÁNYZIK|15|1"),
            ("###,15,1", "###|15|1"),
            ("0,15,1,#YOK", "0|15|1|#YOK"),
            ("0,15,1,####", "0|15|1|####"),
            ("#,from,to,bytes", "#|from|to|bytes"),
            ("#0,15,1", ""),
            ("#SRC,DST,BYTES", ""),
            ("######", ""),
            ("### 3 flows", ""),
            ("#TODO more", ""),
            ("0 15 1 # there, and back", "0|15|1"),
        ] {
            let cells = lines(text).next().unwrap().cells();
            assert_eq!(cells.join("|"), want, "{text}");
        }
    }

    #[test]
    fn a_formatted_number_is_read_only_where_it_has_one_meaning() {
        for (text, separator, want) in [
            ("1.05E+06", ',', Some(1_050_000)),
            ("1,05E+06", ';', Some(1_050_000)),
            ("512.00", ',', Some(512)),
            ("0.000", ',', Some(0)),
            ("2,048", ',', Some(2048)),
            ("1.048.576", ';', Some(1_048_576)),
            ("2\u{a0}048", ';', Some(2048)),
            ("2,000", ';', None),
            ("2.000", ',', None),
            ("1.5", ',', None),
            ("-1", ',', None),
            ("1e30", ',', None),
            ("inf", ',', None),
            ("", ',', None),
        ] {
            let read = whole("bytes", text, Some(separator), 1 << 40);
            assert_eq!(read.ok(), want, "{text}");
        }
    }
}
