//! Finds the settings in a config's sections, and reads their values strictly.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Entry, Value};
use crate::error::{Error, Span};

/// The keys of the group of simulated objects.
const COUNTS: &[&str] = &[
    "repetitions",
    "nw-lp",
    "server",
    "modelnet_fattree",
    "fattree_switch",
];

const PARAMS: &[&str] = &[
    "modelnet_order",
    "ft_type",
    "num_levels",
    "switch_count",
    "switch_radix",
    "tapering",
    "num_rails",
    "packet_size",
    "chunk_size",
    "link_bandwidth",
    "cn_bandwidth",
    "router_delay",
    "vc_size",
    "cn_vc_size",
    "routing",
    "rail_select",
    "rail_select_limit",
    "num_injection_queues",
    "nic_seq_delay",
    "modelnet_scheduler",
    "prio-sched-sub-sched",
    "prio-sched-num-prios",
    "routing_folder",
    "dot_file",
    "dump_topo",
    "end_time",
    "terminal_radix",
    "rail_routing",
    "terminals",
    "failed",
    "slowed",
    "link_delay",
    "qps",
    "efficiency",
    "nvlink_nodes",
];

/// CODES keys that change nothing that is measured here.
const WITHOUT_EFFECT: &[&str] = &[
    "message_size",
    "pe_mem_factor",
    "soft_delay",
    "nic_delay",
    "rdma_delay",
    "eager_limit",
    "copy_per_byte",
    "intra_bandwidth",
    "node_copy_queues",
    "node_eager_limit",
];

fn known() -> impl Iterator<Item = &'static str> {
    COUNTS.iter().chain(PARAMS).chain(WITHOUT_EFFECT).copied()
}

/// A config's settings by name, wherever in the file they stood.
#[derive(Default)]
pub(super) struct Keys {
    entries: BTreeMap<String, Entry>,
    /// The file is in the form of the CODES wiki.
    pub(super) older_form: bool,
    pub(super) notes: Vec<Error>,
}

impl Keys {
    /// The keys of one block, whatever their names.
    pub(super) fn of(block: &[Entry]) -> Self {
        let entries = block.iter().map(|entry| (entry.key.clone(), entry.clone()));
        Self {
            entries: entries.collect(),
            ..Self::default()
        }
    }

    /// CODES lets a file hold any key, so inside its sections an unknown one is only remarked on.
    pub(super) fn gather(entries: &[Entry]) -> Result<Self, Error> {
        let mut keys = Self::default();
        let group = keys.find_group(entries)?;
        let annotation = group
            .iter()
            .find_map(|entry| entry.key.strip_prefix("modelnet_fattree@"));
        for entry in group {
            let name = entry.key.split('@').next().unwrap_or_default();
            keys.older_form |= name == "server";
            keys.add(name, entry);
        }
        for entry in entries {
            match &entry.value {
                Value::Section(params) if entry.key.eq_ignore_ascii_case("params") => {
                    keys.add_params(params, annotation);
                }
                Value::Section(inner)
                    if entry.key.eq_ignore_ascii_case("lpgroups") || is_group(inner) => {}
                Value::Section(_) => {
                    let note = Error::new(format!("the section `{}` is ignored", entry.key));
                    keys.notes.push(
                        note.at(entry.span.clone())
                            .suggest(&entry.key, ["params", "lpgroups"]),
                    );
                }
                _ => {
                    require_known(entry)?;
                    keys.add(&entry.key, entry);
                }
            }
        }
        Ok(keys)
    }

