//! Compares one node's GPUs with what it should have.

use flow_checks::{Assessment, Part};
use flow_engine::{Finding, Problem};

use super::collect::{AMD_METRIC, LOG, NVLINK_ERRORS, NVLINKS, NodeGpus, QUERY};
use super::fleet::ExpectedGpus;
use super::{GpuCheck, count, rise};
use crate::gpu::Gpu;
use crate::judge::xid::LogWindow;
use crate::judge::{check, health, memory, nvlink, pcie, smi_errors, version, xid};
use crate::read::kernel;

pub(super) fn judge(node: &NodeGpus, expected: &ExpectedGpus, params: &GpuCheck) -> Assessment {
    // `skip` does not apply to the number of GPUs, or to a tool that fails.
    let mut assessment = Assessment::default();
    assessment.findings = smi_errors::judge(&node.smi);
    if assessment.findings.is_empty() {
        assessment.findings.extend(tool_failure(node));
    }
    // If the tool failed and listed no GPU, every further check would only repeat that.
    if assessment.findings.is_empty() || !node.gpus.is_empty() {
        count::judge(node, expected, &mut assessment);
    }
    let mut optional = Assessment::default();
    optional.findings = xids(node, params);
    if !node.gpus.is_empty() {
        optional.findings.extend(software(node, expected, params));
        health::judge(&node.gpus, &params.limits, &mut optional);
        pcie::judge(
            &node.gpus,
            &params.limits,
            expected.best_slot,
            &mut optional,
        );
        links(node, expected, &mut optional);
        optional.findings.extend(unmeasured(node));
        if let Some(since) = &params.since {
            rise::judge(node, since, &mut optional);
        }
    }
    assessment.add_wanted(optional, |check| params.includes(check));
    assessment
}

/// A tool that hung or failed, without an error message that `smi_errors` knows.
fn tool_failure(node: &NodeGpus) -> Option<Finding> {
    let (command, tool) = if node.amd {
        (AMD_METRIC, "amd-smi")
    } else {
        (QUERY, "nvidia-smi")
    };
    let output = node.answer.output.of(command)?;
    let problem = if output.timed_out() {
        Problem::fail(
            "gpu_hung",
            format!("{tool} hangs, as it does on a GPU that has stopped answering"),
        )
        .with_fix("reboot the node; if this comes back, look for Xids")
    } else if output.code == 0 || node.amd {
        return None;
    } else if output.not_found() {
        Problem::error("tool_missing", "the host has no nvidia-smi, or no shell")
            .with_fix("install the driver, or set `smi_image` to a CUDA image")
    } else {
        Problem::error(
            "query_failed",
            "nvidia-smi failed, so the GPUs were not measured",
        )
        .with_fix("run nvidia-smi on the node, and read its message")
    };
    Some(Part::node().finding(check::COUNT, problem, &node.answer.trouble(command)))
}

fn software(node: &NodeGpus, expected: &ExpectedGpus, params: &GpuCheck) -> Vec<Finding> {
    let floor = if node.amd {
        &params.min_amd_driver
    } else {
        &params.min_driver
    };
    let differs = |what: &str, own: Option<&String>, usual: Option<&String>| {
        let (own, usual) = own.zip(usual).filter(|(own, usual)| own != usual)?;
        let problem = Problem::warn(
            &format!("{}_differs", what.to_lowercase()),
            format!("its {what} is {own}, and the commonest is {usual}"),
        );
        Some(Part::node().finding(
            check::DRIVER,
            problem.with_fix(format!("bring all nodes to one {what}")),
            &format!("{what}: {own}"),
        ))
    };
    let driver = version::judge(node.driver.as_deref(), floor).or_else(|| {
        differs(
            "driver",
            node.driver.as_ref(),
            expected.drivers[usize::from(node.amd)].as_ref(),
        )
    });
    let vbios = node
        .gpus
        .iter()
        .find_map(|gpu| differs("VBIOS", gpu.vbios.as_ref(), expected.vbios.as_ref()));
    driver.into_iter().chain(vbios).collect()
}

fn links(node: &NodeGpus, expected: &ExpectedGpus, assessment: &mut Assessment) {
    /// The exit code of `nvidia-smi` for what a device does not have.
    const NOT_SUPPORTED: i32 = 3;
    let failed = |command, why| not_measured(check::NVLINK, why, &node.answer.trouble(command));
    let links = match &node.links {
        _ if node.amd || node.gpus.iter().all(|gpu| gpu.vgpu) => return,
        None => return (assessment.findings).push(failed(NVLINKS, "nvidia-smi nvlink failed")),
        Some(links) => links,
    };
    let has_links = links.iter().any(|links| links.up() > 0);
    let wanted = if expected.bridges_are_optional && !has_links {
        0
    } else {
        expected.nvlinks
    };
    nvlink::judge(links, wanted, expected.nvlink_rate, assessment);
    // A link that was retrained long ago may be healthy now. `since` fails it if the count rises.
    for links in links {
        nvlink::errors(links, false, assessment);
    }
    let counters = node.answer.output.of(NVLINK_ERRORS);
    if has_links && counters.is_none_or(|output| ![0, NOT_SUPPORTED].contains(&output.code)) {
        assessment.findings.push(failed(
            NVLINK_ERRORS,
            "the links' error counters cannot be read",
        ));
    }
}

