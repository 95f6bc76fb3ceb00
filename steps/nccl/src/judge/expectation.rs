//! Derives what a run should reach, and the most that it can, from its shape and its hardware.

use flow_engine::Status;
use flow_hardware::{Collective, Fabric, Hardware, Route, Shape};

use super::Wanted;
use super::case::Judgement;
use super::path::{Kind, Nvlink, Path};

/// The fastest NIC that a GPU has to itself on any known node, 800 Gb/s, in GB/s.
const FASTEST_NIC: f64 = 100.0;

/// Why nothing can be derived from the hardware.
pub(super) struct NoExpectation {
    pub(super) reason: &'static str,
    pub(super) why: String,
    pub(super) fix: &'static str,
}

/// A lower figure than the expected one that healthy hardware may be limited to, and why.
pub(super) struct Allowance {
    pub(super) busbw: f64,
    pub(super) reason: &'static str,
    pub(super) why: String,
    pub(super) fix: &'static str,
}

/// Fills in the run's expected bandwidth and ceiling.
pub(super) fn derive(
    case: &mut Judgement,
    path: &Path,
) -> Result<Option<Allowance>, NoExpectation> {
    let Some(hardware) = &case.limits.hardware else {
        if case.limits.transport == Some(Wanted::Net)
            && let Ok(shape) = shape(case, path, None, None)
        {
            let host_rate = FASTEST_NIC * f64::from(shape.ranks) / f64::from(shape.hosts);
            case.run.ceiling_busbw = shape.network_ceiling(host_rate).map(round);
        }
        let Some(launch) = case.launch else {
            return Ok(None);
        };
        return Err(NoExpectation {
            reason: "unknown_hardware",
            why: match &launch.hardware {
                Some(name) => format!("no file describes the hardware type `{name}`"),
                None => "the cluster does not tell the nodes' hardware type".to_owned(),
            },
            fix: "name a type with `hardware`, describe your own in hardware/TYPE.yaml beside the workflow, or set `expected_busbw`",
        });
    };
    let shape = shape(case, path, Some(hardware), None)?;
    compare_hardware(case, path, hardware, &shape);
    let bandwidth = hardware
        .bandwidth(&shape)
        .ok_or_else(|| unsettled("a path that its data had to take"))?;
    case.run.ceiling_busbw = Some(round(bandwidth.ceiling));
    if case.extent.is_split() {
        return Err(NoExpectation {
            reason: "split_run",
            why: "several groups of ranks shared the links (NCCL_TESTS_SPLIT)".to_owned(),
            fix: "give the figure for one group as the expected bus bandwidth",
        });
    }
    case.run.expected_busbw = Some(round(bandwidth.expected));
    if shape.ring_only {
        case.cite(
            "algorithm",
            case.facts.algorithm.as_ref().map(|(_, citation)| citation),
        );
    }
    Ok(allowance(case, hardware, &shape))
}

fn allowance(case: &Judgement, hardware: &Hardware, shape: &Shape) -> Option<Allowance> {
    let facts = case.facts;
    let is_guessed = facts.named.is_none() && case.launch.is_none() && !facts.table.checked;
    if is_guessed && shape.collective == Collective::AllGather {
        let alltoall = Shape {
            collective: Collective::Alltoall,
            ..*shape
        };
        return Some(Allowance {
            busbw: hardware.bandwidth(&alltoall)?.expected,
            reason: "shape_unknown",
            why: "with unchecked data this table could be an all-to-all's, which is slower"
                .to_owned(),
            fix: "run the test with -c 1, or with an nccl-tests that names its collective (2.16.7 or later)",
        });
    }
    Some(Allowance {
        busbw: hardware.least_healthy(shape)?,
        reason: "collective_inconclusive",
        why: format!(
            "NCCL can hold a {} this far below the links' rate by itself, so it says nothing of them",
            shape.collective
        ),
        fix: "test the links with an all-gather; NCCL_NCHANNELS_PER_NET_PEER=8 lets a send-receive use more of them",
    })
}

/// What the slower of NVLink and the network must give, for a log that does not show which ran.
pub(super) fn over_either_route(case: &Judgement, path: &Path) -> Option<f64> {
    let hardware = case.limits.hardware.as_ref();
    let hardware = hardware.filter(|_| !case.extent.is_split())?;
    let expected = |wanted| {
        let shape = shape(case, path, Some(hardware), Some(wanted)).ok()?;
        let least = allowance(case, hardware, &shape).map(|allowance| allowance.busbw);
        least.or_else(|| Some(hardware.bandwidth(&shape)?.expected))
    };
    Some(round(expected(Wanted::Net)?.min(expected(Wanted::Nvls)?)))
}

/// The most that is expected of any known type with the log's GPUs, and its name. Types with the
/// log's network come first.
pub(super) fn of_similar_hardware<'a>(case: &Judgement<'a>, path: &Path) -> Option<(&'a str, f64)> {
    let (gpu, _) = case
        .facts
        .placement
        .gpu
        .as_ref()
        .filter(|_| !case.extent.is_split())?;
    let expectation = |hardware: &'a Hardware| {
        let shape = shape(case, path, Some(hardware), None).ok()?;
        let same_links =
            shape.route == Route::GpuLinks || path.fabric() == Some(hardware.nics.fabric);
        let expected = round(hardware.bandwidth(&shape)?.expected);
        Some((same_links, expected, hardware.name.as_str()))
    };
    let types = case.limits.known_types.iter();
    let (_, expected, name) = types
        .filter(|hardware| has_gpu(hardware, gpu))
        .filter_map(expectation)
        .max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))?;
    Some((name, expected))
}

