//! Judges output that somebody saved or pasted, which may come from several tools or nodes.

use flow_engine::{Component, Finding, Status};

use crate::Reading;
use crate::paste::{by_label, unquote};
use crate::text::{plain, split_documents};

/// Reads a text as the output of each tool that it fits, starting with the likeliest.
pub type Readers<'r> = dyn for<'t> Fn(&'t str) -> Box<dyn Iterator<Item = Reading> + 't> + 'r;

/// Judges `text`, or returns `None` if no reader recognises it. The text may be quoted, or have a
/// node's name before each line, as pdsh prints it.
pub fn read(text: &str, readers: &Readers<'_>) -> Option<Reading> {
    let text = plain(text);
    let text = unquote(&text);
    let of_nodes = by_label(&text).into_iter().filter_map(|lines| {
        let mut reading = read_one_node(&lines.text, readers)?;
        for finding in &mut reading.findings {
            finding.node = lines.label.map(str::to_owned);
        }
        Some(reading)
    });
    let joined = of_nodes.reduce(|mut all, next| {
        all.status = all.status.max(next.status);
        all.findings.extend(next.findings);
        all
    });
    joined.or_else(|| read_one_node(&text, readers))
}

/// Whether `matches` holds for the whole of `text` or for the lines of one node, once quotes and
/// labels are removed.
pub fn any_node(text: &str, matches: impl Fn(&str) -> bool) -> bool {
    let text = plain(text);
    let text = unquote(&text);
    matches(&text) || by_label(&text).iter().any(|lines| matches(&lines.text))
}

/// The facts come from the likeliest tool. The findings come from every tool whose output is in
/// the text, so that a healthy listing cannot hide a faulty one.
fn read_one_node(text: &str, readers: &Readers<'_>) -> Option<Reading> {
    let Reading {
        tool,
        facts,
        mut findings,
        ..
    } = readers(text).next()?;
    let (documents, loose_text) = split_documents(text);
    // Loose text may fit a reader by chance, and that reader then reports it as broken. So its
    // errors are ignored. A JSON or XML document never fits by chance.
    let pieces = documents.into_iter().map(|one| (one, Status::Error));
    for (piece, least_trusted) in pieces.chain([(&*loose_text, Status::Fail)]) {
        for reading in readers(piece) {
            for finding in reading.findings {
                // A warning is real if it names a device, or quotes a line of the kernel log.
                let is_sure = reading.tool == "dmesg" || finding.component != Component::Node;
                if (finding.status >= least_trusted || finding.status == Status::Warn && is_sure)
                    && !findings.iter().any(|known| repeats(&finding, known))
                {
                    findings.push(finding);
                }
            }
        }
    }
    Some(Reading::new(tool, facts, findings))
}

/// Whether `finding` adds nothing to `known`. It may have fewer details, because it was read from
/// only a piece of the file.
fn repeats(finding: &Finding, known: &Finding) -> bool {
    let is_known = |(key, value)| known.details.get(key) == Some(value);
    (&finding.device, &finding.summary) == (&known.device, &known.summary)
        && (&finding.check, &finding.reason) == (&known.check, &known.reason)
        && finding.details.iter().all(is_known)
}
