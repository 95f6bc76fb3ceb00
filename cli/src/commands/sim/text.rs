//! A simulation's results for a person.

use std::path::PathBuf;

use flow_engine::text::{printable, some_of};
use flow_sim::{CollectiveReport, Config, Curve, FailureCost, Mode, Pattern, Point, Report};
use indexmap::IndexMap;

use crate::render::{HEADING, Table, paint};

const LINKS_SHOWN: usize = 5;
const FAILURES_SHOWN: usize = 15;

fn sizes(terminals: u32, switches: &[u32]) -> String {
    let switches: Vec<_> = switches.iter().map(u32::to_string).collect();
    format!("{terminals} terminals, {} switches", switches.join(" + "))
}

fn heading(report: &Report) -> String {
    let rails = if report.rails > 1 {
        format!(" on each of {} rails", report.rails)
    } else {
        String::new()
    };
    let mode = match report.mode {
        Mode::Packet => "",
        Mode::Fluid => ", fluid mode",
    };
    let line = format!(
        "SIMULATED {} traffic: {}{rails}, {} routing{mode}",
        report.traffic.name(),
        sizes(report.terminals, &report.switches),
        report.routing
    );
    paint(HEADING, &line)
}

fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or_else(|| "-".to_owned(), |value| format!("{value:.decimals$}"))
}

fn duration(ns: f64) -> String {
    let (scale, unit) = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")]
        .into_iter()
        .find(|&(scale, _)| ns >= scale)
        .unwrap_or((1.0, "ns"));
    format!("{:.2} {unit}", ns / scale)
}

pub(super) fn exported(config: &Config, files: &[&PathBuf]) -> String {
    let files = some_of(files.iter().map(|file| file.display()), files.len());
    format!(
        "wrote {}: {}\n",
        printable(&files),
        sizes(config.terminals(), &config.switches())
    )
}

pub(super) fn report(report: &Report) -> String {
    let mut facts = Table::default();
    if let Some(collective) = &report.collective {
        add_collective(&mut facts, collective);
    }
    facts.row(["simulated time", &duration(report.end_ns)]);
    facts.row([
        "messages",
        &format!(
            "{} arrived of {} offered",
            report.messages, report.offered_messages
        ),
    ]);
    if report.mode == Mode::Packet {
        facts.row(["packets", &report.packets.to_string()]);
    }
    facts.row(["mean hops", &figure(report.mean_hops, 3)]);
    facts.row([
        "load",
        &format!(
            "{:.3} delivered of {:.3} offered, {:.1} GB/s in all",
            report.delivered_load, report.offered_load, report.throughput
        ),
    ]);
    let parts = [
        (!report.jobs.is_empty()).then(|| jobs(&report.jobs)),
        (report.chunks > 0 || report.collective.is_none() && report.mode == Mode::Packet)
            .then(|| latencies(report)),
        (!report.busiest_links.is_empty()).then(|| links(report)),
        (!report.failures.is_empty()).then(|| failures(&report.failures)),
        (!report.leaves_out.is_empty()).then(|| {
            let lines = report.leaves_out.iter().map(|what| format!("- {what}\n"));
            format!(
                "fluid mode leaves out:\n{}",
                lines.collect::<Vec<_>>().concat()
            )
        }),
    ];
    let parts = parts.into_iter().flatten();
    let parts: Vec<_> = [facts.to_string()].into_iter().chain(parts).collect();
    format!("{}\n\n{}", heading(report), parts.join("\n"))
}

fn jobs(jobs: &[CollectiveReport]) -> String {
    let mut table = Table::headed(["job", "ranks", "time", "GB/s", "GB/s alone"]);
    for job in jobs {
        table.row([
            job.traffic.name(),
            &job.ranks.to_string(),
            &duration(job.time_ns),
            &figure(Some(job.busbw), 2),
            &figure(job.busbw_alone, 2),
        ]);
    }
    table.to_string()
}

