//! Slurm's `topology.conf`, and what `scontrol show topology` prints.

use flow_engine::{Diagnostic, Source};
use flow_slurm_client::hostlist;
use indexmap::{IndexMap, IndexSet};

use crate::{Cabling, Format, Leaves, Trunk};

pub(crate) fn recognises(text: &str) -> bool {
    text.lines().any(|line| field(line, "SwitchName").is_some())
}

/// The value of `name=` on a line. Slurm's keys have no case.
fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let words = line.split('#').next()?.split_whitespace();
    words
        .filter_map(|word| word.split_once('='))
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim_matches('"'))
        .filter(|value| !["", "(null)"].contains(value))
}

/// Each line with its number. One that ends in a backslash is joined to the next.
fn statements(text: &str) -> Vec<(usize, String)> {
    let mut statements: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim_end();
        let part = line.trim_end_matches('\\');
        match statements.last_mut() {
            Some((_, statement)) if continues => statement.push_str(part),
            _ => statements.push((number, part.to_owned())),
        }
        continues = part.len() < line.len();
    }
    statements
}

pub(crate) fn read(source: &Source) -> Result<Cabling, Diagnostic> {
    let mut members = Leaves::new();
    let mut children: IndexMap<(String, String), usize> = IndexMap::new();
    let mut cut_off = None;
    for (number, line) in statements(source.text()) {
        let Some(name) = field(&line, "SwitchName") else {
            if !line.contains('=') && !line.trim().is_empty() {
                cut_off.get_or_insert((number, "this line is incomplete".to_owned()));
            }
            continue;
        };
        let expand = |list| {
            hostlist::expand(list)
                .map(IndexSet::<String>::from_iter)
                .map_err(|error| Diagnostic::new(format!("{}:{number}: {error}", source.name())))
        };
        let own = members.entry(name.to_owned()).or_default();
        // `scontrol` also lists every node below an upper switch.
        match (field(&line, "Switches"), field(&line, "Nodes")) {
            (Some(below), _) => {
                let pairs = expand(below)?.into_iter();
                children.extend(pairs.map(|child| ((child, name.to_owned()), number)));
            }
            (None, Some(nodes)) => own.extend(expand(nodes)?),
            (None, None) => {
                cut_off.get_or_insert((number, format!("`{name}` has neither nodes nor switches")));
            }
        }
    }
    let mut cabling = Cabling::of_leaves(&members);
    for ((child, parent), number) in children {
        if members.contains_key(&child) {
            cabling.trunks.push(Trunk {
                from: child,
                from_port: None,
                to: parent,
                to_port: None,
                link: None,
            });
        } else {
            let why = format!("`{parent}` is above `{child}`, which no line describes");
            cut_off.get_or_insert((number, why));
        }
    }
    Ok(Cabling {
        format: Format::TopologyConf,
        cut_off,
        ..cabling
    })
}
