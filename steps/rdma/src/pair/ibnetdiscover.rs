//! `ibnetdiscover`: the switch at the other end of each NIC's cable.

use std::collections::{BTreeMap, BTreeSet};

use flow_checks::{Reading, majority};
use flow_engine::{Component, Finding, Status};
use serde_json::json;

/// The cables between NICs and switches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fabric {
    /// How many switches there are.
    pub switches: usize,
    /// One for each cabled port of a NIC.
    pub cables: Vec<Cable>,
}

/// A cable from a NIC to its leaf switch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cable {
    /// The NIC's node GUID.
    pub guid: u64,
    /// The NIC's port.
    pub port: u32,
    /// The NIC's description, which is usually `HOST DEVICE`.
    pub description: String,
    /// The switch's description, with its GUID where several have the same.
    pub switch: String,
    /// The switch's port.
    pub switch_port: u32,
    /// The link's width and speed, such as `4xNDR`.
    pub link: String,
}

/// Whether `ibnetdiscover` printed `text`.
pub fn recognises(text: &str) -> bool {
    text.contains("# Topology file:") || (text.contains("switchguid=") && text.contains("\"S-"))
}

/// Reads the switches' own lists of ports.
pub fn parse(text: &str) -> Fabric {
    let switches: Vec<(&str, &str)> = text.lines().filter_map(switch_header).collect();
    let mut namesakes: BTreeMap<&str, usize> = BTreeMap::new();
    for (_, name) in &switches {
        *namesakes.entry(name).or_default() += 1;
    }
    let mut cables = Vec::new();
    let mut switch = None;
    for line in text.lines() {
        if let Some((id, name)) = switch_header(line) {
            // Unmanaged switches all bear the name of their model.
            switch = Some(if namesakes[name] > 1 {
                format!("{name} ({id})")
            } else {
                name.to_owned()
            });
        } else if !line.starts_with('[') {
            switch = None;
        } else if let Some(switch) = &switch {
            cables.extend(cable(line, switch));
        }
    }
    Fabric {
        switches: switches.len(),
        cables,
    }
}

/// `Switch 65 "S-GUID" # "NAME" ...` gives the id and the name.
fn switch_header(line: &str) -> Option<(&str, &str)> {
    let mut quoted = line.strip_prefix("Switch")?.split('"').skip(1).step_by(2);
    let id = quoted.next()?;
    let name = quoted.next().filter(|name| !name.is_empty()).unwrap_or(id);
    // A managed switch calls itself `MF0;HOST:MODEL/U1`.
    let host = name
        .strip_prefix("MF0;")
        .and_then(|rest| rest.split(':').next());
    Some((id, host.unwrap_or(name)))
}

/// `[3] "H-GUID"[1](PORT GUID) # "DESCRIPTION" lid 7 4xNDR`.
fn cable(line: &str, switch: &str) -> Option<Cable> {
    let [switch_port, id, port, description, rest] = line.splitn(5, '"').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let bracketed = |text: &str| text.strip_prefix('[')?.split_once(']')?.0.parse().ok();
    let is_link = |word: &&str| {
        word.split_once('x')
            .is_some_and(|(width, _)| width.parse::<u8>().is_ok())
    };
    Some(Cable {
        guid: u64::from_str_radix(id.strip_prefix("H-")?, 16).ok()?,
        port: bracketed(port)?,
        description: description.to_owned(),
        switch: switch.to_owned(),
        switch_port: bracketed(switch_port)?,
        link: rest
            .split_whitespace()
            .find(is_link)
            .unwrap_or_default()
            .to_owned(),
    })
}

impl Cable {
    /// The host and the device, if the description names them.
    pub fn host_and_device(&self) -> Option<(&str, &str)> {
        self.description
            .split_once(' ')
            .filter(|(_, device)| !device.contains(' '))
    }

    fn lanes(&self) -> Option<u8> {
        self.link.split_once('x')?.0.parse().ok()
    }
}

impl Fabric {
    pub(super) fn reading(&self) -> Reading {
        let usual = majority(self.cables.iter().filter_map(Cable::lanes));
        // A switch's own aggregation node is listed as a NIC, and has no cable.
        let narrow = |cable: &&Cable| {
            cable.lanes().is_some()
                && cable.lanes() < usual
                && !cable.description.contains("Aggregation Node")
        };
        let mut findings: Vec<Finding> = self
            .cables
            .iter()
            .filter(narrow)
            .map(narrow_finding)
            .collect();
        if self.cables.is_empty() {
            findings.push(Finding::new(
                Status::Error,
                Component::Switch,
                "ibnetdiscover lists no NIC on any switch",
            ));
        }
        let leaves: BTreeSet<&str> = self
            .cables
            .iter()
            .map(|cable| cable.switch.as_str())
            .collect();
        let facts =
            json!({"switches": self.switches, "leaves": leaves, "cables": self.cables.len()});
        Reading::new("ibnetdiscover", facts, findings)
    }
}

fn narrow_finding(cable: &Cable) -> Finding {
    let Cable {
        description,
        switch,
        switch_port,
        link,
        ..
    } = cable;
    let summary = format!(
        "the cable from {description} to port {switch_port} of {switch} runs at {link}, on fewer lanes than most"
    );
    let (node, device) = cable.host_and_device().unzip();
    Finding {
        node: node.map(str::to_owned),
        device: device.map(str::to_owned),
        switch: Some(switch.clone()),
        fix: Some("unless it is a split cable by design, reseat or replace it".into()),
        ..Finding::new(Status::Warn, Component::Link, summary)
    }
}
