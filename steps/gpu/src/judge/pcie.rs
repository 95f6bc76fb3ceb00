//! PCIe links that are narrow or slow.

use flow_checks::{Assessment, Part, figure, warn_below};
use flow_engine::{Limits, Problem, Status};

use super::limits::GpuLimits;
use super::{check, metrics};
use crate::gpu::Gpu;

const RESEAT: &str = "power the node off and on; if the link stays so, reseat the GPU or its riser";

/// Some servers and cloud instances, such as AWS's G types, wire only this many of a card's 16 lanes.
pub(crate) const HALF_WIDTH: u64 = 8;

/// The best slot that any GPU of similar nodes has.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BestSlot {
    pub(crate) width: Option<u64>,
    pub(crate) generation: Option<u64>,
    /// Whether [`HALF_WIDTH`] may be by design: no hardware type says otherwise, and no GPU has more.
    pub(crate) may_be_half_wired: bool,
}

/// The lanes that carry a GPU's data. A GPU with NVLink C2C has one lane, which only controls it.
pub(super) fn width(gpu: &Gpu) -> Option<u64> {
    gpu.pcie
        .width
        .filter(|width| !(gpu.pcie.chip_to_chip && *width == 1))
}

/// Whether the widest link of these GPUs has [`HALF_WIDTH`].
pub(crate) fn none_is_wider<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> bool {
    gpus.into_iter().filter_map(width).max() == Some(HALF_WIDTH)
}

/// The warning for a node whose GPUs have [`HALF_WIDTH`], as those of all its peers do.
pub(crate) fn half_wired() -> Problem {
    let summary = "its GPUs have 8 of 16 PCIe lanes and no peer has more, which some cloud instances and servers have by design";
    Problem::warn("pcie_narrow", summary)
        .with_fix("if these nodes are wired so, run the playbook with `limits.pcie_width` at 8; if not, check the risers and the BIOS")
}

pub(crate) fn judge(gpus: &[Gpu], limits: &GpuLimits, best: BestSlot, assessment: &mut Assessment) {
    let floor = limits.pcie_width;
    let is_half_wired = |gpu: &Gpu| {
        best.may_be_half_wired
            && floor.is_none()
            && width(gpu) == Some(HALF_WIDTH)
            && gpu.pcie.width_max > Some(HALF_WIDTH)
    };
    for gpu in gpus {
        let part = gpu.part();
        let narrow = if is_half_wired(gpu) {
            let limits = warn_below(figure(gpu.pcie.width_max.unwrap_or_default()));
            assessment.count(&part, &metrics::PCIE_WIDTH, width(gpu), &limits);
            None
        } else {
            narrow(gpu, &part, floor, best, assessment)
        };
        let symptoms = narrow.into_iter().chain(slow(gpu, &part, best, assessment));
        assessment.findings.extend(
            symptoms.map(|(problem, evidence)| part.finding(check::PCIE, problem, &evidence)),
        );
    }
    if gpus.iter().any(is_half_wired) {
        let finding = Part::node().finding(check::PCIE, half_wired(), "link width: x8");
        assessment.findings.push(finding);
    }
}

fn at_least(floor: Option<u64>) -> Limits {
    Limits::between(floor.map(figure), None)
}

/// A GPU reports the maximum that its slot allows, so only its peers show that the slot is bad.
fn bad_slot(reason: &str, summary: String) -> (Problem, String) {
    let fix = format!("check the slot's BIOS settings; {RESEAT}");
    (Problem::fail(reason, summary).with_fix(fix), String::new())
}

fn narrow(
    gpu: &Gpu,
    part: &Part,
    floor: Option<u64>,
    best: BestSlot,
    assessment: &mut Assessment,
) -> Option<(Problem, String)> {
    let (width, slot) = (width(gpu), gpu.pcie.width_max);
    let wanted = floor.or(slot);
    if assessment.count(part, &metrics::PCIE_WIDTH, width, &at_least(wanted)) != Status::Pass {
        let (width, wanted) = width.zip(wanted)?;
        let fix = format!("{RESEAT}; if the slot is wired so, set `limits.pcie_width`");
        let problem = Problem::fail(
            "pcie_narrow",
            format!("its PCIe link has {width} of {wanted} lanes"),
        );
        return Some((problem.with_fix(fix), format!("link width: x{width}")));
    }
    let best = best.width.filter(|_| floor.is_none());
    let status = assessment.count(part, &metrics::PCIE_SLOT_WIDTH, slot, &at_least(best));
    let (own, best) = slot.zip(best).filter(|_| status != Status::Pass)?;
    let summary = format!("its slot allows {own} PCIe lanes, and a peer's allows {best}");
    Some(bad_slot("pcie_narrow", summary))
}

fn slow(
    gpu: &Gpu,
    part: &Part,
    best: BestSlot,
    assessment: &mut Assessment,
) -> Option<(Problem, String)> {
    let (pcie, slot) = (&gpu.pcie, gpu.pcie.generation_max?);
    let limits = at_least(best.generation);
    if assessment.count(part, &metrics::PCIE_GENERATION, Some(slot), &limits) != Status::Pass {
        let best = best.generation?;
        let summary = format!("its slot allows PCIe generation {slot}, and a peer's allows {best}");
        return Some(bad_slot("pcie_slow", summary));
    }
    // An idle GPU rests at a lower generation.
    let is_loaded = gpu.clocks.busy == Some(true) && !pcie.chip_to_chip;
    let now = pcie.generation.filter(|_| is_loaded)?;
    let metric = &metrics::PCIE_GENERATION_UNDER_LOAD;
    let status = assessment.count(part, metric, Some(now), &warn_below(figure(slot)));
    let summary = format!("under load, its PCIe link runs at generation {now} of {slot}");
    (status != Status::Pass).then(|| {
        (
            Problem::new(status, "pcie_slow", summary).with_fix(RESEAT),
            format!("link generation: {now}"),
        )
    })
}
