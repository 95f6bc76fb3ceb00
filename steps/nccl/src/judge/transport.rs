//! Did the data take the path that was to be tested?

use flow_engine::text::some_of;
use flow_engine::{Check, Status};

use super::case::{Judgement, SHOWN};
use super::path::{Kind, Nvlink, Path, Use};
use super::{Wanted, sockets};
use crate::facts::{Carrier, Citation};

pub(super) const SHOW_IT: &str = "rerun with NCCL_DEBUG=INFO on every rank (mpirun -x NCCL_DEBUG), without NCCL_DEBUG_FILE \
    and with INIT in any NCCL_DEBUG_SUBSYS, and keep the log from its first line";

pub(super) fn judge(case: &mut Judgement, path: &Path) {
    let facts = case.facts;
    case.run.transport = path.transport();
    case.run.carrier = path.describe();
    for used in &path.uses {
        case.cite("transport", used.proof.iter().copied().take(2));
    }
    case.cite("domains", domains_line(case));
    case.cite("sharp", &facts.network.collnet);

    let before = case.run.findings.len();
    // In a test of NVLink, any use of the network is the fault, whichever network it was.
    if case.limits.transport != Some(Wanted::Nvls) {
        sockets::judge(case, path);
        mixed_fabrics(case, path);
    }
    // A run that broke off has its own cause. Reporting a missing proof too would only distract.
    let measured = facts.table.rows > 0 || path.kind != Kind::Unknown;
    match case.limits.transport {
        Some(Wanted::Net) if measured => net(case, path),
        Some(Wanted::Nvls) if measured => nvls(case, path),
        None if case.run.transport == crate::Transport::Unknown => {
            let hint = if matches!(path.kind, Kind::Network(_)) {
                "the whole log would show which"
            } else {
                "NCCL_DEBUG=INFO would show it"
            };
            case.run
                .notes
                .push(format!("the log does not prove the transport; {hint}"));
        }
        _ => {}
    }
    if let Some(wanted) = case.limits.transport {
        let raised = case.run.findings[before..]
            .iter()
            .map(|concern| concern.status);
        let status = raised.fold(
            if measured {
                Status::Pass
            } else {
                Status::Error
            },
            Status::max,
        );
        let wanted = match wanted {
            Wanted::Net => "a fast network",
            Wanted::Nvls => "nvlink-multinode",
        };
        case.run.checks.push(Check::judged(
            "transport",
            status,
            case.run.transport.to_string(),
            wanted,
        ));
    }
    silent_hosts(case, path);
}

/// Notes the hosts that printed no NCCL lines. Their peers show the network, but not their
/// GPUDirect or NICs.
fn silent_hosts(case: &mut Judgement, path: &Path) {
    let silent = case.names(case.facts.placement.silent_hosts());
    if matches!(path.kind, Kind::Network(_)) && !silent.is_empty() {
        case.run.notes.push(format!(
            "the log has no line of NCCL's from {}, so the transport is the other hosts' word",
            some_of(&silent, SHOWN)
        ));
    }
}

fn domains_line<'a>(case: &Judgement<'a>) -> Option<&'a Citation> {
    case.facts
        .network
        .domains
        .as_ref()
        .map(|(_, citation)| citation)
}

fn mixed_fabrics(case: &mut Judgement, path: &Path) {
    let fast: Vec<&Use> = path
        .uses
        .iter()
        .filter(|used| used.carrier != Carrier::Tcp)
        .collect();
    let [usual, others @ ..] = &fast[..] else {
        return;
    };
    for other in others {
        let summary = format!(
            "mixed transports: {} beside {}",
            other.carrier, usual.carrier
        );
        let fix = "name the compute fabric's ports in NCCL_IB_HCA, so that storage and management ports are left out";
        let hosts = case.names(other.hosts.iter().copied());
        case.raise(Status::Warn, "mixed_transports", summary, fix)
            .on(hosts)
            .at_device(other.device.map(str::to_owned))
            .citing(other.proof.iter().copied());
    }
}

