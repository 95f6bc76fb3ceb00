//! Splits sacct's output into cells, whatever its columns and style.

mod fixed;

use crate::{JobId, State};

/// Columns in which users' text appears unescaped, with any delimiter or newline that it holds.
const FREE_TEXT: [&str; 9] = [
    "jobname",
    "comment",
    "submitline",
    "reason",
    "workdir",
    "admincomment",
    "systemcomment",
    "constraints",
    "extra",
];

/// Columns of which at least one stands beside the id in sacct's output, and none in squeue's.
const TYPICAL: [&str; 9] = [
    "State",
    "ExitCode",
    "MaxRSS",
    "ReqMem",
    "JobName",
    "Elapsed",
    "ElapsedRaw",
    "Comment",
    "SubmitLine",
];

/// Output that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Malformed {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong with it.
    pub cause: String,
}

pub(super) struct Table {
    /// Lower-case names.
    columns: Vec<String>,
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    pub(super) line: usize,
    cells: Vec<String>,
}

impl Table {
    pub(super) fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| name == column)
    }

    /// A cell that is not empty.
    pub(super) fn cell<'a>(&self, row: &'a Row, column: &str) -> Option<&'a str> {
        let index = self.columns.iter().position(|name| name == column)?;
        row.cells
            .get(index)
            .map(|cell| cell.trim())
            .filter(|cell| !cell.is_empty())
    }
}

fn names(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|name| !name.is_empty())
}

/// squeue's header is in capitals, and its rows say nothing of steps.
fn is_squeues(line: &str) -> bool {
    names(line).any(|name| name == "JOBID")
        && !names(line).any(|name| matches!(name, "EXITCODE" | "MAXRSS" | "REQMEM"))
}

fn is_header(line: &str) -> bool {
    // A shell prompt or a pasted command names the columns too.
    !line.contains("sacct ")
        && !names(line).any(|name| name == "format")
        && !is_squeues(line)
        && !line.contains('=')
        && names(line)
            .any(|name| name.eq_ignore_ascii_case("JobID") || name.eq_ignore_ascii_case("JobIDRaw"))
        && names(line).any(|name| {
            TYPICAL
                .iter()
                .any(|typical| name.eq_ignore_ascii_case(typical))
        })
}

pub(super) fn has_header(text: &str) -> bool {
    text.lines().any(is_header)
}

/// Splits `12.batch` into the job and the step. A narrow column may have cut the step's name.
pub(super) fn split_id(text: &str) -> Option<(JobId, Option<&str>)> {
    if let Some((tasks, step)) = text.split_once("].") {
        return Some((JobId::parse(tasks)?, Some(step)));
    }
    match text.split_once('.') {
        Some((job, step)) if !job.contains('[') => Some((JobId::parse(job)?, Some(step))),
        _ => Some((JobId::parse(text)?, None)),
    }
}

pub(super) fn parse(text: &str) -> Result<Table, Malformed> {
    // Text pasted from a web page or a chat has no-break spaces.
    let text = text.replace('\u{a0}', " ");
    let mut lines = (1..)
        .zip(text.lines())
        .skip_while(|(_, line)| !is_header(line))
        .peekable();
    let Some((number, header)) = lines.next() else {
        let cause = "no header with JobID was found; save sacct's output without --noheader".into();
        return Err(Malformed { line: 1, cause });
    };
    let rule = lines.next_if(|(_, line)| is_rule(line));
    // Output of several calls may have been appended to one file.
    let body = lines.filter(|(_, line)| {
        line.trim() != header.trim() && !is_rule(line) && !line.starts_with("sacct: ")
    });
    let delimiter = header
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !matches!(c, ' ' | '"'));
    match (rule, delimiter) {
        (Some((_, rule)), _) => fixed::parse(header, rule, body),
        (None, Some(delimiter)) => delimited(header, delimiter, body),
        (None, None) => Err(Malformed {
            line: number + 1,
            cause: "the line of dashes that gives the columns' widths is missing".into(),
        }),
    }
}

fn is_rule(line: &str) -> bool {
    line.contains("--") && line.chars().all(|c| matches!(c, '-' | ' '))
}

