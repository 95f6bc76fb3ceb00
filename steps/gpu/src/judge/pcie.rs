//! PCIe links that are narrow or slow.

use flow_checks::{Part, given};
use flow_engine::{Finding, Problem};

use super::check;
use super::limits::Limits;
use crate::gpu::Gpu;

const RESEAT: &str = "power the node off and on; if the link stays so, reseat the GPU or its riser";

/// The lanes that some servers and cloud instances, such as AWS's G types, wire to a card of 16.
pub(crate) const HALF_WIDTH: u64 = 8;

/// The best slot that a GPU's peers have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peers {
    pub(crate) width: Option<u64>,
    pub(crate) generation: Option<u64>,
    /// Whether [`HALF_WIDTH`] may be all that is wired: no type says otherwise, and no peer has more.
    pub(crate) may_be_half_wired: bool,
}

/// The lanes that carry a GPU's data. Beside NVLink C2C, its single lane only controls it.
pub(super) fn width(gpu: &Gpu) -> Option<u64> {
    gpu.pcie
        .width
        .filter(|width| !(gpu.pcie.chip_to_chip && *width == 1))
}

/// Whether the widest link of these GPUs has [`HALF_WIDTH`].
pub(crate) fn none_is_wider<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> bool {
    gpus.into_iter().filter_map(width).max() == Some(HALF_WIDTH)
}

/// What to say of a node whose GPUs have [`HALF_WIDTH`], as all of their peers do.
pub(crate) fn half_wired() -> Problem {
    let summary = "its GPUs have 8 of 16 PCIe lanes and no peer has more, which some cloud instances and servers have by design";
    Problem::warn("pcie_narrow", summary)
        .with_fix("if these nodes are wired so, run the playbook with `limits.pcie_width` at 8; if not, check the risers and the BIOS")
}

pub(crate) fn judge(gpus: &[Gpu], limits: &Limits, peers: Peers) -> Vec<Finding> {
    let floor = given(limits.pcie_width);
    let is_half_wired = |gpu: &Gpu| {
        peers.may_be_half_wired
            && floor.is_none()
            && width(gpu) == Some(HALF_WIDTH)
            && gpu.pcie.width_max > Some(HALF_WIDTH)
    };
    let mut findings = Vec::new();
    for gpu in gpus {
        let narrow = narrow(gpu, floor, peers).filter(|_| !is_half_wired(gpu));
        let symptoms = narrow.into_iter().chain(slow(gpu, peers));
        findings.extend(
            symptoms.map(|(problem, evidence)| gpu.part().finding(check::PCIE, problem, &evidence)),
        );
    }
    if gpus.iter().any(is_half_wired) {
        findings.push(Part::node().finding(check::PCIE, half_wired(), "link width: x8"));
    }
    findings
}

fn below(own: Option<u64>, wanted: Option<u64>) -> Option<(u64, u64)> {
    own.zip(wanted).filter(|(own, wanted)| own < wanted)
}

/// A GPU's best link is already capped by its slot, so only its peers show that the slot is bad.
fn bad_slot(reason: &str, summary: String) -> (Problem, String) {
    let fix = format!("check the slot's BIOS settings; {RESEAT}");
    (Problem::fail(reason, summary).with_fix(fix), String::new())
}

fn narrow(gpu: &Gpu, floor: Option<u64>, peers: Peers) -> Option<(Problem, String)> {
    if let Some((width, wanted)) = below(width(gpu), floor.or(gpu.pcie.width_max)) {
        let fix = format!("{RESEAT}; if the slot is wired so, set `limits.pcie_width`");
        let problem = Problem::fail(
            "pcie_narrow",
            format!("its PCIe link has {width} of {wanted} lanes"),
        );
        return Some((problem.with_fix(fix), format!("link width: x{width}")));
    }
    let (own, best) = below(gpu.pcie.width_max, peers.width).filter(|_| floor.is_none())?;
    let summary = format!("its slot allows {own} PCIe lanes, and a peer's allows {best}");
    Some(bad_slot("pcie_narrow", summary))
}

fn slow(gpu: &Gpu, peers: Peers) -> Option<(Problem, String)> {
    let pcie = &gpu.pcie;
    if let Some((own, best)) = below(pcie.generation_max, peers.generation) {
        let summary = format!("its slot allows PCIe generation {own}, and a peer's allows {best}");
        return Some(bad_slot("pcie_slow", summary));
    }
    // An idle GPU rests at a lower generation.
    let is_loaded = gpu.clocks.busy == Some(true) && !pcie.chip_to_chip;
    let (now, best) = below(pcie.generation, pcie.generation_max).filter(|_| is_loaded)?;
    let summary = format!("under load, its PCIe link runs at generation {now} of {best}");
    Some((
        Problem::warn("pcie_slow", summary).with_fix(RESEAT),
        format!("link generation: {now}"),
    ))
}
