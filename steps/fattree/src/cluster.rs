//! Turns a hardware type and a site's cabling into what the simulator takes.

use std::collections::HashMap;
use std::path::Path;

use flow_cabling::{Cabling, Format, Leaves, Trunk};
use flow_engine::{Diagnostic, Diagnostics, Files, Source};
use flow_hardware::{Hardware, LookupError};
use flow_sim::{Extent, NicCable, NodeType, SwitchCable};

/// Reads the type of node that `hardware/` has under this name.
pub fn node_type(files: &Files, name: &str) -> Result<NodeType, Diagnostics> {
    match flow_hardware::find(files, name) {
        Ok(hardware) => Ok(of_hardware(&hardware)),
        Err(LookupError::Invalid(mistakes)) => Err(mistakes),
        Err(ref error @ LookupError::Unknown { ref hint, .. }) => {
            Err(Diagnostic::new(error.to_string()).with_hint(hint).into())
        }
    }
}

fn of_hardware(hardware: &Hardware) -> NodeType {
    let links = &hardware.gpu_links;
    NodeType {
        gpus: hardware.gpus.count.get().into(),
        nics: hardware.nics.names().collect(),
        nic_rate: hardware.nics.gbps / 8.0,
        nvlink_peak: links.peak,
        nvlink_ring: links.ring,
        nvlink_alltoall: links.alltoall,
        nvlink_sharp: links.sharp,
        nvlink_nodes: (links.rack.as_ref()).map_or(1, |rack| rack.nodes.get().into()),
        rack_uplink: links.rack.as_ref().map(|rack| rack.uplink),
    }
}

/// Reads the output of `ibnetdiscover`, Slurm's `topology.conf`, or a list of leaves. A file that
/// is cut off is refused, since the fabric would seem to lack what the file does.
pub fn read_cabling(
    path: &Path,
    warn: impl FnOnce(String),
) -> Result<flow_sim::Cabling, Diagnostics> {
    let source = Source::read(path)?;
    if source.text().trim().is_empty() {
        return Err(Diagnostic::new(format!("{} is empty", source.name())).into());
    }
    let cabling = flow_cabling::read(&source).map_err(|mut mistakes| {
        let is_of_no_known_kind = !["leaves", "SwitchName"]
            .iter()
            .any(|key| source.text().contains(key));
        for mistake in mistakes.0.iter_mut().filter(|_| is_of_no_known_kind) {
            mistake.hint.get_or_insert_with(|| {
                "give the output of `ibnetdiscover`, a `topology.conf`, or a list of leaves".into()
            });
        }
        mistakes
    })?;
    if let Some((line, why)) = &cabling.cut_off {
        let message = format!(
            "{}:{line}: the file is cut off or incomplete: {why}",
            source.name()
        );
        let hint = "the file must describe every part that it names; if a tool printed it, save the whole output again";
        return Err(Diagnostic::new(message).with_hint(hint).into());
    }
    let to_hosts = cabling.host_cables.iter().map(|cable| &cable.link);
    let links = to_hosts.chain(cabling.trunks.iter().map(|trunk| &trunk.link));
    if let Some(link) = links
        .flatten()
        .find(|link| flow_cabling::gbps(link).is_none())
    {
        let name = source.name();
        warn(format!(
            "{name}: the speed `{link}` is not known, so such links count as having none given"
        ));
    }
    Ok(converted(source.name(), &cabling))
}

/// The cabling that a `fabric.switches` step found.
pub(crate) fn found_cabling(leaves: &Leaves, trunks: &[Trunk]) -> flow_sim::Cabling {
    let cabling = Cabling {
        format: match trunks.first() {
            None => Format::Leaves,
            Some(trunk) if trunk.from_port.is_some() => Format::Ibnetdiscover,
            Some(_) => Format::TopologyConf,
        },
        trunks: trunks.to_vec(),
        ..Cabling::of_leaves(leaves)
    };
    converted("the cabling", &cabling)
}

fn converted(source: &str, cabling: &Cabling) -> flow_sim::Cabling {
    let (mut switches, mut places) = (Vec::new(), HashMap::new());
    let mut place = |name: &String, guid| {
        *places.entry(name.clone()).or_insert_with(|| {
            switches.push((name.clone(), guid));
            switches.len() - 1
        })
    };
    for switch in &cabling.switches {
        place(&switch.name, switch.guid);
    }
    let rate = |link: &Option<String>| Some(flow_cabling::gbps(link.as_deref()?)? / 8.0);
    let nics = cabling.host_cables.iter().map(|cable| NicCable {
        node: cable.host.clone(),
        device: cable.device.clone(),
        guid: cable.port_guid,
        at: (place(&cable.switch, None), cable.switch_port),
        rate: rate(&cable.link),
    });
    let nics = nics.collect();
    let trunks = cabling.trunks.iter().map(|trunk| SwitchCable {
        ends: [
            (place(&trunk.from, None), trunk.from_port),
            (place(&trunk.to, None), trunk.to_port),
        ],
        rate: rate(&trunk.link),
    });
    let trunks = trunks.collect();
    flow_sim::Cabling {
        source: source.to_owned(),
        extent: match cabling.format {
            Format::Ibnetdiscover => Extent::Cables,
            Format::TopologyConf => Extent::Hierarchy,
            Format::Leaves => Extent::Leaves,
        },
        switches,
        nics,
        trunks,
    }
}
