//! The HTML report: one page that needs no network and runs no script. The verdict comes first.

mod curve;
mod dag;
mod heat_map;
mod markup;
mod measurements;

use flow_engine::text::some_of;
use flow_engine::{Drift, Finding, Plot, Report, Status, StepReport};

use self::markup::{Text, badge, each, table};
use crate::attempts::{Retried, retried};
use crate::drift;
use crate::wording::elapsed;
use crate::wording::{coverage_line, problem_steps, roster_counts, roster_lists, verdict_word};

pub(crate) fn page(report: &Report) -> String {
    let sections = [
        ("Nodes", roster(report)),
        ("Problems", each(problem_steps(report), problem)),
        ("Findings", each(&report.findings, finding)),
        ("Attempts that were retried", retries(report)),
        ("Steps", dag::svg(&report.steps)),
        (
            "Measurements",
            measurements::section(report) + &each(&report.steps, curves),
        ),
        ("Checks", checks(report)),
        (
            "Against the baseline",
            each(&report.drift, against_baseline),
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
    let nodes = (!finding.nodes.is_empty()).then(|| finding.nodes.join(", "));
    let typed = [
        ("check", &finding.check),
        ("reason", &finding.reason),
        ("nodes", &nodes),
    ];
    let typed = typed
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key} {}", value.as_ref()?)));
    let details = finding.details.iter().filter(|(_, value)| !value.is_null());
    let details: Vec<String> = typed
        .chain(details.map(|(key, value)| {
            format!(
                "{key} {}",
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            )
        }))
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

fn roster(report: &Report) -> String {
    let Some(counts) = roster_counts(report) else {
        return String::new();
    };
    let lists = roster_lists(report)
        .into_iter()
        .filter(|(_, nodes)| !nodes.is_empty());
    let lists = each(lists, |(standing, nodes)| {
        let is_folded = standing == "good" && nodes.len() > 16;
        format!(
            "<details class=\"{standing}\"{}><summary><span class=\"badge\">{standing}</span></summary><p>{}</p></details>\n",
            if is_folded { "" } else { " open" },
            Text(&nodes.join(", "))
        )
    });
    format!("<p>{counts}</p>\n{lists}")
}

fn against_baseline(found: &Drift) -> String {
    let (titles, rows) = drift::table(found);
    let escaped = |row: &Vec<String>| {
        row.iter()
            .map(|cell| Text(cell).to_string())
            .collect::<Vec<_>>()
    };
    let notes = each(drift::notes(found), |note| {
        format!("<p>{}</p>", Text(&note))
    });
    table(titles, rows.iter().map(escaped)) + &notes
}

fn curves(step: &StepReport) -> String {
    each(&step.figures, |figure| {
        let Plot::Curve { points } = &figure.plot else {
            return String::new();
        };
        let picture = curve::svg(figure, points);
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
