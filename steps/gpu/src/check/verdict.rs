//! Holds one node's GPUs against what it should have.

use flow_checks::Part;
use flow_engine::{Finding, Problem, Status};

use super::collect::{AMD_METRIC, LOG, NVLINK_ERRORS, NVLINKS, QUERY, Seen};
use super::fleet::Expected;
use super::{Params, count, rise};
use crate::gpu::Gpu;
use crate::judge::xid::Clock;
use crate::judge::{check, health, nvlink, pcie, version, xid};
use crate::read::kernel;

pub(super) fn judge(seen: &Seen, expected: &Expected, params: &Params) -> Vec<Finding> {
    let mut findings = health::failures(&seen.smi);
    if findings.is_empty() {
        findings.extend(silence(seen));
    }
    // Without a list of the GPUs, each further check would only repeat that.
    if findings.is_empty() || !seen.gpus.is_empty() {
        let missing = count::judge(seen, expected, &findings);
        findings.extend(missing);
    }
    let mut optional = xids(seen, params);
    if !seen.gpus.is_empty() {
        optional.extend(software(seen, expected, params));
        optional.extend(health::judge(&seen.gpus, &params.limits));
        optional.extend(pcie::judge(&seen.gpus, &params.limits, expected.pcie));
        optional.extend(links(seen, expected));
        optional.extend(unmeasured(seen));
        optional.extend(
            params
                .since
                .iter()
                .flat_map(|since| rise::judge(seen, since)),
        );
    }
    findings.extend(
        optional
            .into_iter()
            .filter(|finding| params.wants(finding.check.as_deref().unwrap_or_default())),
    );
    findings
}

/// A tool that failed without words that explain it.
fn silence(seen: &Seen) -> Option<Finding> {
    let (command, tool) = if seen.amd {
        (AMD_METRIC, "amd-smi")
    } else {
        (QUERY, "nvidia-smi")
    };
    let output = seen.answer.output.of(command)?;
    let problem = if output.timed_out() {
        Problem::fail(
            "gpu_hung",
            format!("{tool} hangs, as it does on a GPU that has stopped answering"),
        )
        .with_fix("reboot the node; if this comes back, look for Xids")
    } else if output.code == 0 || seen.amd {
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
    Some(Part::node().finding(check::COUNT, problem, &seen.answer.trouble(command)))
}

fn software(seen: &Seen, expected: &Expected, params: &Params) -> Vec<Finding> {
    let floor = if seen.amd {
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
    let driver = version::judge(seen.driver.as_deref(), floor).or_else(|| {
        differs(
            "driver",
            seen.driver.as_ref(),
            expected.drivers[usize::from(seen.amd)].as_ref(),
        )
    });
    let vbios = seen
        .gpus
        .iter()
        .find_map(|gpu| differs("VBIOS", gpu.vbios.as_ref(), expected.vbios.as_ref()));
    driver.into_iter().chain(vbios).collect()
}

fn links(seen: &Seen, expected: &Expected) -> Vec<Finding> {
    /// The exit code of `nvidia-smi` for what a device does not have.
    const NOT_SUPPORTED: i32 = 3;
    let failed = |command, why| not_measured(check::NVLINK, why, &seen.answer.trouble(command));
    let links = match &seen.links {
        _ if seen.amd || seen.gpus.iter().all(|gpu| gpu.vgpu) => return Vec::new(),
        None => return vec![failed(NVLINKS, "nvidia-smi nvlink failed")],
        Some(links) => links,
    };
    let has_links = links.iter().any(|links| links.up() > 0);
    let wanted = if expected.bridges_are_optional && !has_links {
        0
    } else {
        expected.nvlinks
    };
    let mut findings = nvlink::judge(links, wanted, expected.nvlink_rate);
    // A retraining of long ago does not condemn a link. A rise of the count does.
    findings.extend(
        links
            .iter()
            .filter_map(|links| nvlink::errors(links, Status::Warn)),
    );
    let counters = seen.answer.output.of(NVLINK_ERRORS);
    if has_links && counters.is_none_or(|output| ![0, NOT_SUPPORTED].contains(&output.code)) {
        findings.push(failed(
            NVLINK_ERRORS,
            "the links' error counters cannot be read",
        ));
    }
    findings
}

fn xids(seen: &Seen, params: &Params) -> Vec<Finding> {
    let Some((log, uptime)) = seen.answer.text(LOG).zip(seen.uptime) else {
        return vec![not_measured(
            check::XID,
            "the kernel log cannot be read",
            &seen.answer.trouble(LOG),
        )];
    };
    let elapsed = params
        .since
        .as_ref()
        .and_then(|since| rise::elapsed(seen, since))
        .unwrap_or(0.0);
    let clock = Clock {
        uptime,
        window: params.xid_window.0.as_secs_f64().max(elapsed),
    };
    let mut findings = xid::judge(&kernel::events(log), &seen.gpus, &seen.bus, Some(clock));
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

/// What the tools did not show. A GPU that has no ECC, or has it off, is only worth a warning.
fn unmeasured(seen: &Seen) -> Vec<Finding> {
    let some = |lacks: fn(&Gpu) -> bool| {
        seen.gpus
            .iter()
            .any(|gpu| gpu.errors.is_empty() && lacks(gpu))
    };
    let should_count = seen.amd || some(counts_errors);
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
            seen.amd && seen.gpus.len() > 1 && some(|gpu| !gpu.fabric.xgmi_shown),
        ),
    ];
    let why = if seen.amd && seen.answer.text(AMD_METRIC).is_none() {
        "sysfs does not show it, and neither the host nor `smi_image` has amd-smi"
    } else {
        "the driver shows no value"
    };
    let finding = |check: &str| {
        if !seen.gpus.iter().all(|gpu| gpu.vgpu) {
            return not_measured(check, why, "");
        }
        let problem = Problem::warn(
            "hidden_by_host",
            format!("`{check}` was not measured: the guest of a vGPU cannot see it"),
        )
        .with_fix("check the physical GPU on its host");
        Part::node().finding(check, problem, "")
    };
    let mut findings: Vec<Finding> = gaps
        .iter()
        .filter(|(_, gap)| *gap)
        .map(|(check, _)| finding(check))
        .collect();
    if !gaps[0].1 {
        findings.extend(health::uncounted_ecc(&seen.gpus));
    }
    findings
}

/// Under MIG, the driver hides some of the counts.
fn counts_errors(gpu: &Gpu) -> bool {
    gpu.ecc.mode.as_deref() == Some("Enabled") && !gpu.is_partitioned()
}
