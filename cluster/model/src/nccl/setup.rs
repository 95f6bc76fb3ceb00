//! The lines that come before the table: devices, networks, connections, and what can go wrong.

use flow_hardware::{Fabric, Vendor};

use super::output::{Output, pid};
use super::wiring::{Network, Wiring, nics_in_use};
use super::{Job, Place};
use crate::description::FaultKind;

const CHANNELS: u32 = 2;
const NO_CHANNEL: &str = "Check the IMEX channel configuration (/dev/nvidia-caps-imex-channels).";
const NO_DAEMON: &str = "Check the IMEX configuration (nvidia-imex-ctl -N).";

pub(super) fn print_header(job: &Job, out: &mut Output) {
    let options = &job.options;
    let step = match options.step_factor {
        0 | 1 => format!("{}(bytes)", options.step_bytes),
        factor => format!("{factor}(factor)"),
    };
    // The log may be read without its report, so it says itself that it is simulated.
    out.print("# SIMULATED by the hardware model of flow: nothing here was measured");
    out.print(format!(
        "# Collective test starting: {}_perf",
        options.collective
    ));
    out.print(format!(
        "# nThread {} nGpus {} minBytes {} maxBytes {} step: {step} warmup iters: {} iters: {} \
         agg iters: 1 validation: {} graph: 0",
        options.threads,
        options.gpus,
        options.min_bytes,
        options.max_bytes,
        options.warmup_iters,
        options.iters,
        options.checks,
    ));
    out.print("#");
    out.print("# Using devices");
    for place in &job.places {
        for device in 0..place.ranks {
            out.print(format!(
                "#  Rank {:2} Group  0 Pid {:6} on {:>10} device {device:2} [0000:{:02x}:00] {}",
                place.first_rank + device,
                pid(device),
                place.name(),
                bus(device),
                place.node.hardware.gpus.model,
            ));
        }
    }
}

pub(super) fn bus(device: u32) -> u32 {
    0x19 + 0x10 * device
}

pub(super) fn print_networks(job: &Job, wiring: &Wiring, out: &mut Output) {
    let amd = |place: &Place| place.node.hardware.gpus.vendor == Vendor::Amd;
    out.version(if job.places.iter().any(amd) {
        "RCCL version 2.22.3+hip6.4"
    } else {
        "NCCL version 2.27.7+cuda12.8"
    });
    for (place, network) in job.places.iter().zip(&wiring.networks) {
        let discovery = discovery(job, place, *network);
        for device in 0..place.ranks {
            for (name, value) in job.env {
                if name.starts_with("NCCL_") && !name.starts_with("NCCL_DEBUG") {
                    let echo = format_args!("{name} set by environment to {value}");
                    out.info(place, device, echo);
                }
            }
            for line in &discovery {
                out.info(place, device, line);
            }
        }
    }
}

/// What a rank prints as it looks for a network.
fn discovery(job: &Job, place: &Place, network: Network) -> Vec<String> {
    let nics = &place.node.hardware.nics;
    let granted = place.host.nics.min(nics.count.get().into());
    let eth0 = format!("eth0:{}<0>", place.node.address());
    let provider = |name: &str, nics: u32| {
        format!("NET/OFI Selected provider is {name}, fabric is {name} (found {nics} nics)")
    };
    let ports = |layer: &str| {
        let names = nics.names().zip(0..granted);
        let ports: Vec<_> = names
            .map(|(name, index)| format!("[{index}]{name}:1/{layer}"))
            .collect();
        format!("NET/IB : Using {} [RO]; OOB {eth0}", ports.join(" "))
    };
    let mut lines = vec![format!("Bootstrap: Using {eth0}")];
    match network {
        Network::Fast(Fabric::Efa) => lines.push(provider("efa", granted)),
        Network::Fast(Fabric::Other) => lines.push(provider("cxi", granted)),
        Network::LibfabricTcp => lines.push(provider("tcp", 1)),
        Network::Fast(Fabric::Ib) => lines.push(ports("IB")),
        Network::Fast(Fabric::Roce) => lines.push(ports("RoCE")),
        Network::Fast(Fabric::Tcpxo | Fabric::Tcpx) => {
            lines.push(format!(
                "Initializing network {}, version: 1",
                network.name()
            ));
        }
        Network::Socket => {
            if nics.fabric == Fabric::Efa && !job.is_set("NCCL_NET_PLUGIN", "none") {
                lines.push("NET/OFI No eligible providers were found".to_owned());
            }
            lines.push("NET/IB : No device found.".to_owned());
            lines.push(format!("NET/Socket : Using [0]{eth0}"));
        }
    }
    lines.push(format!("Using network {}", network.name()));
    lines
}

