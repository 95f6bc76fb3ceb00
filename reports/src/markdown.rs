//! A summary in Markdown, for a pull request, a chat or a ticket.

use flow_engine::text::printable;
use flow_engine::{Report, Status};

use crate::attempts::{Retried, retried};
use crate::drift;
use crate::wording::elapsed;
use crate::wording::{coverage_line, problem_steps, verdict_word};

/// Past this many rows of a table, the rest are counted.
const SHOWN: usize = 200;

pub(crate) fn summary(report: &Report) -> String {
    let mut parts = vec![format!(
        "# {}: {}",
        verdict_word(report),
        escape(&report.workflow)
    )];
    if report.simulated {
        parts.push("**SIMULATED: no hardware was tested.**".to_owned());
    }
    parts.push(format!(
        "Run `{}`, begun {}, took {}.",
        report.run,
        report.started_at,
        elapsed(report.duration_s)
    ));
    parts.extend(
        coverage_line(report)
            .into_iter()
            .chain(report.message.clone())
            .map(|line| escape(&line)),
    );

    let optional = |text: &Option<String>| text.clone().unwrap_or_default();
    let problems = problem_steps(report).into_iter().map(|step| {
        [
            step.path.clone(),
            step.status.to_string(),
            step.message.clone(),
            optional(&step.fix),
        ]
    });
    parts.extend(table(
        "Problems",
        ["Step", "Status", "What happened", "Fix"],
        problems,
    ));
    let findings = report.findings.iter().map(|finding| {
        let serial = finding
            .details
            .get("serial")
            .and_then(|serial| serial.as_str())
            .unwrap_or_default();
        let part = [&finding.switch, &finding.node, &finding.device]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
        [
            finding.status.to_string(),
            part,
            serial.to_owned(),
            finding.summary.clone(),
            optional(&finding.fix),
        ]
    });
    parts.extend(table(
        "Findings",
        ["Status", "Part", "Serial", "What is wrong", "Fix"],
        findings,
    ));
    let attempts = retried(report);
    let attempts = attempts.iter().map(Retried::cells);
    parts.extend(table(
        "Attempts that were retried",
        Retried::TITLES,
        attempts,
    ));
    let checks = report
        .steps
        .iter()
        .flat_map(|step| step.checks.iter().map(move |check| (step, check)));
    let checks = checks.filter(|(_, check)| check.status != Status::Skipped);
    let checks = checks.map(|(step, check)| {
        [
            step.path.clone(),
            check.name.clone(),
            check.measured(),
            check.limit(),
            check.status.to_string(),
        ]
    });
    parts.extend(table(
        "Checks",
        ["Step", "Check", "Measured", "Limit", "Verdict"],
        checks,
    ));
    let moved = report
        .drift
        .iter()
        .flat_map(|drift| &drift.moved)
        .map(drift::cells);
    parts.extend(table("Against the baseline", drift::TITLES, moved));
    let left = report.leftovers.iter().map(|left| {
        [
            left.what.clone(),
            left.error.clone().unwrap_or_else(|| "kept".to_owned()),
        ]
    });
    parts.extend(table("Left behind", ["What", "Why"], left));
    parts.join("\n\n") + "\n"
}

fn table<const N: usize>(
    title: &str,
    titles: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let shown: Vec<String> = rows
        .by_ref()
        .take(SHOWN)
        .map(|row| format!("| {} |", row.map(|cell| escape(&cell)).join(" | ")))
        .collect();
    let more = match rows.count() {
        0 => String::new(),
        more => format!("\n\nAnd {more} more."),
    };
    (!shown.is_empty()).then(|| {
        format!(
            "## {title}\n\n| {} |\n|{}\n{}{more}",
            titles.join(" | "),
            "---|".repeat(N),
            shown.join("\n")
        )
    })
}

/// Keeps text from becoming markup, a link or HTML.
fn escape(text: &str) -> String {
    let one = |c: char| match c {
        '<' => "&lt;".to_owned(),
        '&' => "&amp;".to_owned(),
        '\n' | '\t' => " ".to_owned(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().map(one).collect()
}
