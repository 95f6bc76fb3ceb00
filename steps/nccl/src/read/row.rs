//! Reads the rows of the result table in every layout, also when they come in pieces.

use super::scan::{decimal, for_each_field};
use crate::facts::{Cell, Half, Row, Series, element_bytes};

/// More fields than any layout has.
const MOST_FIELDS: usize = 40;
/// The fields of one half, plain and with the statistics of `-I 1`.
const HALF_WIDTHS: [usize; 2] = [4, 8];

/// What is known of the table's columns.
#[derive(Clone, Copy, Default)]
struct Columns {
    halves: Option<usize>,
    half_width: Option<usize>,
    /// Whether the last cell of a half is `#wrong`, and not the older `error`.
    counts_wrong: Option<bool>,
    /// How many follow the last half, as RCCL's `algo`, `proto` and `nchannels` do.
    trailing: usize,
}

#[derive(Default)]
pub(super) struct RowReader {
    columns: Columns,
    /// The start of a row that waits for the rest.
    piece: Option<Piece>,
}

struct Piece {
    line: u64,
    text: String,
    /// Whether other output cut it off, so that it is certainly not a whole row.
    interrupted: bool,
}

impl RowReader {
    /// Records `text` if it is the header that names the columns.
    pub(super) fn read_header(&mut self, text: &str) -> bool {
        let names: Vec<&str> = text.split_ascii_whitespace().collect();
        let busbw: Vec<usize> = (0..names.len())
            .filter(|at| names[*at] == "busbw")
            .collect();
        if busbw.is_empty() || !names.contains(&"algbw") {
            return false;
        }
        let half_width = busbw.get(1).map(|second| second - busbw[0]);
        // `busbw` is the third column of its half.
        let end = half_width.map(|width| (busbw[0] + busbw.len() * width).saturating_sub(2));
        let trailing = names.iter().skip(end.unwrap_or(names.len()));
        self.columns = Columns {
            halves: Some(busbw.len()),
            half_width,
            trailing: trailing.filter(|name| **name != "timestamp").count(),
            counts_wrong: Some(names.contains(&"#wrong")),
        };
        true
    }

    /// Whether `text` is the start of a row.
    pub(super) fn starts_row(text: &str) -> bool {
        let mut fields = text.split_ascii_whitespace();
        let is_count = |field: &str| field.bytes().all(|byte| byte.is_ascii_digit());
        fields.next().is_some_and(is_count)
            && fields.next().is_some_and(is_count)
            && fields.next().is_some_and(is_type)
    }

    /// Reads the start of a row. Call [`RowReader::flush`] first.
    pub(super) fn start(&mut self, line: u64, text: &str, interrupted: bool) -> Option<Row> {
        let row = self.whole_row(line, text);
        if row.is_none() {
            self.piece = Some(Piece {
                line,
                text: text.to_owned(),
                interrupted,
            });
        }
        row
    }

    /// Adds `text` to the row that waits, if it can be a piece of it.
    pub(super) fn resume(&mut self, line: u64, text: &str) -> Option<Row> {
        let fields = text.split_ascii_whitespace();
        let fits = fields.clone().count() >= HALF_WIDTHS[0]
            && fields
                .take(HALF_WIDTHS[0])
                .all(|field| is_number(field) || field == "N/A");
        let piece = self.piece.take_if(|_| fits)?;
        let joined = format!("{} {text}", piece.text);
        if joined.split_ascii_whitespace().count() > MOST_FIELDS {
            return None;
        }
        self.start(line, &joined, true)
    }

    /// Stops waiting for more pieces. Without a header, a row with one half is only now known to be
    /// complete.
    pub(super) fn flush(&mut self) -> Option<Row> {
        let piece = self.piece.take()?;
        let could_be_whole = !piece.interrupted && self.columns.halves.is_none();
        could_be_whole.then(|| parse(piece.line, &piece.text, 1, self.columns))?
    }

    /// The fast path: reads `text` if it is a complete row and no partial row is waiting.
    pub(super) fn read_whole(&mut self, line: u64, text: &str) -> Option<Row> {
        self.piece.is_none().then(|| self.whole_row(line, text))?
    }

