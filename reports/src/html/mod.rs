//! One page that needs no network and runs no script: the verdict first, then what stands behind it.

mod curve;
mod dag;
mod grid;
mod markup;

use flow_engine::text::some_of;
use flow_engine::{Finding, Plot, Report, Status, StepReport};

use self::markup::{Text, each, table};
use crate::attempts::{Retried, retried};
use crate::drift;
use crate::wording::elapsed;
use crate::wording::{coverage_line, problem_steps, verdict_word};

pub(crate) fn page(report: &Report) -> String {
    let sections = [
        ("Problems", each(problem_steps(report), problem)),
        ("Findings", each(&report.findings, finding)),
        ("Attempts that were retried", retries(report)),
        ("Steps", dag::svg(&report.steps)),
        ("Measurements", each(&report.steps, figures)),
        ("Checks", checks(report)),
        (
            "Against the baseline",
            table(
                drift::TITLES,
                report
                    .drift
                    .iter()
                    .flat_map(|drift| &drift.moved)
                    .map(|moved| drift::cells(moved).map(|cell| Text(&cell).to_string())),
            ),
        ),
        ("What it ran on", ran_on(report)),
    ];
    let sections = each(
        sections.iter().filter(|(_, body)| !body.is_empty()),
        |(title, body)| format!("<h2>{title}</h2>\n{body}\n"),
    );
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{} {}{}</title>\n<style>\n{}</style>\n{}\n{sections}</html>\n",
        verdict_word(report),
        Text(&report.workflow),
        if report.simulated { " (SIMULATED)" } else { "" },
        include_str!("page.css"),
        header(report),
    )
}

fn header(report: &Report) -> String {
    let status = if report.status == Status::Skipped {
        Status::Unsupported
    } else {
        report.status
    };
    let simulated = if report.simulated {
        "<p class=\"simulated\">SIMULATED: no hardware was tested.</p>"
    } else {
        ""
    };
    let leftovers = report.leftovers.iter().map(|left| match &left.error {
        Some(error) => format!("Not removed: {}: {error}", left.what),
        None => format!("Kept: {}", left.what),
    });
    let message = report
        .message
        .clone()
        .filter(|_| report.reason.as_deref() != Some("partial_coverage"));
    let lines = each(
        coverage_line(report)
            .into_iter()
            .chain(message)
            .chain(leftovers),
        |line| format!("<p>{}</p>", Text(&line)),
    );
    let untested = table(
        ["Node", "Reason"],
        report
            .coverage
            .untested
            .iter()
            .map(|node| [&node.node, &node.reason].map(|cell| Text(cell).to_string())),
    );
    let untested = if report.coverage.untested.len() > 10 {
        format!("<details><summary>Every node that was not tested</summary>{untested}</details>")
    } else {
        String::new()
    };
    let took = report.cluster_time_s.map_or_else(
        || format!("took {}", elapsed(report.duration_s)),
        |cluster| format!("would take {}", elapsed(cluster)),
    );
    format!(
        "<header class=\"{status}\"><h1><b>{}</b> {}</h1>{simulated}{lines}{untested}<p class=\"faint\">Run {}, begun {}, {took}</p></header>",
        verdict_word(report),
        Text(&report.workflow),
        Text(&report.run),
        Text(&report.started_at),
    )
}

fn badge(status: Status) -> String {
    format!("<span class=\"badge {status}\">{status}</span>")
}

fn fix(fix: Option<&String>) -> String {
    each(fix, |fix| format!("<p><b>Fix:</b> {}</p>", Text(fix)))
}

fn problem(step: &StepReport) -> String {
    format!(
        "<article class=\"{}\"><h3>{} {}</h3><p>{}</p>{}</article>\n",
        step.status,
        badge(step.status),
        Text(&step.path),
        Text(&step.message),
        fix(step.fix.as_ref())
    )
}

fn finding(finding: &Finding) -> String {
    let place: Vec<&str> = [&finding.switch, &finding.node, &finding.device]
        .into_iter()
        .flatten()
        .map(String::as_str)
        .collect();
    let details = finding.details.iter().filter(|(_, value)| !value.is_null());
    let details: Vec<String> = details
        .map(|(key, value)| {
            format!(
                "{key} {}",
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            )
        })
        .collect();
    let evidence = if finding.evidence.is_empty() {
        String::new()
    } else {
        format!("<pre>{}</pre>", Text(&finding.evidence.join("\n")))
    };
    format!(
        "<article class=\"{}\"><h3>{} {}</h3><p>{}</p>{}{evidence}<p class=\"faint\">{}</p></article>\n",
        finding.status,
        badge(finding.status),
        Text(&place.join(" ")),
        Text(&finding.summary),
        fix(finding.fix.as_ref()),
        Text(&details.join(" · ")),
    )
}

fn retries(report: &Report) -> String {
    let rows = retried(report).into_iter();
    let rows = rows.map(|one| one.cells().map(|cell| Text(&cell).to_string()));
    table(Retried::TITLES, rows)
}

fn checks(report: &Report) -> String {
    let rows = report
        .steps
        .iter()
        .flat_map(|step| step.checks.iter().map(move |check| (step, check)));
    let rows = rows
        .filter(|(_, check)| check.status != Status::Skipped)
        .map(|(step, check)| {
            let [step, name, measured, limit] =
                [&step.path, &check.name, &check.measured(), &check.limit()]
                    .map(|cell| Text(cell).to_string());
            [step, name, measured, limit, badge(check.status)]
        });
    table(["Step", "Check", "Measured", "Limit", "Verdict"], rows)
}

fn figures(step: &StepReport) -> String {
    each(&step.figures, |figure| {
        let picture = match &figure.plot {
            Plot::Curve { points } => curve::svg(figure, points),
            Plot::Grid { columns, rows } => grid::heat_map(figure, columns, rows),
        };
        format!(
            "<figure><figcaption><b>{}</b> <span class=\"faint\">{}</span></figcaption>{picture}</figure>\n",
            Text(&figure.title),
            Text(&step.path)
        )
    })
}

fn ran_on(report: &Report) -> String {
    let rows = report.ran_on.iter().flat_map(|(what, values)| {
        values.iter().map(move |(value, nodes)| {
            [what, value, &some_of(nodes, 4)].map(|cell| Text(cell).to_string())
        })
    });
    table(["What", "Value", "Nodes"], rows)
}
