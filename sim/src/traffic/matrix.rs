//! Messages from a file: a list under a header, or a square of byte counts.

use std::path::Path;

use super::sheet::{Line, lines, whole};
use super::{MAX_MESSAGE_BYTES, Message};
use crate::error::Error;
use crate::fabric::Fabric;
use crate::text::read_text;
use crate::units::{MAX_NS, ticks};

const LARGEST_MIB: u64 = 256;

/// The names of each column, as [`plain`] spells them. The first three columns are required.
const COLUMNS: [&[&str]; 5] = [
    &["source", "src", "from"],
    &["destination", "dst", "dest", "to"],
    &["bytes", "size"],
    &["startns"],
    &["priority"],
];

/// Any other column is ignored, unless its name starts like one that would change the result.
const MISNAMED: [&str; 4] = ["star", "strat", "prio", "piro"];

const BAD_HEADER: &str = "the header must name `source`, `destination` and `bytes` once each, and may add `start_ns` and `priority`";

/// A line's number, and what is wrong with it.
type Mistake = (usize, String);

/// Gives the messages, and adds to `notes` which columns were ignored.
pub(super) fn read(
    file: &Path,
    fabric: &Fabric,
    notes: &mut Vec<Error>,
) -> Result<Vec<Message>, Error> {
    let text = read_text(file, LARGEST_MIB)?;
    let mut reader = Reader {
        fabric,
        messages: Vec::new(),
        sent: vec![0; fabric.servers() as usize],
        remark: None,
    };
    let locate = |(line, message): Mistake| Error::on_line(file, line, message);
    reader.read(lines(&text)).map_err(locate)?;
    notes.extend(reader.remark.map(locate));
    if reader.messages.is_empty() {
        return Err(Error::new(format!("{} holds no message", file.display())));
    }
    Ok(reader.messages)
}

/// `Start (ns)` and `start_ns` are both `startns`.
fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric(), "")
        .to_lowercase()
}

/// Which of `COLUMNS` a cell of the header names.
fn column(name: &str) -> Option<usize> {
    let name = plain(name);
    COLUMNS.iter().position(|names| names.contains(&&*name))
}

fn is_header(line: &Line) -> bool {
    let named: Vec<_> = line.cells().into_iter().filter_map(column).collect();
    (0..3).all(|required| named.contains(&required))
}

/// Whether a line holds values. Such a line is never passed over as a title, even if it is damaged.
fn is_data(line: &Line) -> bool {
    let is_value = |cell: &&str| cell.starts_with('#') || cell.parse::<f64>().is_ok();
    let cells = line.cells();
    let values = cells.iter().copied().filter(is_value).count();
    values >= 2 && values + 1 >= cells.len()
}

/// Whether a row is `,0,1,2`: the numbers of the receivers above a square, after a corner.
fn numbers_the_columns(cells: &[&str]) -> bool {
    let [corner, labels @ ..] = cells else {
        return false;
    };
    labels.len() > 1
        && !corner.starts_with(|c: char| c.is_ascii_digit() || c == '#')
        && (0_usize..)
            .zip(labels)
            .all(|(index, label)| label.parse() == Ok(index))
}

struct Reader<'a> {
    fabric: &'a Fabric,
    messages: Vec<Message>,
    /// How many messages each server has sent.
    sent: Vec<u32>,
    remark: Option<Mistake>,
}