fn delimited<'a>(
    header: &str,
    delimiter: char,
    body: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Table, Malformed> {
    let columns: Vec<String> = split(header, delimiter)
        .iter()
        .map(|name| name.trim().to_lowercase())
        .collect();
    let free: Vec<usize> = (0..columns.len())
        .filter(|&index| FREE_TEXT.contains(&columns[index].as_str()))
        .collect();
    let ends_in_free_text = free.last().is_some_and(|last| last + 1 == columns.len());
    let mut table = Table {
        columns,
        rows: Vec::new(),
    };
    let mut body = body.peekable();
    while let Some((line, first)) = body.next() {
        if first.chars().all(|c| c == delimiter || c.is_whitespace()) {
            continue;
        }
        let mut text = first.to_owned();
        // A newline in free text breaks a row in two.
        while !free.is_empty()
            && split(&text, delimiter).len() < table.columns.len()
            && let Some((_, more)) = body.next_if(|(_, next)| !starts_row(&table, next, delimiter))
        {
            text.extend(["\n", more]);
        }
        while ends_in_free_text
            && let Some((_, more)) = body.next_if(|(_, next)| !starts_row(&table, next, delimiter))
        {
            text.extend(["\n", more]);
        }
        let cells = split(&text, delimiter);
        let cause = format!(
            "{} columns, where the header has {}",
            cells.len(),
            table.columns.len()
        );
        let cells =
            fit(&table.columns, &free, cells, delimiter).ok_or(Malformed { line, cause })?;
        table.rows.push(Row { line, cells });
    }
    Ok(table)
}

/// Whether a line begins a row, and is not the rest of the one before it.
fn starts_row(table: &Table, line: &str, delimiter: char) -> bool {
    let cells = split(line, delimiter);
    let is_id = |cell: &String| split_id(cell.trim()).is_some();
    match table.columns.first().map(String::as_str) {
        Some("jobid" | "jobidraw") => cells.len() > 1 && is_id(&cells[0]),
        _ => cells.len() >= table.columns.len() && cells.iter().any(is_id),
    }
}

/// sacct quotes nothing, but a spreadsheet that saved its output does.
fn split(line: &str, delimiter: char) -> Vec<String> {
    if !matches!(delimiter, ',' | ';' | '\t') && !line.starts_with('"') {
        return line.split(delimiter).map(str::to_owned).collect();
    }
    let mut quoted = false;
    let cells = line.split(|c| {
        quoted ^= c == '"';
        c == delimiter && !quoted
    });
    cells
        .map(|cell| cell.trim().trim_matches('"').to_owned())
        .collect()
}

/// Gives surplus cells back to the free-text column that leaves every other column plausible.
fn fit(
    columns: &[String],
    free: &[usize],
    cells: Vec<String>,
    delimiter: char,
) -> Option<Vec<String>> {
    let surplus = cells.len().checked_sub(columns.len())?;
    if cells[columns.len()..].iter().all(String::is_empty) && plausible(columns, &cells)
        || surplus == 0
    {
        return Some(cells);
    }
    let joined_at = |&index: &usize| {
        let mut fitted = cells.clone();
        fitted.splice(
            index..=index + surplus,
            [cells[index..=index + surplus].join(&delimiter.to_string())],
        );
        fitted
    };
    free.iter()
        .rev()
        .map(joined_at)
        .find(|fitted| plausible(columns, fitted))
}

fn plausible(columns: &[String], cells: &[String]) -> bool {
    columns
        .iter()
        .zip(cells)
        .all(|(column, cell)| match column.as_str() {
            "jobid" | "jobidraw" => split_id(cell.trim()).is_some(),
            "state" => {
                let word = State::parse(cell).word().to_owned();
                word.len() > 5
                    && cell.trim().starts_with(&word)
                    && word.chars().all(|c| c.is_ascii_uppercase() || c == '_')
            }
            "exitcode" | "derivedexitcode" => cell.is_empty() || cell.contains(':'),
            "maxrss" | "reqmem" | "nnodes" | "ntasks" => {
                cell.is_empty() || cell.starts_with(|c: char| c.is_ascii_digit())
            }
            _ => true,
        })
}