/// Parts of one kind that cost the same share a row.
fn failures(failures: &[FailureCost]) -> String {
    let mut rows: IndexMap<_, Vec<&FailureCost>> = IndexMap::new();
    for failure in failures {
        let loss = if failure.disconnects {
            "cuts nodes off".to_owned()
        } else {
            format!("{:.1}%", failure.loss * 100.0)
        };
        rows.entry((failure.kind, loss)).or_default().push(failure);
    }
    let mut table = Table::headed([
        "if this fails",
        "loss",
        "GB/s left",
        "others with this loss",
    ]);
    for ((kind, loss), alike) in rows.iter().take(FAILURES_SHOWN) {
        let FailureCost { part, to, .. } = alike[0];
        let far = to.as_ref().map_or(String::new(), |to| format!(" to {to}"));
        let others = Some(alike.len() - 1).filter(|&others| others > 0);
        table.row([
            &*printable(&format!("{kind} {part}{far}")),
            loss,
            &figure(Some(alike[0].bandwidth), 2),
            &others.map_or("-".to_owned(), |others| others.to_string()),
        ]);
    }
    let rest = match rows.values().skip(FAILURES_SHOWN).map(Vec::len).sum() {
        0_usize => String::new(),
        rest => format!("{rest} parts cost less; --format json lists all\n"),
    };
    format!("{table}{rest}a ranking leaves queues out, so check a part that matters with --fail\n")
}

fn latencies(report: &Report) -> String {
    let mut latency = Table::headed(["latency (ns)", "mean", "p99", "max"]);
    for (name, figures) in [
        (
            "chunk, in the fabric",
            [
                report.mean_latency_ns,
                report.p99_latency_ns,
                report.max_latency_ns,
            ],
        ),
        (
            "message, with NIC queueing",
            [
                report.mean_message_latency_ns,
                report.p99_message_latency_ns,
                report.max_message_latency_ns,
            ],
        ),
    ] {
        let [mean, p99, max] = figures.map(|value| figure(value, 1));
        latency.row([name, &mean, &p99, &max]);
    }
    latency.to_string()
}

fn links(report: &Report) -> String {
    let mut links = Table::headed(["busiest links", "busy"]);
    for link in report.busiest_links.iter().take(LINKS_SHOWN) {
        let rail = if report.rails > 1 {
            format!(" on rail {}", link.rail)
        } else {
            String::new()
        };
        links.row([
            &*printable(&format!("{}:{} -> {}{rail}", link.from, link.port, link.to)),
            &format!("{:.1}%", link.utilization * 100.0),
        ]);
    }
    links.to_string()
}

fn add_collective(facts: &mut Table, collective: &CollectiveReport) {
    let CollectiveReport {
        ranks,
        size,
        time_ns,
        algbw,
        busbw,
        steps,
        simulated_steps,
        traffic,
        algorithm,
        ..
    } = *collective;
    let choice = if traffic == Pattern::Allreduce {
        format!(", by the {algorithm} algorithm")
    } else {
        String::new()
    };
    let sample = if simulated_steps < steps {
        format!(", extended from {simulated_steps} of {steps} steps")
    } else {
        String::new()
    };
    facts.row([
        "collective",
        &format!(
            "{size} bytes over {ranks} ranks in {}{sample}{choice}",
            duration(time_ns)
        ),
    ]);
    facts.row([
        "bus bandwidth",
        &format!("{busbw:.2} GB/s (algorithm bandwidth {algbw:.2})"),
    ]);
}

pub(super) fn curve(curve: &Curve) -> String {
    let mut table = Table::headed([
        "load",
        "delivered",
        "mean ns",
        "p99 ns",
        "message mean ns",
        "message p99 ns",
    ]);
    for Point { load, report } in &curve.points {
        let latencies = [
            report.mean_latency_ns,
            report.p99_latency_ns,
            report.mean_message_latency_ns,
            report.p99_message_latency_ns,
        ];
        let cells = [load.to_string(), format!("{:.3}", report.delivered_load)]
            .into_iter()
            .chain(latencies.map(|value| figure(value, 1)));
        table.row(cells.collect::<Vec<_>>().iter().map(String::as_str));
    }
    format!(
        "{}\n\n{table}",
        curve
            .points
            .first()
            .map(|point| heading(&point.report))
            .unwrap_or_default()
    )
}
