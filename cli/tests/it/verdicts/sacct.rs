//! sacct's default table, whose narrow columns cut ids and states short.

use std::fmt::Write;

use crate::sandbox::{Ran, Sandbox};

/// The table that sacct prints for rows of `JobID JobName Partition State ExitCode`, of which
/// `columns` are kept. `-` is an empty cell.
fn table(columns: &[usize], rows: &str) -> String {
    const WIDTHS: [usize; 5] = [12, 10, 10, 10, 8];
    let rule = WIDTHS.map(|width| "-".repeat(width)).join(" ");
    let mut text = String::new();
    for row in ["JobID JobName Partition State ExitCode", &rule]
        .into_iter()
        .chain(rows.split(", "))
    {
        let cells: Vec<&str> = row.split(' ').collect();
        for &column in columns {
            let width = WIDTHS[column];
            let cell = match cells[column] {
                "-" => String::new(),
                long if long.len() > width => format!("{}+", &long[..width - 1]),
                cell => cell.to_owned(),
            };
            match column {
                0 => write!(text, "{cell:<width$} "),
                _ => write!(text, "{cell:>width$} "),
            }
            .unwrap();
        }
        text.push('\n');
    }
    text
}

const ALL: &[usize] = &[0, 1, 2, 3, 4];
const BRIEF: &[usize] = &[0, 3, 4];

fn task(id: &str, state: &str, step: &str) -> String {
    format!(
        "{id} train gpu {state} 0:0, {id}.batch batch - COMPLETED 0:0, {id}.extern extern - COMPLETED 0:0, {id}.0 bash - {step} 0:0"
    )
}

fn inspect(text: &str) -> Ran {
    Sandbox::with_file("sacct.txt", text).flow(&["inspect", "sacct.txt", "-o", "json"])
}

/// The file's status, and each job's id and outcome.
fn judged(text: &str) -> String {
    let file = &inspect(text).json()["files"][0];
    let mut said = file["status"].as_str().unwrap().to_owned();
    for job in file["facts"]["jobs"].as_array().unwrap() {
        write!(said, " {}={}", job["id"], job["outcome"]).unwrap();
    }
    said.replace('"', "")
}

#[test]
fn a_step_with_a_cut_id_belongs_to_the_job_above_it() {
    for id in [
        "71234567_8",
        "71234567_10",
        "71234567_100",
        "712345678+1",
        "7123456789",
    ] {
        for columns in [ALL, BRIEF] {
            let good = table(columns, &task(id, "COMPLETED", "COMPLETED"));
            assert_eq!(judged(&good), format!("pass {id}=completed"), "{good}");
            let starved = table(columns, &task(id, "COMPLETED", "OUT_OF_MEMORY"));
            assert_eq!(judged(&starved), format!("fail {id}=oom"), "{starved}");
        }
        // Some sites mark `.extern` on good jobs, and only the name shows which step that is.
        let marked = task(id, "COMPLETED", "COMPLETED")
            .replace("extern - COMPLETED", "extern - OUT_OF_MEMORY");
        assert_eq!(judged(&table(ALL, &marked)), format!("warn {id}=completed"));
    }
}

#[test]
fn tasks_whose_own_numbers_are_cut_stay_apart() {
    let rows = [
        task("71234567_100", "COMPLETED", "COMPLETED"),
        task("71234567_1000", "NODE_FAIL", "CANCELLED"),
        task("71234567_1001", "COMPLETED", "COMPLETED"),
    ]
    .join(", ");
    assert_eq!(
        judged(&table(ALL, &rows)),
        "fail 71234567_100=completed 71234567_[10+]=node_fail 71234567_[10+]=completed"
    );
    inspect(&table(BRIEF, &rows)).exited(4).says("sacct -P");
}

#[test]
fn a_pasted_table_is_judged_as_the_saved_one_is() {
    let rows = [
        task("71234567_10", "COMPLETED", "COMPLETED"),
        task("71234567_11", "TIMEOUT", "CANCELLED"),
    ];
    let saved = table(ALL, &rows.join(", "));
    let each_line =
        |change: fn(&str) -> String| saved.lines().map(change).collect::<Vec<_>>().join("\n");
    let indented = each_line(|line| format!("    {line}"));
    for pasted in [
        format!("[ada@login1 ~]$ sacct -j 71234567\n{saved}[ada@login1 ~]$ \n"),
        format!("```\n{saved}```\nWhy did it stop?\n"),
        indented.trim_start().to_owned(),
        each_line(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")),
    ] {
        let want = "fail 71234567_10=completed 71234567_11=timeout";
        assert_eq!(judged(&pasted), want, "{pasted}");
    }
}
