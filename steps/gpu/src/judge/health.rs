//! The health of single GPUs, from what they report about themselves.

use flow_checks::{Assessment, Part, figure};
use flow_engine::text::count;
use flow_engine::{Limits, Problem, Status};

use super::limits::GpuLimits;
use super::{RESET, check, memory, metrics};
use crate::gpu::Gpu;

/// A check's name, what is wrong, and the values that show it.
type Symptom = (&'static str, Problem, String);

pub(crate) fn judge(gpus: &[Gpu], limits: &GpuLimits, assessment: &mut Assessment) {
    for gpu in gpus {
        let part = gpu.part();
        let finding = |(check, problem, evidence): Symptom| part.finding(check, problem, &evidence);
        assessment.findings.extend(unresponsive(gpu).map(finding));
        memory::judge(gpu, &part, limits, assessment);
        measure_heat(gpu, &part, assessment);
        let symptoms = [slowdown(gpu), sensor(gpu), license(gpu), fabric(gpu)];
        (assessment.findings).extend(symptoms.into_iter().flatten().map(finding));
    }
}

/// A GPU slows itself down when its thermal margin reaches 0 degrees.
fn margin_limits() -> Limits {
    Limits::at_least(1.0)
}

fn margin(gpu: &Gpu) -> Option<f64> {
    let margin = gpu.clocks.margin?;
    let degrees = figure(margin.unsigned_abs());
    Some(if margin < 0 { -degrees } else { degrees })
}

/// The temperature has no limit of its own, because each model of GPU tolerates a different one.
fn measure_heat(gpu: &Gpu, part: &Part, assessment: &mut Assessment) {
    let temperature = gpu.clocks.temperature;
    assessment.count(part, &metrics::TEMPERATURE, temperature, &Limits::default());
    if let Some(margin) = margin(gpu) {
        assessment.measure(part, &metrics::THERMAL_MARGIN, margin, &margin_limits());
    }
}

/// A GPU that needs a reset, or whose values could not be read.
fn unresponsive(gpu: &Gpu) -> Option<Symptom> {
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

/// A GPU that is throttled by heat or power, or is about to be.
pub(crate) fn slowdown(gpu: &Gpu) -> Option<Symptom> {
    let clocks = &gpu.clocks;
    let cooling = "check the node's fans, airflow and heat sinks";
    let heat = clocks
        .temperature
        .map(|degrees| format!("temperature: {degrees} C"))
        .unwrap_or_default();
    let reasons = clocks.throttling.as_deref().unwrap_or_default().join(", ");
    if reasons.is_empty() {
        let is_too_hot =
            |margin: &f64| margin_limits().judge(Some(*margin), None).status != Status::Pass;
        let margin = margin(gpu).filter(is_too_hot)?;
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
