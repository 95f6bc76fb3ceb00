//! sacct's default style: columns of fixed width, in which a value that does not fit ends in `+`.

use super::{Malformed, Row, Table, is_header};
use crate::State;

/// Columns that a job's row fills and a step's row leaves empty.
const OF_JOBS: [&str; 5] = ["partition", "user", "timelimit", "qos", "group"];
/// Columns that only a step's row fills.
const OF_STEPS: [&str; 4] = ["maxrss", "averss", "maxvmsize", "ntasks"];

pub(super) fn parse<'a>(
    header: &str,
    rule: &str,
    body: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Table, Malformed> {
    let starts: Vec<usize> = rule
        .match_indices('-')
        .map(|(at, _)| at)
        .filter(|&at| !rule[..at].ends_with('-'))
        .collect();
    // Pasting often takes the indent off the first line.
    let names: Vec<String> = match header.split_whitespace().collect::<Vec<_>>() {
        names if names.len() == starts.len() => names.into_iter().map(str::to_owned).collect(),
        _ => cut(header, &starts),
    };
    let mut table = Table {
        columns: names
            .iter()
            .map(|name| uncut(name.to_lowercase()))
            .collect(),
        rows: Vec::new(),
    };
    for (line, text) in body {
        let repeats_header = text.split_whitespace().eq(header.split_whitespace());
        if is_header(text) && !repeats_header {
            let cause = "a table with other columns starts here; give each its own file".into();
            return Err(Malformed { line, cause });
        }
        if repeats_header || !is_row(text) {
            continue;
        }
        let in_line = |&start: &usize| {
            let before = start.checked_sub(1).and_then(|at| text.as_bytes().get(at));
            before.is_none_or(|&byte| byte == b' ')
        };
        let mut row = Row {
            line,
            cells: cut(text, &starts),
        };
        let lacks_state = table.has("state") && table.cell(&row, "state").is_none();
        if lacks_state || !starts.iter().all(in_line) {
            row.cells = by_words(&table.columns, text).ok_or_else(|| Malformed {
                line,
                cause: "this row does not line up with the header; save the output with `sacct -P`"
                    .into(),
            })?;
        }
        table.rows.push(row);
    }
    restore_ids(&mut table)?;
    Ok(table)
}

/// A prompt or a remark around the table starts with no job id, and holds no state.
fn is_row(text: &str) -> bool {
    let is_id = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
    text.split_whitespace().next().is_some_and(is_id)
        || text.split_whitespace().any(is_state)
        || !text.contains("sacct") && text.contains("  ") && text.split_whitespace().any(is_id)
}

fn is_state(word: &str) -> bool {
    let state = State::parse(word);
    !word.contains(char::is_lowercase)
        && (state.has_ended()
            || ["PENDING", "RUNNING", "REQUEUED", "SUSPENDED", "RESIZING"].contains(&state.word()))
}

/// sacct pads by bytes, not by characters.
fn cut(line: &str, starts: &[usize]) -> Vec<String> {
    let ends = starts.iter().skip(1).copied().chain([usize::MAX]);
    let cell = |(&start, end): (&usize, usize)| {
        let bytes = line.as_bytes().get(start..end.min(line.len()));
        String::from_utf8_lossy(bytes.unwrap_or_default())
            .trim()
            .to_owned()
    };
    starts.iter().zip(ends).map(cell).collect()
}

/// The cells of a row whose spaces a web page has run together. Where some cells are empty, only
/// those that can be told by their look are kept.
fn by_words(columns: &[String], text: &str) -> Option<Vec<String>> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let position = |name| columns.iter().position(|column| column == name);
    let state = position("state")?;
    if words.len() == columns.len() && is_state(words[state]) {
        return Some(words.into_iter().map(str::to_owned).collect());
    }
    let mut cells = vec![String::new(); columns.len()];
    position("jobid").filter(|&index| index == 0)?;
    (*words.first()?).clone_into(&mut cells[0]);
    (*words.iter().rfind(|word| is_state(word))?).clone_into(&mut cells[state]);
    if position("jobname") == Some(1) {
        (*words.get(1)?).clone_into(&mut cells[1]);
    }
    if let Some(index) = position("exitcode") {
        let is_code = |word: &&&str| {
            word.split_once(':').is_some_and(|(code, signal)| {
                code.parse::<u8>().is_ok() && signal.parse::<u8>().is_ok()
            })
        };
        (*words.iter().find(is_code)?).clone_into(&mut cells[index]);
    }
    Some(cells)
}

