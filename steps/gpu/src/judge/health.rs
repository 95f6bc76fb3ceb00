//! The health of single GPUs, from what they say of themselves.

use std::collections::HashSet;

use flow_checks::{Part, pci};
use flow_engine::text::{count, some_of};
use flow_engine::{Component, Finding, Problem, Status};

use super::limits::{Limits, corrected_dram};
use super::{REPLACE, RESET, check};
use crate::gpu::Gpu;
use crate::read::nvidia_smi::Smi;

/// A check's name, what is wrong, and the values that show it.
type Symptom = (&'static str, Problem, String);

pub(crate) fn judge(gpus: &[Gpu], limits: &Limits) -> Vec<Finding> {
    let mut findings = Vec::new();
    for gpu in gpus {
        let symptoms = [
            answers(gpu),
            ecc(gpu, limits),
            repairs(gpu, limits),
            slowdown(gpu),
            sensor(gpu),
            license(gpu),
            fabric(gpu),
        ];
        findings.extend(
            symptoms
                .into_iter()
                .flatten()
                .map(|(check, problem, evidence)| gpu.part().finding(check, problem, &evidence)),
        );
    }
    findings
}

/// Tells of the GPUs whose memory errors nobody counted, which is not the same as having none. It
/// is only a warning where ECC is off, the GPU has none, or the counts were not asked for.
pub(crate) fn uncounted_ecc(gpus: &[Gpu]) -> Option<Finding> {
    let is_counted = |gpu: &&Gpu| gpu.ecc.uncorrected_volatile.is_some();
    let is_off = |gpu: &Gpu| gpu.ecc.mode.as_deref() == Some("Disabled");
    let counting_models: HashSet<_> = gpus
        .iter()
        .filter(is_counted)
        .map(|gpu| &gpu.name)
        .collect();
    let is_withheld = |gpu: &&Gpu| {
        (gpu.ecc.expected || counting_models.contains(&gpu.name))
            && !is_off(gpu)
            && !gpu.is_partitioned()
    };
    let uncounted = gpus
        .iter()
        .filter(|gpu| !is_counted(gpu) && gpu.errors.is_empty());
    let (withheld, others): (Vec<&Gpu>, Vec<&Gpu>) = uncounted.partition(is_withheld);
    let (status, uncounted) = if withheld.is_empty() {
        (Status::Warn, others)
    } else {
        (Status::Unsupported, withheld)
    };
    let first = uncounted.first()?;
    let name = |gpu: &&Gpu| {
        gpu.index
            .map_or("a GPU".to_owned(), |index| format!("gpu{index}"))
    };
    let names = some_of(uncounted.iter().map(name), 8);
    let problem = if is_off(first) {
        Problem::warn(
            "ecc_off",
            format!("ECC is off on {names}, so memory errors go uncounted"),
        )
        .with_fix("turn it on with `nvidia-smi -e 1`, and reboot")
    } else {
        let summary =
            format!("no ECC counts are shown for {names}, so memory errors were not measured");
        Problem::new(status, "ecc_unmeasured", summary).with_fix(
            "if the GPU has ECC, read its counts with `nvidia-smi -q` or `amd-smi metric --ecc`",
        )
    };
    let mode = first.ecc.mode.as_deref().unwrap_or("not shown");
    Some(Part::node().finding(check::ECC, problem, &format!("ECC mode: {mode}")))
}

/// Judges what `nvidia-smi` says in place of its values.
pub(crate) fn failures(smi: &Smi) -> Vec<Finding> {
    let failure = |line: &String| {
        let mut words = line
            .split([' ', '(', ')'])
            .map(|word| word.trim_start_matches("GPU").trim_end_matches(':'));
        let bus_id = words.find(|word| pci::address(word).is_some());
        let index = line
            .split_once("for GPU")
            .and_then(|(_, rest)| rest.split_once(": ")?.0.parse::<u64>().ok());
        let gpu = Part::new(Component::Gpu, index.map(|index| format!("gpu{index}")))
            .with("bus_id", bus_id);
        let named = format!("the GPU at {}", bus_id.unwrap_or("an unknown address"));
        let (part, check, problem) = if line.contains("device handle") {
            (
                gpu,
                check::COUNT,
                Problem::fail("gpu_lost", format!("{named} does not answer"))
                    .with_fix("reboot the node; if that does not last, reseat or replace the GPU"),
            )
        } else if line.contains("infoROM") {
            (
                gpu,
                check::ECC,
                Problem::fail(
                    "inforom_corrupt",
                    format!("the infoROM of {named} is corrupt"),
                )
                .with_fix(REPLACE),
            )
        } else if line.contains("No devices") {
            (
                Part::node(),
                check::COUNT,
                Problem::fail("gpu_missing", "the driver finds no GPU")
                    .with_fix("look for NVRM lines in the kernel log"),
            )
        } else if line.contains("mismatch") {
            (
                Part::node(),
                check::DRIVER,
                Problem::fail(
                    "driver_mismatch",
                    "the loaded driver and its libraries differ in version",
                )
                .with_fix("reboot the node, to load the driver that is installed"),
            )
        } else if line.contains("valid field") {
            (
                Part::node(),
                check::ECC,
                Problem::error(
                    "query_failed",
                    "nvidia-smi refused the query, so nothing was measured",
                )
                .with_fix("ask only for fields in `nvidia-smi --help-query-gpu`"),
            )
        } else {
            (
                Part::node(),
                check::DRIVER,
                Problem::fail("driver_down", "nvidia-smi cannot reach the driver").with_fix(
                    "load the NVIDIA driver; in a container, check its access to the devices",
                ),
            )
        };
        part.finding(check, problem, line)
    };
    let damage = smi.damage.iter().map(|why| {
        Part::node().finding(
            check::COUNT,
            Problem::error(
                "incomplete_output",
                format!("nvidia-smi's output is incomplete: {why}"),
            ),
            "",
        )
    });
    smi.failures.iter().map(failure).chain(damage).collect()
}

fn answers(gpu: &Gpu) -> Option<Symptom> {
    let evidence: Vec<String> = gpu
        .errors
        .iter()
        .map(|(field, error)| format!("{field}: {error}"))
        .collect();
    let says = |words: &str| gpu.errors.iter().any(|(_, error)| error.contains(words));
    let problem = if let Some(action) = gpu
        .recovery_action
        .as_ref()
        .filter(|action| *action != "None")
    {
        let problem = Problem::fail(
            "recovery_needed",
            format!("the driver asks for recovery: {action}"),
        )
        .with_fix(RESET);
        return Some((check::COUNT, problem, format!("recovery action: {action}")));
    } else if says("reset") {
        Problem::fail("recovery_needed", "the GPU needs a reset").with_fix(RESET)
    } else if says("lost") || says("Unknown") || says("ERR!") {
        Problem::fail(
            "gpu_lost",
            format!(
                "the GPU fails to answer for {}",
                count(evidence.len(), "value")
            ),
        )
        .with_fix(RESET)
    } else {
        Problem::error(
            "query_failed",
            format!("{} could not be read", count(gpu.errors.len(), "value")),
        )
        .with_fix("run nvidia-smi as root")
    };
    (!evidence.is_empty()).then(|| (check::COUNT, problem, evidence.join("\n")))
}

fn above(value: Option<u64>, limit: u64) -> Option<u64> {
    value.filter(|value| *value > limit)
}

fn ecc(gpu: &Gpu, limits: &Limits) -> Option<Symptom> {
    let ecc = &gpu.ecc;
    let watch = "watch the count, and run the `burn-in` playbook on this node";
    let uncorrected = limits.uncorrected.unwrap_or(0);
    let beyond = |count, limit: Option<u64>| above(count, limit?);
    let corrected = |errors: u64, status| {
        let problem = Problem::new(
            status,
            "ecc_corrected",
            format!("{errors} ECC errors were corrected"),
        );
        (problem.with_fix(watch), format!("correctable: {errors}"))
    };
    let (problem, evidence) = if ecc.sram_threshold_exceeded == Some(true) {
        (
            Problem::fail(
                "ecc_uncorrected",
                "uncorrectable SRAM errors have passed NVIDIA's threshold",
            )
            .with_fix(REPLACE),
            "SRAM threshold exceeded: Yes".to_owned(),
        )
    } else if let Some(errors) = above(ecc.uncorrected_volatile, uncorrected) {
        (
            Problem::fail(
                "ecc_uncorrected",
                format!("uncorrectable ECC errors since the driver started: {errors}"),
            )
            .with_fix(RESET),
            format!("volatile uncorrectable: {errors}"),
        )
    } else if let Some(errors) = beyond(ecc.corrected_sram, limits.corrected_sram)
        .or(beyond(corrected_dram(gpu), limits.corrected_dram))
    {
        corrected(errors, Status::Fail)
    } else if let Some(errors) = above(ecc.deferred, uncorrected) {
        (
            Problem::warn(
                "ecc_deferred",
                format!("uncorrectable ECC errors in data that was not read yet: {errors}"),
            )
            .with_fix(RESET),
            format!("deferred: {errors}"),
        )
    } else if let Some(errors) = above(ecc.uncorrected_aggregate, uncorrected) {
        (
            Problem::warn(
                "ecc_history",
                format!("uncorrectable ECC errors over the GPU's life: {errors}"),
            )
            .with_fix(watch),
            format!("aggregate uncorrectable: {errors}"),
        )
    } else {
        let (sram, dram) = (
            limits.corrected_sram.unwrap_or(10_000),
            limits.corrected_dram.unwrap_or(20_000_000),
        );
        corrected(
            above(ecc.corrected_sram, sram).or(above(corrected_dram(gpu), dram))?,
            Status::Warn,
        )
    };
    Some((check::ECC, problem, evidence))
}

fn repairs(gpu: &Gpu, limits: &Limits) -> Option<Symptom> {
    let repairs = &gpu.repairs;
    let (problem, evidence) = if repairs.remap_failure == Some(true) {
        (
            Problem::fail("remap_failed", "a bad row of memory could not be remapped")
                .with_fix(REPLACE),
            "remapping failure: Yes".to_owned(),
        )
    } else if repairs.unrepairable == Some(true) {
        (
            Problem::fail("remap_failed", "bad memory cannot be taken out of use")
                .with_fix(REPLACE),
            "unrepairable memory: Yes".to_owned(),
        )
    } else if let Some(rows) = above(
        repairs.remap_uncorrectable,
        limits.remapped_rows.unwrap_or(511),
    ) {
        (
            Problem::fail(
                "memory_worn",
                format!("{rows} rows of memory have been remapped"),
            )
            .with_fix(REPLACE),
            format!("remapped rows, uncorrectable: {rows}"),
        )
    } else if let Some(pages) = above(repairs.retired_pages, limits.retired_pages.unwrap_or(61)) {
        (
            Problem::fail(
                "memory_worn",
                format!("{pages} pages of memory have been retired"),
            )
            .with_fix(REPLACE),
            format!("retired pages: {pages}"),
        )
    } else if repairs.remap_pending == Some(true) {
        (
            Problem::fail(
                "remap_pending",
                "bad rows of memory wait for a reset to be remapped",
            )
            .with_fix(RESET),
            "remapped rows, pending: Yes".to_owned(),
        )
    } else if repairs.retirement_pending == Some(true) {
        (
            Problem::fail(
                "remap_pending",
                "bad memory waits for a reset to be retired",
            )
            .with_fix(RESET),
            "retirement pending: Yes".to_owned(),
        )
    } else {
        return None;
    };
    Some((check::REMAP, problem, evidence))
}

pub(crate) fn slowdown(gpu: &Gpu) -> Option<Symptom> {
    let clocks = &gpu.clocks;
    let cooling = "check the node's fans, airflow and heat sinks";
    let heat = clocks
        .temperature
        .map(|degrees| format!("temperature: {degrees} C"))
        .unwrap_or_default();
    let reasons = clocks.throttling.as_deref().unwrap_or_default().join(", ");
    if reasons.is_empty() {
        let margin = clocks.margin.filter(|margin| *margin <= 0)?;
        return Some((
            check::THROTTLING,
            Problem::fail("too_hot", "the GPU has no thermal margin left").with_fix(cooling),
            format!("margin: {margin} C\n{heat}"),
        ));
    }
    let fix = if reasons.contains("therm") {
        cooling
    } else {
        "check the node's power supplies and cables, then its cooling"
    };
    Some((
        check::THROTTLING,
        Problem::fail("throttled", format!("the GPU is slowed down by {reasons}")).with_fix(fix),
        format!("active: {reasons}\n{heat}"),
    ))
}

/// Without a licence, the driver of a vGPU slows it down after some minutes.
fn license(gpu: &Gpu) -> Option<Symptom> {
    let state = gpu
        .license
        .as_ref()
        .filter(|state| state.starts_with("Unlicensed"))?;
    let problem = if state.contains("(Unrestricted)") {
        Problem::warn(
            "unlicensed",
            "the vGPU has no license, and the driver will slow it down",
        )
    } else {
        Problem::fail(
            "unlicensed",
            "the vGPU has no license, and the driver slows it down",
        )
    };
    let fix = "check the client token, the license server and the log of nvidia-gridd";
    Some((
        check::DRIVER,
        problem.with_fix(fix),
        format!("license status: {state}"),
    ))
}

fn sensor(gpu: &Gpu) -> Option<Symptom> {
    let sensor = gpu.silent_sensor.filter(|_| gpu.errors.is_empty())?;
    let problem = Problem::warn(
        "sensor_unread",
        format!("its {sensor} sensor does not answer"),
    )
    .with_fix("if this lasts, look for Xids in the kernel log, and reset the GPU");
    Some((check::THROTTLING, problem, format!("{sensor}: ERR!")))
}

fn fabric(gpu: &Gpu) -> Option<Symptom> {
    let fabric = &gpu.fabric;
    let other_than = |value: &Option<String>, good: &str| {
        value
            .clone()
            .filter(|value| !value.to_lowercase().contains(good))
    };
    let manager = "start or restart the fabric manager, and read its log";
    let links =
        "reset the node's GPUs; if this stays, have the baseboard or the switch tray inspected";
    let (problem, evidence) = if let Some(state) = other_than(&fabric.state, "completed") {
        (
            Problem::fail(
                "fabric_down",
                "the GPU has not joined the NVLink fabric, so CUDA fails with error 802",
            )
            .with_fix(manager),
            format!("fabric state: {state}"),
        )
    } else if let Some(status) = other_than(&fabric.status, "success") {
        (
            Problem::fail("fabric_down", "the GPU failed to join the NVLink fabric")
                .with_fix(manager),
            format!("fabric status: {status}"),
        )
    } else if fabric.health.as_deref() == Some("Unhealthy") {
        (
            Problem::fail("fabric_unhealthy", "the GPU's NVLink fabric is unhealthy")
                .with_fix(links),
            "fabric health: Unhealthy".to_owned(),
        )
    } else if !fabric.broken.is_empty() {
        (
            Problem::fail("fabric_unhealthy", "a link to the other GPUs is broken").with_fix(links),
            fabric.broken.join("\n"),
        )
    } else {
        let health = other_than(&fabric.health, "healthy")
            .or(fabric.degraded.then(|| "Degraded".to_owned()))?;
        (
            Problem::warn(
                "fabric_degraded",
                "the GPU's NVLink fabric runs below its capacity",
            )
            .with_fix(links),
            format!("fabric health: {health}"),
        )
    };
    Some((check::FABRIC, problem, evidence))
}