    /// The one group that holds the fat tree, under any name.
    fn find_group<'a>(&mut self, entries: &'a [Entry]) -> Result<&'a [Entry], Error> {
        let mut groups = Vec::new();
        for (entry, inner) in sections(entries) {
            if entry.key.eq_ignore_ascii_case("lpgroups") {
                groups.extend(sections(inner).filter(|(_, group)| is_group(group)));
            } else if is_group(inner) && !entry.key.eq_ignore_ascii_case("params") {
                self.older_form = true;
                groups.push((entry, inner));
            }
        }
        match groups[..] {
            [] => Ok(&[]),
            [(_, group)] => Ok(group),
            [_, (second, _), ..] => {
                Err(Error::new("only one group may hold terminals and switches")
                    .at(second.span.clone()))
            }
        }
    }

    /// Keys that carry the terminals' annotation come before plain ones.
    fn add_params(&mut self, params: &[Entry], annotation: Option<&str>) {
        let mut annotated = Vec::new();
        for entry in params {
            match entry.key.split_once('@') {
                None => self.add(&entry.key, entry),
                Some((name, its)) if Some(its) == annotation => annotated.push((name, entry)),
                Some(_) => {}
            }
        }
        for (name, entry) in annotated.into_iter().rev() {
            self.entries.remove(name);
            self.add(name, entry);
        }
    }

    fn add(&mut self, name: &str, entry: &Entry) {
        if !known().any(|known| known == name) {
            let note = Error::new(format!("`{name}` is not a setting, and is ignored"));
            self.notes
                .push(note.at(entry.span.clone()).suggest(name, known()));
        } else if self.has(name) {
            let note = Error::new(format!("`{name}` is repeated, and the first one counts"));
            self.notes.push(note.at(entry.span.clone()));
        } else {
            self.entries.insert(name.to_owned(), entry.clone());
        }
    }

    /// Puts a setting in place of the file's. The file's counts describe the file's shape, so a
    /// new shape drops them.
    pub(super) fn replace(&mut self, entry: &Entry) -> Result<(), Error> {
        require_known(entry)?;
        let stale: &[&str] = match entry.key.as_str() {
            "terminals" => &["repetitions", "switch_count"],
            "switch_count" => &["repetitions", "terminals"],
            "num_levels" => &["fattree_switch"],
            "num_rails" | "ft_type" => {
                &["fattree_switch", "modelnet_fattree", "num_injection_queues"]
            }
            "switch_radix" | "tapering" => &["modelnet_fattree", "nw-lp", "server"],
            _ => &[],
        };
        self.entries
            .retain(|name, old| old.span.is_none() || !stale.contains(&name.as_str()));
        let mut entry = entry.clone();
        if ["failed", "slowed"].contains(&entry.key.as_str()) {
            entry.value = Value::List([self.list(&entry.key)?, items(&entry)?].concat());
        }
        let changes_nics = ["num_rails", "ft_type"].contains(&entry.key.as_str());
        self.entries.insert(entry.key.clone(), entry);
        // With a NIC for each rail, the file's servers would leave the new NICs idle.
        if changes_nics && self.text("ft_type")? == Some("2") {
            self.entries.retain(|name, old| {
                old.span.is_none() || !["nw-lp", "server"].contains(&name.as_str())
            });
        }
        Ok(())
    }

    /// Gives a key that is not set a value.
    pub(super) fn fill_in(&mut self, key: &str, value: &str) {
        let entry = self.entries.entry(key.to_owned());
        entry.or_insert_with(|| Entry::text(key, value));
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub(super) fn span(&self, key: &str) -> Option<Span> {
        self.entries.get(key)?.span.clone()
    }

    pub(super) fn error(&self, key: &str, message: impl Into<String>) -> Error {
        Error::new(message).at(self.span(key))
    }

    pub(super) fn note(&mut self, key: &str, message: impl Into<String>) {
        self.notes.push(self.error(key, message));
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<&str>, Error> {
        match self.entries.get(key).map(|entry| &entry.value) {
            None => Ok(None),
            Some(Value::Text(text)) => Ok(Some(text.trim())),
            Some(_) => Err(self.error(key, format!("`{key}` takes one value"))),
        }
    }

    pub(super) fn list(&self, key: &str) -> Result<Vec<String>, Error> {
        self.entries.get(key).map_or(Ok(Vec::new()), items)
    }

    pub(super) fn number(
        &self,
        key: &str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f64>, Error> {
        self.text(key)?
            .map(|text| self.within(key, text, "a number", &range))
            .transpose()
    }

    pub(super) fn count(
        &self,
        key: &str,
        range: RangeInclusive<u32>,
    ) -> Result<Option<u32>, Error> {
        self.text(key)?
            .map(|text| self.within(key, text, "a whole number", &range))
            .transpose()
    }

    /// CODES takes a number for each level here, and uses the first.
    pub(super) fn first_count(
        &self,
        key: &str,
        range: RangeInclusive<u32>,
    ) -> Result<Option<u32>, Error> {
        let first = self.list(key)?.into_iter().next();
        first
            .map(|text| self.within(key, &text, "a whole number", &range))
            .transpose()
    }

    fn within<T>(
        &self,
        key: &str,
        text: &str,
        kind: &str,
        range: &RangeInclusive<T>,
    ) -> Result<T, Error>
    where
        T: FromStr + PartialOrd + Display,
    {
        text.parse()
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                let (least, most) = (range.start(), range.end());
                self.error(
                    key,
                    format!("`{key}` must be {kind} from {least} to {most}, not `{text}`"),
                )
            })
    }

    pub(super) fn choice<T: Copy>(
        &self,
        key: &str,
        options: &[(&str, T)],
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(key)? else {
            return Ok(None);
        };
        if let Some(&(_, chosen)) = options.iter().find(|(name, _)| *name == text) {
            return Ok(Some(chosen));
        }
        let names: Vec<_> = options.iter().map(|&(name, _)| name).collect();
        let message = format!("`{key}` must be one of {}, not `{text}`", names.join(", "));
        Err(self.error(key, message).suggest(text, names))
    }
}

fn items(entry: &Entry) -> Result<Vec<String>, Error> {
    match &entry.value {
        Value::Text(text) => Ok(text.split(',').map(|item| item.trim().to_owned()).collect()),
        Value::List(items) => Ok(items.clone()),
        Value::Section(_) => {
            Err(Error::new(format!("`{}` takes a list", entry.key)).at(entry.span.clone()))
        }
    }
}

fn require_known(entry: &Entry) -> Result<(), Error> {
    if known().any(|known| known == entry.key) {
        return Ok(());
    }
    let error = Error::new(format!("`{}` is not a setting of the fabric", entry.key));
    Err(error.at(entry.span.clone()).suggest(&entry.key, known()))
}

fn sections(entries: &[Entry]) -> impl Iterator<Item = (&Entry, &[Entry])> {
    entries.iter().filter_map(|entry| match &entry.value {
        Value::Section(inner) => Some((entry, inner.as_slice())),
        _ => None,
    })
}

pub(super) fn find<'a>(entries: &'a [Entry], name: &str) -> Option<&'a Entry> {
    entries.iter().find(|entry| entry.key == name)
}

pub(super) fn section<'a>(entries: &'a [Entry], name: &str) -> Option<&'a [Entry]> {
    sections(entries)
        .find(|(entry, _)| entry.key == name)
        .map(|(_, inner)| inner)
}

fn is_group(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| {
        COUNTS
            .iter()
            .any(|&count| entry.key.split('@').next() == Some(count))
    })
}
