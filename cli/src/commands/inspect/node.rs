//! The tools that look at a node's GPUs, NICs and links.

use std::fmt::Write;
use std::num::NonZeroUsize;

use flow_checks::Reading;
use flow_checks::paste::{by_label, unquote};
use flow_checks::text::{plain, split_documents};
use flow_engine::text::{count, printable, shorten};
use flow_engine::{Component, Finding, Status};
use serde_json::Value;

use super::Judgement;
use crate::render::report::describe_finding;
use crate::render::{Table, indent, paint, style_of};

/// The tool that printed `text`, and the verdict on it.
pub(super) fn judge(text: &str, rails: Option<NonZeroUsize>) -> Option<(&'static str, Judgement)> {
    let Reading {
        tool,
        status,
        facts,
        findings,
    } = read_pasted(text, rails.map(NonZeroUsize::get))?;
    let summary = if status == Status::Pass {
        "nothing in it is wrong".to_owned()
    } else {
        count(findings.len(), "finding")
    };
    let text = table(&facts) + &findings.iter().map(describe).collect::<String>();
    Some((
        tool,
        Judgement {
            status,
            summary,
            facts,
            findings,
            text,
        },
    ))
}

/// Whether `text` lists RDMA devices, which `--rails` can be held against.
pub(super) fn lists_rails(text: &str) -> bool {
    let lists = |text: &str| {
        flow_rdma::inspect(text, None)
            .any(|reading| reading.tool == "ibv_devices" || !reading.facts["port_list"].is_null())
    };
    let text = plain(text);
    let text = unquote(&text);
    lists(&text) || by_label(&text).iter().any(|share| lists(&share.text))
}

/// Reads text that may be quoted, or have a node's name before each line, as pdsh prints it.
fn read_pasted(text: &str, rails: Option<usize>) -> Option<Reading> {
    let text = plain(text);
    let text = unquote(&text);
    let of_nodes = by_label(&text).into_iter().filter_map(|share| {
        let mut reading = read(&share.text, rails)?;
        for finding in &mut reading.findings {
            finding.node = share.label.map(str::to_owned);
        }
        Some(reading)
    });
    let joined = of_nodes.reduce(|mut all, next| {
        all.status = all.status.max(next.status);
        all.findings.extend(next.findings);
        all
    });
    joined.or_else(|| read(&text, rails))
}

/// A file may hold the output of several tools or nodes. The facts are those of one, and a fault
/// in any of them counts.
fn read(text: &str, rails: Option<usize>) -> Option<Reading> {
    let readings = |text| flow_gpu::inspect(text).chain(flow_rdma::inspect(text, rails));
    let (documents, rest) = split_documents(text);
    let Reading {
        tool,
        facts,
        mut findings,
        ..
    } = readings(text).next()?;
    // Loose text may fit a reader by chance, and then seems broken to it. A document does not.
    let pieces = documents.into_iter().map(|one| (one, Status::Error));
    for (piece, least) in pieces.chain([(&*rest, Status::Fail)]) {
        for reading in readings(piece) {
            for finding in reading.findings {
                // A chance fit names no device, and each of the kernel's warnings rests on a line.
                let is_sure = reading.tool == "dmesg" || finding.component != Component::Node;
                if (finding.status >= least || finding.status == Status::Warn && is_sure)
                    && !findings.iter().any(|known| repeats(&finding, known))
                {
                    findings.push(finding);
                }
            }
        }
    }
    Some(Reading::new(tool, facts, findings))
}

/// A piece by itself may tell less of a part than the whole file does.
fn repeats(finding: &Finding, known: &Finding) -> bool {
    let is_known = |(key, value)| known.details.get(key) == Some(value);
    (&finding.device, &finding.summary) == (&known.device, &known.summary)
        && (&finding.check, &finding.reason) == (&known.check, &known.reason)
        && finding.details.iter().all(is_known)
}

/// The facts that were measured. The lists with an entry for each device are left to the JSON.
fn table(facts: &Value) -> String {
    let mut table = Table::default();
    for (name, value) in facts
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !name.ends_with("_list"))
    {
        let value = words(value);
        if !value.is_empty() {
            table.row([name.as_str(), &printable(&shorten(&value, 160))]);
        }
    }
    table.to_string()
}

fn words(value: &Value) -> String {
    let joined = |parts: Vec<String>, by| {
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(by)
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(words).collect(), ", "),
        Value::Object(map) => joined(
            map.iter()
                .map(|(key, value)| format!("{key}: {}", words(value)))
                .collect(),
            "; ",
        ),
        other => other.to_string(),
    }
}

fn describe(finding: &Finding) -> String {
    let mut text = format!(
        "{}  {}\n",
        paint(style_of(finding.status), finding.status.name()),
        printable(&describe_finding(finding))
    );
    let identity = ["bus_id", "uuid", "serial", "place"].map(|key| {
        finding
            .details
            .get(key)
            .map(|value| format!("{key} {}", words(value)))
    });
    let identity = identity
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ");
    for line in [&identity]
        .into_iter()
        .chain(&finding.evidence)
        .filter(|line| !line.is_empty())
    {
        let _ = write!(text, "{}", indent(&printable(line), "      "));
    }
    text
}
