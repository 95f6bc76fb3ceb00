//! Judges the output of `ibnetdiscover`: does any NIC's cable run on fewer lanes than most?

use std::collections::BTreeSet;

use flow_cabling::HostCable;
pub(super) use flow_cabling::ibnetdiscover::recognises;
use flow_checks::{Reading, majority};
use flow_engine::{Component, Finding, Status};
use serde_json::json;

pub(super) fn reading(text: &str) -> Reading {
    let cabling = flow_cabling::ibnetdiscover::parse(text);
    let cables = &cabling.host_cables;
    let usual = majority(cables.iter().filter_map(lanes));
    let is_narrow = |cable: &&HostCable| lanes(cable).is_some() && lanes(cable) < usual;
    let mut findings: Vec<Finding> = cables.iter().filter(is_narrow).map(narrow).collect();
    if cables.is_empty() {
        findings.push(Finding::new(
            Status::Error,
            Component::Switch,
            "ibnetdiscover lists no NIC on any switch",
        ));
    }
    let leaves: BTreeSet<&str> = cables.iter().map(|cable| cable.switch.as_str()).collect();
    let facts =
        json!({"switches": cabling.switches.len(), "leaves": leaves, "cables": cables.len()});
    Reading::new("ibnetdiscover", facts, findings)
}

/// The 4 of `4xNDR`.
fn lanes(cable: &HostCable) -> Option<u8> {
    cable.link.as_ref()?.split_once('x')?.0.parse().ok()
}

fn narrow(cable: &HostCable) -> Finding {
    let nic = cable.name().replace('/', " ");
    let summary = format!(
        "the cable from {nic} to port {} of {} runs at {}, on fewer lanes than most",
        cable.switch_port.unwrap_or_default(),
        cable.switch,
        cable.link.as_deref().unwrap_or_default()
    );
    Finding {
        node: cable.device.as_ref().map(|_| cable.host.clone()),
        device: cable.device.clone(),
        switch: Some(cable.switch.clone()),
        fix: Some("unless it is a split cable by design, reseat or replace it".into()),
        ..Finding::new(Status::Warn, Component::Link, summary)
    }
}