/// Whether a name such as `NVIDIA H100 80GB HBM3` is of this hardware's GPUs. B200 is not GB200.
fn has_gpu(hardware: &Hardware, gpu: &str) -> bool {
    let is_border = |c: char| !c.is_ascii_alphanumeric();
    let is_in_name = |word: &str| {
        gpu.split(is_border)
            .any(|other| other.eq_ignore_ascii_case(word))
    };
    gpu.contains(&hardware.gpus.model) || hardware.gpus.accelerator.split(is_border).all(is_in_name)
}

fn unsettled(what: &str) -> NoExpectation {
    NoExpectation {
        reason: "shape_unknown",
        why: format!("the log does not show {what}"),
        fix: "judge the whole log of a run with NCCL_DEBUG=INFO, or say which transport it was to test",
    }
}

/// The collective, size and route of the run. `assumed` is the transport if none was asked for.
fn shape(
    case: &Judgement,
    path: &Path,
    hardware: Option<&Hardware>,
    assumed: Option<Wanted>,
) -> Result<Shape, NoExpectation> {
    let (facts, extent) = (case.facts, &case.extent);
    let collective = case
        .run
        .collective
        .ok_or_else(|| unsettled("its collective"))?;
    let (ranks, group_ranks) = extent
        .ranks
        .zip(extent.group_ranks)
        .ok_or_else(|| unsettled("its ranks"))?;
    let gpus = hardware.map(|hardware| u32::from(hardware.gpus.count.get()));
    let full_hosts = gpus.map(|gpus| ranks.div_ceil(gpus).max(extent.hosts_named));
    let hosts = extent
        .hosts
        .or(case.launch.map(|launch| launch.hosts))
        .or(full_hosts);
    let hosts = hosts
        .filter(|hosts| *hosts > 0)
        .ok_or_else(|| unsettled("its hosts"))?;

    let joins_hosts = hardware.is_some_and(|hardware| hardware.gpu_links.rack.is_some());
    if let Some(hardware) = hardware {
        let mismatch = |what: String| NoExpectation {
            reason: "hardware_mismatch",
            why: format!("{what}, which `{}` does not have", hardware.name),
            fix: "name the type of the nodes that the log comes from",
        };
        if gpus.is_some_and(|gpus| ranks.div_ceil(hosts) > gpus) {
            return Err(mismatch(format!(
                "the log shows {} GPUs a host",
                ranks.div_ceil(hosts)
            )));
        }
        if !joins_hosts && path.nvlink == Nvlink::BetweenHosts {
            return Err(mismatch("the log shows NVLink between hosts".to_owned()));
        }
    }
    let hosts = hosts.min(group_ranks);
    let joined = path
        .domains
        .filter(|domains| domains.mnnvl && (2..=hosts).contains(&domains.count));
    let network = Route::Network {
        domains: joined.map_or(hosts, |domains| domains.count),
        in_network_reduction: facts.network.collnet.is_some(),
    };
    let route = match (case.limits.transport.or(assumed), path.kind) {
        _ if hosts == 1 => Route::GpuLinks,
        (Some(Wanted::Nvls), _) if joins_hosts => Route::GpuLinks,
        (None, Kind::Nvlink) => Route::GpuLinks,
        (None, Kind::Unknown)
            if joins_hosts && joined.is_none() && path.nvlink != Nvlink::ShownUnused =>
        {
            return Err(unsettled("whether NVLink or the network joined its hosts"));
        }
        _ => network,
    };
    Ok(Shape {
        collective,
        ranks: group_ranks,
        hosts,
        route,
        ring_only: facts
            .algorithm
            .as_ref()
            .is_some_and(|(value, _)| Shape::allows_only_rings(value)),
        nvls: facts.network.nvls_disabled.is_none(),
    })
}

/// Reports where the log disagrees with the hardware type that it is compared with.
fn compare_hardware(case: &mut Judgement, path: &Path, hardware: &Hardware, shape: &Shape) {
    let (facts, name) = (case.facts, &hardware.name);
    if let Some((gpu, citation)) = &facts.placement.gpu
        && !has_gpu(hardware, gpu)
    {
        let summary = format!(
            "the log's GPUs are not the {} of `{name}`, whose figures it is compared with",
            hardware.gpus.model
        );
        case.raise(
            Status::Warn,
            "hardware_mismatch",
            summary,
            "name the type of the nodes that the log comes from",
        )
        .citing([citation]);
    }
    let (used, all) = (
        shape.ranks.div_ceil(shape.hosts),
        u32::from(hardware.gpus.count.get()),
    );
    if used < all && !case.extent.is_split() {
        let summary = format!(
            "only {used} of each host's {all} GPUs took part, so the others and their NICs are untested"
        );
        case.raise(
            Status::Warn,
            "partial_node",
            summary,
            "start one rank for each GPU",
        )
        .citing(&facts.placement.size_line);
    }
    if let Some(fabric) = path
        .fabric()
        .filter(|fabric| *fabric != hardware.nics.fabric)
    {
        let summary = format!(
            "the run used {fabric}, while `{name}` is described with {}",
            hardware.nics.fabric
        );
        // The same adapters run as InfiniBand or as RoCE; EFA is other hardware.
        if fabric == Fabric::Efa || hardware.nics.fabric == Fabric::Efa {
            case.raise(
                Status::Warn,
                "hardware_mismatch",
                summary,
                "name the type of the nodes that the log comes from",
            );
        } else {
            case.run.notes.push(summary);
        }
    }
}

/// To the two decimals that nccl-tests prints, but never to zero.
pub(super) fn round(busbw: f64) -> f64 {
    ((busbw * 100.0).round() / 100.0).max(0.01)
}
