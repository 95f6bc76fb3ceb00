//! A summary in Markdown, for a pull request, a chat or a ticket.

use flow_engine::text::{printable, some_of};
use flow_engine::{Drift, Finding, Report, Status};

use crate::attempts::{Retried, retried};
use crate::drift;
use crate::wording::elapsed;
use crate::wording::{coverage_line, problem_steps, roster_counts, roster_lists, verdict_word};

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
    parts.extend(roster(report));

    let problems = problem_steps(report).into_iter().map(|step| {
        [
            step.path.clone(),
            step.status.to_string(),
            step.message.clone(),
            step.fix.clone().unwrap_or_default(),
        ]
    });
    parts.extend(table(
        "Problems",
        ["Step", "Status", "What happened", "Fix"],
        problems,
    ));
    parts.extend(table(
        "Findings",
        ["Status", "Part", "Serial", "What is wrong", "Fix"],
        report.findings.iter().map(finding_cells),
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
    parts.extend(report.drift.iter().flat_map(against_baseline));
    let left = report.leftovers.iter().map(|left| {
        [
            left.what.clone(),
            left.error.clone().unwrap_or_else(|| "kept".to_owned()),
        ]
    });
    parts.extend(table("Left behind", ["What", "Why"], left));
    parts.join("\n\n") + "\n"
}

fn finding_cells(finding: &Finding) -> [String; 5] {
    let serial = finding
        .details
        .get("serial")
        .and_then(|serial| serial.as_str());
    let place = [&finding.switch, &finding.node, &finding.device];
    [
        finding.status.to_string(),
        place
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join(" "),
        serial.unwrap_or_default().to_owned(),
        finding.summary.clone(),
        finding.fix.clone().unwrap_or_default(),
    ]
}

fn roster(report: &Report) -> Option<String> {
    let counts = roster_counts(report)?;
    let lists = roster_lists(report)
        .into_iter()
        .filter(|(_, nodes)| !nodes.is_empty());
    let lines: Vec<String> = lists
        .map(|(standing, nodes)| {
            let named = if standing == "good" { 16 } else { SHOWN };
            format!("- **{standing}:** {}", escape(&some_of(nodes, named)))
        })
        .collect();
    Some(format!("## Nodes\n\n{counts}\n\n{}", lines.join("\n")))
}

fn against_baseline(found: &Drift) -> Vec<String> {
    const TITLE: &str = "Against the baseline";
    let (titles, rows) = drift::table(found);
    let start = table(TITLE, titles, rows.into_iter()).unwrap_or_else(|| format!("## {TITLE}"));
    let notes = drift::notes(found).into_iter().map(|note| escape(&note));
    [start].into_iter().chain(notes).collect()
}

/// A section that holds a table. Without rows there is no section.
fn table<'a>(
    title: &str,
    titles: impl AsRef<[&'a str]>,
    mut rows: impl Iterator<Item = impl AsRef<[String]>>,
) -> Option<String> {
    let titles = titles.as_ref();
    let line = |row: &[String]| {
        row.iter()
            .map(|cell| escape(cell))
            .collect::<Vec<_>>()
            .join(" | ")
    };
    let shown: Vec<String> = (rows.by_ref().take(SHOWN))
        .map(|row| format!("| {} |", line(row.as_ref())))
        .collect();
    let more = match rows.count() {
        0 => String::new(),
        more => format!("\n\nAnd {more} more."),
    };
    (!shown.is_empty()).then(|| {
        format!(
            "## {title}\n\n| {} |\n|{}\n{}{more}",
            titles.join(" | "),
            "---|".repeat(titles.len()),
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
