//! CODES's own YAML, turned into the sections of the `.conf` file that it stands for.
//!
//! `format: groups` spells those sections out. `format: parametric` gives the shape alone, and its
//! values may have units.

use super::keys::{find, section};
use super::{Entry, Value};
use crate::error::Error;

const TIME: &[(&str, f64)] = &[("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];

const SIZE: &[(&str, f64)] = &[
    ("B", 1.0),
    ("KB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("KiB", 1024.0),
    ("MiB", 1_048_576.0),
    ("GiB", 1_073_741_824.0),
];

const BITS: &[(&str, f64)] = &[("b", 0.125), ("Kb", 125.0), ("Mb", 125e3), ("Gb", 125e6)];

/// The settings of a file in this form.
pub(super) struct Lowered {
    /// What a `.conf` file would hold.
    pub(super) entries: Vec<Entry>,
    /// The keys of its one synthetic workload.
    pub(super) workload: Vec<Entry>,
    /// The job that runs the workload, if it is not given on a component.
    pub(super) job: Vec<Entry>,
}

fn mistake(entry: &Entry, message: impl Into<String>) -> Error {
    Error::new(message).at(entry.span.clone())
}

fn text(entry: &Entry) -> &str {
    match &entry.value {
        Value::Text(text) => text.trim(),
        _ => "",
    }
}

fn inner(entry: &Entry) -> &[Entry] {
    match &entry.value {
        Value::Section(inner) => inner,
        _ => &[],
    }
}

fn renamed(entry: &Entry, key: impl Into<String>, value: Value) -> Entry {
    Entry {
        key: key.into(),
        value,
        span: entry.span.clone(),
    }
}

/// Gives `None` for a config in any other form.
pub(super) fn lower(file: &[Entry]) -> Result<Option<Lowered>, Error> {
    let Some(topology) = find(file, "topology") else {
        return match find(file, "schema_version") {
            Some(version) => Err(mistake(version, "this CODES config has no `topology`")),
            None => Ok(None),
        };
    };
    if let Some(version) = find(file, "schema_version").filter(|version| text(version) != "1") {
        return Err(mistake(version, "only `schema_version` 1 is known"));
    }
    let (mut entries, mut params, mut workload) = (Vec::new(), Vec::new(), Vec::new());
    let blocks = inner(topology);
    if let Some(groups) = find(blocks, "groups") {
        let groups_inside = inner(groups).iter().map(group).collect();
        entries.push(renamed(groups, "LPGROUPS", Value::Section(groups_inside)));
        params.extend_from_slice(section(blocks, "params").unwrap_or_default());
    } else if let Some(fabric) = section(blocks, "fabric") {
        flatten(fabric, &mut params)?;
        for entry in host(file, blocks)? {
            match entry.key.as_str() {
                "model" => {}
                "workload" => workload = inner(entry).to_vec(),
                _ => params.push(converted(entry, &entry.key)?),
            }
        }
    } else {
        let message = "`topology` must hold `groups` or a `fabric`: only a fat tree is simulated";
        return Err(mistake(topology, message));
    }
    let mut job = Vec::new();
    for entry in file {
        match entry.key.as_str() {
            "schema_version" | "topology" | "components" => {}
            "simulation" => flatten(inner(entry), &mut params)?,
            "jobs" => {
                let ([only], true) = (inner(entry), workload.is_empty()) else {
                    return Err(mistake(
                        entry,
                        "only one workload can be simulated, as in CODES",
                    ));
                };
                job = inner(only).to_vec();
                workload = section(&job, "workload").unwrap_or_default().to_vec();
            }
            _ => entries.push(entry.clone()),
        }
    }
    entries.push(renamed(topology, "PARAMS", Value::Section(params)));
    let workload = workload.iter().map(|entry| converted(entry, &entry.key));
    Ok(Some(Lowered {
        entries,
        workload: workload.collect::<Result<_, _>>()?,
        job,
    }))
}

/// A group with the counts under `lps` beside its `repetitions`.
fn group(group: &Entry) -> Entry {
    let counts = inner(group)
        .iter()
        .flat_map(|entry| match entry.key.as_str() {
            "lps" => inner(entry),
            _ => std::slice::from_ref(entry),
        });
    renamed(group, &group.key, Value::Section(counts.cloned().collect()))
}

/// The keys of the component that runs on every terminal.
fn host<'a>(file: &'a [Entry], topology: &[Entry]) -> Result<&'a [Entry], Error> {
    let Some(name) = section(topology, "hosts").and_then(|hosts| find(hosts, "component")) else {
        return Ok(&[]);
    };
    section(file, "components")
        .and_then(|components| section(components, text(name)))
        .ok_or_else(|| mistake(name, format!("`components` has no `{}`", text(name))))
}

/// Adds the settings of a block and of the blocks inside it, under their names in `PARAMS`.
fn flatten(block: &[Entry], params: &mut Vec<Entry>) -> Result<(), Error> {
    for entry in block {
        match (&entry.value, entry.key.as_str()) {
            // `links: { cn: { vc_size: 4096 } }` is `cn_vc_size`.
            (Value::Section(classes), "links") => {
                for class in classes {
                    for entry in inner(class) {
                        params.push(converted(entry, &format!("{}_{}", class.key, entry.key))?);
                    }
                }
            }
            (Value::Section(inner), _) => flatten(inner, params)?,
            (_, "model") => params.push(converted(entry, "modelnet_order")?),
            (_, "algorithm") => params.push(converted(entry, "routing")?),
            (_, key) => params.push(converted(entry, key)?),
        }
    }
    Ok(())
}

/// The entry as the setting `key`, in ns, bytes or GB/s if its value has a unit.
fn converted(entry: &Entry, key: &str) -> Result<Entry, Error> {
    let given = text(entry);
    let number = given.trim_end_matches(char::is_alphabetic);
    let (Ok(number), unit @ [_, ..]) = (
        number.trim().parse::<f64>(),
        &given.as_bytes()[number.len()..],
    ) else {
        return Ok(renamed(entry, key, entry.value.clone()));
    };
    let (units, suffix, scale, example) = match key.rsplit('_').next() {
        Some("delay" | "time") => (TIME.to_vec(), "", 1.0, "1.5us"),
        Some("size" | "limit") => (SIZE.to_vec(), "", 1.0, "2KiB"),
        Some("bandwidth") => ([SIZE, BITS].concat(), "ps", 1e9, "100Gbps"),
        _ => return Ok(renamed(entry, key, entry.value.clone())),
    };
    let known = units
        .iter()
        .find(|(name, _)| format!("{name}{suffix}").as_bytes() == unit);
    let Some((_, factor)) = known else {
        let error = mistake(
            entry,
            format!("`{key}` cannot be `{given}`: its unit is not known"),
        );
        return Err(error.hint(format!("write it as in `{example}`; the case counts")));
    };
    let value = number * factor / scale;
    Ok(renamed(entry, key, Value::Text(value.to_string())))
}