    fn whole_row(&mut self, line: u64, text: &str) -> Option<Row> {
        let halves = self.columns.halves.unwrap_or(2);
        let row = parse(line, text, halves, self.columns)?;
        self.columns.halves = Some(halves);
        Some(row)
    }
}

fn parse(line: u64, text: &str, halves: usize, columns: Columns) -> Option<Row> {
    let mut buffer = [""; MOST_FIELDS];
    let mut length = 0;
    for_each_field(text, |field| {
        if !is_timestamp(field) && length < MOST_FIELDS {
            buffer[length] = field;
            length += 1;
        }
    });
    let [size, count, datatype, rest @ ..] = &buffer[..length.saturating_sub(columns.trailing)]
    else {
        return None;
    };
    if length == MOST_FIELDS || !is_type(datatype) {
        return None;
    }
    let (redop, numbers) = match rest {
        [redop, numbers @ ..] if !is_number(redop) => (Some(*redop), numbers),
        _ => (None, rest),
    };
    // If one field is left over after the halves, it is the `root` column.
    let width = numbers.len() / halves;
    let width = columns.half_width.unwrap_or(width - width % HALF_WIDTHS[0]);
    let (root, numbers) = match numbers.len().checked_sub(width * halves)? {
        0 => (None, numbers),
        1 => (Some(numbers[0].parse::<i32>().ok()?), &numbers[1..]),
        _ => return None,
    };
    if width < HALF_WIDTHS[0] || !(columns.half_width.is_some() || HALF_WIDTHS.contains(&width)) {
        return None;
    }
    // Only the old `reduce` has a redop and a root beside its `error`, which has an exponent.
    let counts_wrong = columns.counts_wrong.unwrap_or_else(|| match (redop, root) {
        (Some("none"), Some(_)) | (Some(_), Some(-1)) => true,
        (Some(_), Some(_)) => !numbers[3].contains('e') || numbers[3].contains('.'),
        _ => false,
    });
    let (first, second) = numbers.split_at(width);
    let size = size.parse().ok()?;
    Some(Row {
        line,
        size,
        series: Series::of(size, datatype, redop.unwrap_or_default()),
        count: count.parse().ok()?,
        element_bytes: element_bytes(datatype),
        reduces: redop.is_some_and(|redop| redop != "none"),
        root: root.and_then(|root| u32::try_from(root).ok()),
        first: half(first, counts_wrong)?,
        second: match second {
            [] => None,
            fields => Some(half(fields, counts_wrong)?),
        },
    })
}

fn half(fields: &[&str], counts_wrong: bool) -> Option<Half> {
    let [time, algbw, busbw, check, ..] = fields else {
        return None;
    };
    let check = match *check {
        "0" if counts_wrong => Cell::Wrong(0.0),
        "N/A" => Cell::Unchecked,
        // A statistic of `-I 1`, which could be taken for a second half.
        cell if cell.contains('.') && !cell.contains('e') => return None,
        // RCCL marks a cell that is out of bounds with an asterisk.
        cell if counts_wrong => Cell::Wrong(cell.trim_end_matches('*').parse().ok()?),
        cell => is_number(cell).then_some(Cell::Deviation)?,
    };
    is_number(time).then_some(Half {
        algbw: decimal(algbw)?,
        busbw: decimal(busbw)?,
        check,
    })
}