/// Prints why the communicator cannot be made, if it cannot.
pub(super) fn print_failure(job: &Job, wiring: &Wiring, out: &mut Output) -> bool {
    let mut failed = false;
    for (place, network) in job.places.iter().zip(&wiring.networks) {
        let error = if !satisfies(job.setting("NCCL_NET"), *network) {
            out.warn(
                place,
                "plugin/net.cc:334",
                "Failed to initialize any NET plugin",
            );
            "invalid usage"
        } else if wiring.mnnvl && !place.host.imex_channel {
            let refusal = "Cuda failure 800 'operation not permitted'";
            out.warn(place, "include/alloc.h:226", refusal);
            warn_of_mnnvl(job, place, NO_CHANNEL, out);
            "unhandled cuda error"
        } else if wiring.mnnvl && job.model.has(place.node, FaultKind::ImexDown) {
            warn_of_mnnvl(job, place, NO_DAEMON, out);
            "unhandled system error"
        } else {
            continue;
        };
        let (host, pid) = (place.name(), pid(0));
        out.print(format!(
            "{host}: Test NCCL failure common.cu:1102 \
             '{error} (run with NCCL_DEBUG=INFO for details) / '"
        ));
        out.print(format!(" .. {host} pid {pid}: Test failure common.cu:937"));
        failed = true;
    }
    failed
}

/// Whether `network` is the one that `NCCL_NET` demands.
fn satisfies(demanded: Option<&str>, network: Network) -> bool {
    let aliases: &[&str] = match network.name() {
        "Libfabric" => &["Libfabric", "AWS Libfabric", "OFI"],
        "IB" => &["IB", "gIB"],
        name => &[name],
    };
    demanded.is_none_or(|name| aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name)))
}

fn warn_of_mnnvl(job: &Job, place: &Place, advice: &str, out: &mut Output) {
    let warning = format_args!(
        "MNNVL (cliqueSize {}) is available but not working on this system. {advice} \
         Set NCCL_MNNVL_ENABLE=0 to ignore this issue.",
        job.ranks()
    );
    out.warn(place, "mnnvl.cc:68", warning);
}

/// A rank, and where it runs.
#[derive(Clone, Copy)]
struct Member {
    rank: u32,
    host: usize,
    device: u32,
}

pub(super) fn print_connections(job: &Job, wiring: &Wiring, out: &mut Output) {
    let members_of = |host: &usize| {
        let (host, place) = (*host, &job.places[*host]);
        (0..place.ranks).map(move |device| Member {
            rank: place.first_rank + device,
            host,
            device,
        })
    };
    let domains: Vec<Vec<Member>> = (wiring.domains.iter())
        .map(|hosts| hosts.iter().flat_map(members_of).collect())
        .collect();
    let ranks = job.ranks();
    for (index, domain) in domains.iter().enumerate() {
        for (local, me) in domain.iter().enumerate() {
            let mut info = |text: String| out.info(&job.places[me.host], me.device, text);
            let size = domain.len();
            if wiring.mnnvl {
                let clique = index + 1;
                info(format!(
                    "MNNVL 1 cliqueId {clique:x} cliqueSize {size} cliqueRank {local}"
                ));
            }
            let comm = communicator(me.rank);
            info(format!(
                "{comm} rank {} nRanks {ranks} nNodes {} localRanks {size} localRank {local} MNNVL {}",
                me.rank,
                domains.len(),
                u8::from(wiring.mnnvl),
            ));
            if wiring.nvls {
                info(format!("NVLS {comm} headRank {local} nHeads {size}"));
            }
            info(format!(
                "{} - Init COMPLETE",
                identity(me.rank, ranks, me.device)
            ));
            channels(job, wiring, &domains, (index, local))
                .into_iter()
                .for_each(info);
        }
    }
}

fn communicator(rank: u32) -> String {
    format!("comm {:#x}", 0x55d0_0000_0000 + u64::from(rank) * 0x1a40)
}

pub(super) fn identity(rank: u32, ranks: u32, device: u32) -> String {
    let (comm, bus) = (communicator(rank), bus(device));
    format!("{comm} rank {rank} nranks {ranks} cudaDev {device} busId {bus:x}000")
}

/// One rank's connections: to the next rank of its domain, and to its peers in the domains
/// on either side.
fn channels(
    job: &Job,
    wiring: &Wiring,
    domains: &[Vec<Member>],
    (index, local): (usize, usize),
) -> Vec<String> {
    let member = |domain: usize, local: usize| {
        let domain = &domains[domain % domains.len()];
        domain[local % domain.len()]
    };
    let me = member(index, local);
    let place = &job.places[me.host];
    let network = wiring.networks[me.host];
    let fast = matches!(network, Network::Fast(_));
    let gpudirect = fast && wiring.gpudirect;
    let nic = if fast {
        me.device * nics_in_use(place) / place.ranks
    } else {
        0
    };
    let suffix = if gpudirect { "/GDRDMA" } else { "" };
    let net = format!("via NET/{}/{nic}{suffix}", network.name());
    let p2p = if wiring.mnnvl { "MNNVL" } else { "CUMEM" };

    let mut lines = Vec::new();
    for channel in 0..CHANNELS {
        let mut connect = |from: Member, to: Member, how: String| {
            lines.push(format!(
                "Channel {channel:02}/0 : {}[{}] -> {}[{}] {how}",
                from.rank, from.device, to.rank, to.device
            ));
        };
        if domains[index].len() > 1 {
            connect(me, member(index, local + 1), format!("via P2P/{p2p}"));
        }
        if domains.len() > 1 {
            let before = member(index + domains.len() - 1, local);
            connect(before, me, format!("[receive] {net}"));
            connect(me, member(index + 1, local), format!("[send] {net}"));
        }
    }
    let gdr = u8::from(gpudirect || domains.len() == 1);
    lines.push(format!("Connected all rings, use ring PXN 0 GDR {gdr}"));
    lines
}