impl Reader<'_> {
    fn read<'a>(&mut self, lines: impl Iterator<Item = Line<'a>> + Clone) -> Result<(), Mistake> {
        let above_data = lines.clone().take_while(|line| !is_data(line));
        // A title such as "Bytes from rank to rank" names the columns too.
        if let Some(header) = above_data.filter(is_header).last() {
            let columns = self.columns(header)?;
            let body = lines.skip_while(|line| line.number <= header.number);
            return self.list(body.map(|line| line.below(header)), &columns);
        }
        let first_data = lines.clone().find(is_data);
        // With no header, a title is a row of one cell. A longer one may name columns in any order.
        let is_title = |line: &Line| {
            first_data.is_some_and(|data| {
                let has_one_cell = line.separator().is_none() || line.cells().len() == 1;
                line.number < data.number && data.separator().is_some() && has_one_cell
            }) && !line.cells()[0].starts_with(|c: char| c.is_ascii_digit() || c == '#')
        };
        let rows = lines.filter(|line| !line.cells().is_empty());
        let mut rows = rows.skip_while(is_title).peekable();
        let Some(&first) = rows.peek() else {
            return Ok(());
        };
        let (cells, servers) = (first.cells(), self.fabric.servers() as usize);
        if numbers_the_columns(&cells) {
            self.square(rows.skip(1), true)
        } else if !is_data(&first)
            && cells
                .iter()
                .any(|cell| cell.starts_with(char::is_alphabetic))
        {
            Err((first.number, BAD_HEADER.to_owned()))
        } else if cells.len() > COLUMNS.len()
            || (cells.len() == servers && rows.clone().count() == servers)
        {
            self.square(rows, false)
        } else {
            self.list(rows, &[0, 1, 2, 3, 4].map(Some))
        }
    }

    /// Which of `COLUMNS` each cell of the header names, if any.
    fn columns(&mut self, header: Line) -> Result<Vec<Option<usize>>, Mistake> {
        let names = header.all_cells(&[]);
        let columns: Vec<_> = names.iter().copied().map(column).collect();
        let times = |wanted| {
            columns
                .iter()
                .filter(|&&named| named == Some(wanted))
                .count()
        };
        if (0..COLUMNS.len()).any(|wanted| times(wanted) > 1) {
            return Err((header.number, BAD_HEADER.to_owned()));
        }
        let others: Vec<&str> = names
            .into_iter()
            .filter(|name| !name.is_empty() && column(name).is_none())
            .collect();
        let is_misnamed =
            |name: &&&str| MISNAMED.iter().any(|start| plain(name).starts_with(start));
        if let Some(name) = others.iter().find(is_misnamed) {
            let message =
                format!("`{name}` is not a column; did you mean `start_ns` or `priority`?");
            return Err((header.number, message));
        }
        if !others.is_empty() {
            let remark = format!("these columns are ignored: {}", others.join(", "));
            self.remark = Some((header.number, remark));
        }
        Ok(columns)
    }

    fn list<'a>(
        &mut self,
        rows: impl Iterator<Item = Line<'a>>,
        columns: &[Option<usize>],
    ) -> Result<(), Mistake> {
        let is_free_text: Vec<bool> = columns.iter().map(Option::is_none).collect();
        for line in rows {
            let cells = line.all_cells(&is_free_text);
            if cells
                .iter()
                .skip(columns.len())
                .any(|cell| !cell.is_empty())
            {
                let (most, found) = (columns.len(), line.cells().len());
                let message = format!("expected at most {most} values, found {found}");
                return Err((line.number, message));
            }
            if cells.iter().all(|cell| cell.is_empty()) {
                continue;
            }
            let mut ordered = [""; COLUMNS.len()];
            for (column, cell) in columns.iter().zip(cells) {
                if let &Some(column) = column {
                    ordered[column] = cell;
                }
            }
            self.listed(ordered, line.separator())
                .map_err(|message| (line.number, message))?;
        }
        Ok(())
    }

    fn listed(
        &mut self,
        [source, destination, bytes, start, priority]: [&str; 5],
        separator: Option<char>,
    ) -> Result<(), String> {
        let whole = |name, text, most| whole(name, text, separator, most);
        let last_server = u64::from(self.fabric.servers() - 1);
        let graph = self.fabric.graph();
        let server = |name, text| match graph.terminal_named(text) {
            Some(terminal) if graph.shape.is_none() && graph.rails == 1 => Ok(terminal),
            _ => whole(name, text, last_server).map(|server| server as u32),
        };
        let (source, destination) = (
            server("source", source)?,
            server("destination", destination)?,
        );
        let bytes = whole("bytes", bytes, MAX_MESSAGE_BYTES)?;
        let start_ns = if start.is_empty() {
            Some(0.0)
        } else {
            let formatted = || Some(whole("start_ns", start, u64::MAX).ok()? as f64);
            // Three digits after a comma may as well be thousands.
            let decimal_comma = || {
                let (_, decimals) = start.split_once(',')?;
                start
                    .replace(',', ".")
                    .parse()
                    .ok()
                    .filter(|_| decimals.len() != 3)
            };
            start.parse().ok().or_else(formatted).or_else(decimal_comma)
        };
        let start_ns = start_ns.filter(|ns| (0.0..=MAX_NS).contains(ns));
        let start_ns = start_ns.ok_or_else(|| {
            format!("`start_ns` must be a number from 0 to {MAX_NS}, not `{start}`")
        })?;
        let priority = match (priority, self.fabric.config.nics.priorities) {
            ("" | "0", _) => 0,
            (_, Some(priorities)) => whole("priority", priority, (priorities - 1).into())? as u8,
            (_, None) => {
                return Err("a `priority` needs `modelnet_scheduler` set to `priority`".to_owned());
            }
        };
        self.add(source, destination, bytes, start_ns, priority);
        Ok(())
    }

    /// With `labelled`, each row starts with the number of its sender.
    fn square<'a>(
        &mut self,
        rows: impl Iterator<Item = Line<'a>> + Clone,
        labelled: bool,
    ) -> Result<(), Mistake> {
        let (size, servers) = (rows.clone().count(), self.fabric.servers() as usize);
        for (source, line) in rows.enumerate() {
            let (mut cells, separator) = (line.cells(), line.separator());
            if labelled && cells.remove(0).parse() != Ok(source) {
                let message = format!("this row must start with its sender, {source}");
                return Err((line.number, message));
            }
            if cells.len() != size || size > servers {
                let message = format!(
                    "a matrix must be square, with at most {servers} rows; this has {size} rows and {} columns",
                    cells.len()
                );
                return Err((line.number, message));
            }
            // Each server starts with its neighbour, or all would send to server 0 at once.
            for destination in (source..size).chain(0..source) {
                let bytes = whole("bytes", cells[destination], separator, MAX_MESSAGE_BYTES)
                    .map_err(|message| (line.number, message))?;
                self.add(source as u32, destination as u32, bytes, 0.0, 0);
            }
        }
        Ok(())
    }

    fn add(&mut self, source: u32, destination: u32, bytes: u64, start_ns: f64, priority: u8) {
        let fabric = self.fabric;
        let [nic, far_nic] = [source, destination].map(|server| fabric.nic_of(server));
        if bytes > 0 && nic != far_nic {
            let sent = &mut self.sent[source as usize];
            self.messages.push(Message {
                created: ticks(start_ns),
                bytes,
                nic,
                to: fabric.place_of(far_nic).0,
                tag: self.messages.len() as u32,
                queue: fabric.config.nics.queue_of(source, (*sent).into()) as u8,
                priority,
            });
            *sent += 1;
        }
    }
}