fn is_type(field: &str) -> bool {
    field.starts_with(|c: char| c.is_ascii_lowercase())
        && (field.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn is_number(field: &str) -> bool {
    let unsigned = field
        .as_bytes()
        .strip_prefix(b"-")
        .unwrap_or(field.as_bytes());
    matches!(unsigned, [b'0'..=b'9', ..] | b"nan" | b"inf")
}

/// One of the two fields of `-S 1`: `2026-01-02` or `03:04:05`.
fn is_timestamp(field: &str) -> bool {
    matches!(
        field.as_bytes(),
        [_, _, _, _, b'-', _, _, b'-', _, _] | [_, _, b':', _, _, b':', _, _]
    )
}

/// How much of `joined`, such as `-1node-a`, is the last field of a row and not the host's name.
pub(super) fn field_length(joined: &str) -> usize {
    const WORDS: [&str; 10] = [
        "N/A", "mulsum", "none", "sum", "prod", "max", "min", "avg", "float", "double",
    ];
    if let Some(word) = WORDS.iter().find(|word| joined.starts_with(**word)) {
        return word.len();
    }
    if joined.starts_with("-1") {
        return 2;
    }
    let bytes = joined.as_bytes();
    let digits = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_digit() || **byte == b'.');
    let mantissa = digits.count();
    match bytes[mantissa..] {
        [b'e', b'+' | b'-', b'0'..=b'9', b'0'..=b'9', ..] => mantissa + 4,
        // No count starts with a zero, so further digits belong to the name.
        _ if joined.starts_with('0') && !joined.starts_with("0.") => 1,
        _ => mantissa,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Row> {
        let mut reader = RowReader::default();
        RowReader::starts_row(text)
            .then(|| reader.start(1, text, false).or_else(|| reader.flush()))?
    }

    #[test]
    fn every_layout_is_read_without_its_header() {
        let stats = "1.0 2.0 2.0 0.51";
        for (row, busbw, check) in [
            (
                "8 2 char sum 1.6 6.1 9.2 0e+00 1.9 5.1 7.7 0e+00",
                7.7,
                Cell::Deviation,
            ),
            (
                "8 2 float 34 1.0 2.0 N/A 33 3.0 4.0 N/A",
                4.0,
                Cell::Unchecked,
            ),
            (
                "8 2 float 0 34 1.0 2.0 0e+00 33 3.0 4.0 0e+00",
                4.0,
                Cell::Deviation,
            ),
            (
                "8 2 float sum 0 34 1.0 2.0 2e-07 33 3.0 4.0 2e-07",
                4.0,
                Cell::Deviation,
            ),
            (
                "8 2 half sum 0 34 1.0 2.0 0 33 3.0 4.0 7",
                4.0,
                Cell::Wrong(7.0),
            ),
            (
                "8 2 int8 sum -1 1.6e+07 1 2 0 3 3 4 1.04858e+06",
                4.0,
                Cell::Wrong(1_048_580.0),
            ),
            (
                "8 2 float none -1 3 1 2 0 3 3 4 0 2026-01-02 03:04:05",
                4.0,
                Cell::Wrong(0.0),
            ),
            (
                &format!("8 2 float sum -1 3 1 2 0 {stats} 3 3 4 0 {stats}"),
                4.0,
                Cell::Wrong(0.0),
            ),
            ("8 2 float sum -1 58.6 1.0 2.0 0", 2.0, Cell::Wrong(0.0)),
        ] {
            let got = read(row).unwrap_or_else(|| panic!("{row}"));
            let last = got.second.unwrap_or(got.first);
            assert_eq!((last.busbw, last.check), (busbw, check), "{row}");
        }
    }

    #[test]
    fn other_numbers_are_no_row() {
        for text in [
            "579.3 0.00 0.00 0 137.0 0.00 0.00 0",
            "16 coll channels, 0 nvls channels",
            "8 2 float sum -1",
            "8 2 float sum -1 3 1 2 0 3 3",
            "8 2 float sum -1 3 1 fast 0 3 3 4 0",
            "99999999999999999999 2 float sum -1 3 1 2 0 3 3 4 0",
        ] {
            assert!(read(text).is_none(), "{text}");
        }
    }

    #[test]
    fn a_field_is_parted_from_the_host_name_joined_to_it() {
        for (field, host) in [
            ("-1", "node-a"),
            ("-1", "10-0-0-1"),
            ("0", "7fa3c1"),
            ("2e-07", "e1"),
            ("1.04858e+06", "gpu1"),
            ("N/A", "n"),
            ("sum", "summit1"),
        ] {
            assert_eq!(
                field_length(&format!("{field}{host}")),
                field.len(),
                "{field}{host}"
            );
        }
    }
}