fn net(case: &mut Judgement, path: &Path) {
    let network = &case.facts.network;
    let could_join = |launch: &crate::Launch| {
        launch
            .nvlink_domains
            .is_some_and(|domains| domains < launch.hosts)
    };
    let in_doubt = path.nvlink == Nvlink::Unsettled
        || (path.nvlink == Nvlink::Unmentioned && case.launch.is_some_and(could_join));
    // Groups that each stay on one host can still be sent through a NIC.
    let stays_on_one = path
        .domains
        .is_some_and(|domains| domains.count == 1 && !domains.mnnvl);
    if case.extent.hosts == Some(1) || stays_on_one {
        one_host(case, "the network");
    } else if path.nvlink == Nvlink::BetweenHosts {
        let summary = "the data crossed between hosts over NVLink (MNNVL), so the network was not what was measured";
        let proof = domains_line(case)
            .into_iter()
            .chain(&network.mnnvl_between_hosts);
        case.raise(
            Status::Fail,
            "wrong_transport",
            summary,
            "set NCCL_MNNVL_ENABLE=0 on every rank",
        )
        .citing(proof);
    } else if path.kind == Kind::Unknown {
        unproven(case, "no line shows a connection over the network", None);
    } else if path.kind == Kind::Network(Carrier::Libfabric) {
        unproven(
            case,
            "no line names libfabric's provider, which could be TCP",
            path.uses[0].proof.first().copied(),
        );
    } else if in_doubt {
        unproven(
            case,
            "no line shows that NVLink between the hosts was unused",
            network.mnnvl.as_ref(),
        );
    }
}

fn nvls(case: &mut Judgement, path: &Path) {
    let network = &case.facts.network;
    let several_domains = path.domains.is_some_and(|domains| domains.count > 1);
    match path.kind {
        Kind::Nvlink => sharp(case),
        _ if case.extent.hosts == Some(1) => one_host(case, "NVLink between hosts"),
        Kind::Unknown if !several_domains => unproven(
            case,
            "no line shows one NVLink domain (nNodes 1, MNNVL 1) across several hosts",
            None,
        ),
        _ => {
            let carrier = match path.kind {
                Kind::Network(carrier) => carrier.to_string(),
                _ => "the network".to_owned(),
            };
            let aside = if network.nvls.is_some() && path.nvlink != Nvlink::BetweenHosts {
                "; its NVLS lines are about NVLink inside each host"
            } else {
                ""
            };
            let summary = format!(
                "the data crossed between hosts over {carrier}, not over NVLink alone{aside}"
            );
            let fix = "run on nodes of one NVLink clique, give the job an IMEX channel (a ComputeDomain claim), \
                       and leave NCCL_MNNVL_ENABLE on";
            let connection = path
                .uses
                .first()
                .and_then(|used| used.proof.first().copied());
            let proof = domains_line(case).into_iter().chain(connection);
            case.raise(Status::Fail, "wrong_transport", summary, fix)
                .citing(proof);
        }
    }
}

/// NVLink joined the hosts. Did its switches do the reductions?
fn sharp(case: &mut Judgement) {
    let network = &case.facts.network;
    let fix = "set NCCL_NVLS_ENABLE=1, and check Fabric Manager and the NVLink switches";
    let absent = network
        .nvls_absent
        .as_ref()
        .filter(|_| network.nvls.is_none());
    if let Some(citation) = network
        .nvls_broken
        .as_ref()
        .or(network.nvls_disabled.as_ref())
        .or(absent)
    {
        let summary = "NVLink joined the hosts, but without NVLink SHARP (NVLS)";
        case.raise(Status::Fail, "nvls_off", summary, fix)
            .citing([citation]);
    } else if network.nvls.is_some() {
        case.cite("nvls", &network.nvls);
    } else {
        let summary = "NVLink joined the hosts, but no line shows NVLink SHARP (NVLS)";
        let proof = domains_line(case);
        case.raise(
            Status::Unsupported,
            "nvls_unproven",
            summary,
            "add NVLS to NCCL_DEBUG_SUBSYS, beside INIT",
        )
        .citing(proof);
    }
}

fn one_host(case: &mut Judgement, what: &str) {
    let asked_for_one = case.launch.is_some_and(|launch| launch.hosts == 1);
    let status = if asked_for_one {
        Status::Unsupported
    } else {
        Status::Fail
    };
    let summary = format!(
        "the ranks that exchanged data were on a single host, so the run did not test {what}"
    );
    let fix = "run on two hosts or more, with an nccl-tests that was built with MPI=1";
    let size_line = &case.facts.placement.size_line;
    case.raise(status, "single_node", summary, fix)
        .citing(size_line);
}

fn unproven(case: &mut Judgement, why: &str, nearest: Option<&Citation>) {
    let summary = format!("the transport is unknown: {why}");
    let last = case.facts.last_citation();
    let proof = nearest.or(case.facts.footer.as_ref()).unwrap_or(&last);
    case.raise(Status::Unsupported, "transport_unknown", summary, SHOW_IT)
        .citing([proof]);
}