/// A header is cut to its column, without a mark.
fn uncut(name: String) -> String {
    let long = ["derivedexitcode", "timelimitraw", "tresusageintot"];
    long.iter()
        .find(|long| name.len() >= 10 && name != "tresusagei" && long.starts_with(&name))
        .map_or(name, |long| (*long).to_owned())
}

/// The id column has 12 places, so the steps of `39459879_10` are all shown as `39459879_10+`, and
/// so is the task `39459879_1000`. A step's row follows its job's, and gets that job's id. A task
/// whose own number is cut becomes `39459879_[10+]`.
fn restore_ids(table: &mut Table) -> Result<(), Malformed> {
    let named = |name| table.columns.iter().position(|column| column == name);
    let Some(column) = named("jobid").or_else(|| named("jobidraw")) else {
        return Ok(());
    };
    let mut last_job = None;
    for index in 0..table.rows.len() {
        let row = &table.rows[index];
        let shown = row.cells[column].as_str();
        let step_name = table
            .cell(row, "jobname")
            .filter(|name| ["batch", "extern"].contains(name))
            .unwrap_or("+");
        let Some(kept) = shown.strip_suffix('+').filter(|kept| !kept.contains('[')) else {
            last_job = last_job.filter(|_| shown.contains('.')).or(Some(index));
            continue;
        };
        let job = last_job.map(|job| &table.rows[job]).filter(|job| {
            let id = job.cells[column].replace('[', "");
            id.starts_with(kept) && !id.contains('.')
        });
        let restored = if kept.ends_with('.') {
            format!("{kept}{step_name}")
        } else if kept.contains('.') {
            continue;
        } else {
            match (job, is_step(table, row, job, column), kept.split_once('_')) {
                (Some(job), Some(true), _) => format!("{}.{step_name}", job.cells[column]),
                // The job's own row was filtered out.
                (None, Some(true), Some((array, task))) => format!("{array}_[{task}+].{step_name}"),
                (_, Some(false), Some((array, task))) => {
                    last_job = Some(index);
                    format!("{array}_[{task}+]")
                }
                _ => {
                    let cause = format!(
                        "`{shown}` is cut short, and the other columns do not show which job or step it is; save the output with `sacct -P`"
                    );
                    return Err(Malformed {
                        line: row.line,
                        cause,
                    });
                }
            }
        };
        table.rows[index].cells[column] = restored;
    }
    Ok(())
}

/// Whether a row with a cut id is a step's. `job` is the row before it that it would belong to.
fn is_step(table: &Table, row: &Row, job: Option<&Row>, id: usize) -> Option<bool> {
    let fills = |row, columns: &[&str]| {
        columns
            .iter()
            .any(|column| table.cell(row, column).is_some())
    };
    let name = table.cell(row, "jobname");
    if fills(row, &OF_JOBS) || name == Some("allocation") {
        return Some(false);
    } else if fills(row, &OF_STEPS) || matches!(name, Some("batch" | "extern")) {
        return Some(true);
    }
    let Some(job) = job else {
        return Some(false);
    };
    if fills(job, &OF_JOBS) {
        return Some(true);
    }
    // As after `sacct --brief`. It is taken for a step unless that could hide a task that failed.
    let is = |row, word| {
        table
            .cell(row, "state")
            .is_some_and(|state| State::parse(state).word() == word)
    };
    let hides_nothing = is(row, "COMPLETED") || is(row, "OUT_OF_MEMORY") || !is(job, "COMPLETED");
    (hides_nothing && !job.cells[id].contains('[')).then_some(true)
}