fn xids(node: &NodeGpus, params: &GpuCheck) -> Vec<Finding> {
    let Some((log, uptime)) = node.answer.text(LOG).zip(node.uptime) else {
        return vec![not_measured(
            check::XID,
            "the kernel log cannot be read",
            &node.answer.trouble(LOG),
        )];
    };
    let elapsed = params
        .since
        .as_ref()
        .and_then(|since| rise::elapsed(node, since))
        .unwrap_or(0.0);
    let clock = LogWindow {
        uptime,
        window: params.xid_window.0.as_secs_f64().max(elapsed),
    };
    let mut findings = xid::judge(&kernel::events(log), &node.gpus, &node.bus, Some(clock));
    findings.extend(kernel::start(log, uptime).and_then(|start| xid::wrapped(start, clock)));
    findings
}

fn not_measured(check: &str, why: &str, evidence: &str) -> Finding {
    let problem = Problem::unsupported(
        &format!("{check}_unmeasured"),
        format!("`{check}` was not measured: {why}"),
    );
    Part::node().finding(
        check,
        problem.with_fix(format!(
            "give the tool what it lacks, or leave the check out with `skip: [{check}]`"
        )),
        evidence,
    )
}

/// The checks for which the tools showed no value on some GPU.
fn checks_without_values(node: &NodeGpus) -> impl Iterator<Item = &'static str> + use<> {
    let some = |lacks: fn(&Gpu) -> bool| {
        node.gpus
            .iter()
            .any(|gpu| gpu.errors.is_empty() && lacks(gpu))
    };
    let should_count = node.amd || some(counts_errors);
    let gaps = [
        (
            check::ECC,
            should_count
                && some(|gpu| {
                    gpu.ecc.uncorrected_volatile.is_none()
                        && (counts_errors(gpu) || gpu.ecc.mode.is_none())
                }),
        ),
        (
            check::REMAP,
            should_count
                && some(|gpu| {
                    gpu.repairs
                        .remap_pending
                        .or(gpu.repairs.retirement_pending)
                        .is_none()
                        && (counts_errors(gpu) || gpu.ecc.mode.is_none())
                }),
        ),
        (
            check::THROTTLING,
            some(|gpu| gpu.clocks.throttling.is_none() && gpu.clocks.margin.is_none()),
        ),
        (
            check::PCIE,
            some(|gpu| gpu.pcie.width.is_none() && !gpu.pcie.chip_to_chip),
        ),
        (
            check::FABRIC,
            node.amd && node.gpus.len() > 1 && some(|gpu| !gpu.fabric.xgmi_shown),
        ),
    ];
    gaps.into_iter()
        .filter_map(|(check, has_gap)| has_gap.then_some(check))
}

fn is_vgpu_guest(node: &NodeGpus) -> bool {
    !node.gpus.is_empty() && node.gpus.iter().all(|gpu| gpu.vgpu)
}

/// The checks that cannot be made on this node by design, because it is the guest of a vGPU.
pub(super) fn hidden_by_host(node: &NodeGpus) -> impl Iterator<Item = &'static str> + use<> {
    let hidden = is_vgpu_guest(node).then(|| checks_without_values(node));
    hidden.into_iter().flatten()
}

/// Reports what the tools did not show. A GPU that has no ECC, or has it off, only gets a warning.
fn unmeasured(node: &NodeGpus) -> Vec<Finding> {
    let why = if node.amd && node.answer.text(AMD_METRIC).is_none() {
        "sysfs does not show it, and neither the host nor `smi_image` has amd-smi"
    } else {
        "the driver shows no value"
    };
    let gaps: Vec<&str> = checks_without_values(node).collect();
    let unexplained = gaps.iter().filter(|_| !is_vgpu_guest(node));
    let mut findings: Vec<Finding> = unexplained
        .map(|check| not_measured(check, why, ""))
        .collect();
    if !gaps.contains(&check::ECC) {
        findings.extend(memory::missing_ecc_counts(&node.gpus));
    }
    findings
}

/// Under MIG, the driver hides some of the counts.
fn counts_errors(gpu: &Gpu) -> bool {
    gpu.ecc.mode.as_deref() == Some("Enabled") && !gpu.is_partitioned()
}
