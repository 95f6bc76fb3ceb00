//! Did every host use all its NICs, and with GPUDirect?

use flow_engine::Status;
use flow_hardware::Fabric;

use super::case::Judgement;
use super::path::{Kind, Path};
use crate::facts::{Carrier, HostId, HostNetwork};

pub(super) fn judge(case: &mut Judgement, path: &Path) {
    let Kind::Network(carrier) = path.kind else {
        return;
    };
    if matches!(carrier, Carrier::Fabric(_) | Carrier::Verbs) {
        gpudirect(case);
    }
    if matches!(
        carrier,
        Carrier::Fabric(Fabric::Efa | Fabric::Ib | Fabric::Roce) | Carrier::Verbs
    ) {
        missing_nics(case);
    }
}

/// Some connections without GPUDirect are normal. A host with none at all has it off.
fn gpudirect(case: &mut Judgement) {
    let staged = |(_, host): &(HostId, &HostNetwork)| {
        !host.links.is_empty() && host.links.iter().all(|link| !link.gpudirect)
    };
    let (hosts, lines): (Vec<_>, Vec<_>) = case
        .facts
        .network
        .hosts()
        .filter(staged)
        .map(|(id, host)| (id, &host.links[0].citation))
        .unzip();
    if lines.is_empty() {
        return;
    }
    let summary = "GPUDirect RDMA is off (no /GDRDMA): the data are staged through host memory";
    let fix = "load nvidia_peermem or use a driver with dma-buf, and check NCCL_NET_GDR_LEVEL and PCIe ACS; \
               on PCIe cards without GPUDirect this is normal";
    let hosts = case.names(hosts);
    case.raise(Status::Warn, "gpudirect_off", summary, fix)
        .on(hosts)
        .citing(lines);
}

/// A two-node all-reduce can reach its figure with NICs missing, so they are counted too.
fn missing_nics(case: &mut Judgement) {
    let network = &case.facts.network;
    let counts = || (network.hosts()).filter_map(|(id, host)| Some((id, host.nics.as_ref()?)));
    let most = counts().map(|(_, (count, _))| *count).max().unwrap_or(0);
    // A job on some of a node's GPUs need not be given all of its NICs.
    let gpus = case.extent.ranks.zip(case.extent.hosts);
    let of_type = case.limits.hardware.as_ref().and_then(|hardware| {
        let all = u32::from(hardware.gpus.count.get());
        let is_whole = gpus.is_some_and(|(ranks, hosts)| ranks / hosts.max(1) == all);
        is_whole.then(|| u32::from(hardware.nics.count.get()))
    });
    let due = most.max(of_type.unwrap_or(0));
    let fewest = counts().map(|(_, (count, _))| *count).min();
    let Some(fewest) = fewest.filter(|fewest| *fewest < due) else {
        return;
    };
    let is_everywhere = fewest == most;
    let (hosts, found): (Vec<_>, Vec<_>) = counts()
        .filter(|(_, (count, _))| is_everywhere || *count < most)
        .unzip();
    let whose = if most == due {
        "other hosts have"
    } else {
        "its type has"
    };
    let summary = format!("NCCL found {fewest} of the {due} NICs that {whose}");
    // Whoever ran a saved log may have chosen its NICs, and ports beyond the type's number are for
    // storage or management. A job that `flow` launched must use all of the fabric's NICs.
    let lacks_one = case.launch.and(of_type).is_some_and(|all| fewest < all);
    let status = match (lacks_one, is_everywhere) {
        (true, false) => Status::Fail,
        (true, true) if network.requests.chosen_nics.is_none() => Status::Unsupported,
        _ => Status::Warn,
    };
    let fix = "give the job all of the node's network devices, and check that every port is up";
    let hosts = case.names(hosts);
    let raised = case
        .raise(status, "missing_nics", summary, fix)
        .citing(found.iter().map(|(_, citation)| citation));
    if is_everywhere {
        raised.seen_from(&hosts).in_setup();
    } else {
        raised.on(hosts);
    }
}
