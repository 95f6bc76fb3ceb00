//! The shell that finds a node's GPU tools and starts them. It prints their raw text.

use std::time::Duration;

use flow_cluster::Command;

use crate::read::kernel;

const FIND: &str = include_str!("tool.sh");

/// Separates a load's own output from the samples of the clocks.
pub(crate) const CLOCKS_MARK: &str = "=== clocks under load";

/// What `gpu.check` asks of `nvidia-smi`. A GPU that needs a reset says so only in `pstate`.
const FIELDS: &str = "uuid serial name driver_version vbios_version memory.total mig.mode.current pstate utilization.gpu \
    ecc.mode.current ecc.errors.uncorrected.volatile.total ecc.errors.uncorrected.aggregate.total \
    ecc.errors.corrected.volatile.total ecc.errors.corrected.aggregate.sram ecc.errors.corrected.aggregate.dram \
    ecc.errors.uncorrected.aggregate.sram.thresholdExceeded retired_pages.sbe retired_pages.dbe retired_pages.pending \
    clocks_event_reasons.active clocks_throttle_reasons.active clocks_event_reasons_counters.sw_thermal_slowdown \
    clocks_event_reasons_counters.hw_thermal_slowdown clocks_event_reasons_counters.hw_power_brake_slowdown \
    temperature.gpu temperature.gpu.tlimit pcie.link.gen.current pcie.link.gen.max pcie.link.width.current \
    pcie.link.width.max c2c.mode gpu_recovery_action reset_status.reset_required fabric.state fabric.status \
    fabric.cliqueId fabric.health.summary fabric.health.bandwidth fabric.health.route_unhealthy \
    platform.chassis_serial_number platform.slot_number platform.tray_index platform.module_id";

/// The words that run `body` with `words` as its `$0`, `$1` and so on.
fn argv<'a>(body: &str, words: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let code = FIND
        .lines()
        .chain(body.lines())
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let start = [
        "sh".to_owned(),
        "-c".to_owned(),
        code.collect::<Vec<_>>().join("\n"),
    ];
    start
        .into_iter()
        .chain(words.into_iter().map(str::to_owned))
        .collect()
}

/// Runs a vendor's tool, wherever the node keeps it.
pub(crate) fn tool(name: &str, line: &str) -> Command {
    Command::new(name, argv(r#"tool "$0" "$@""#, line.split(' ')))
}

pub(crate) fn query_argv() -> Vec<String> {
    argv(
        include_str!("query.sh"),
        ["flow-query"].into_iter().chain(FIELDS.split(' ')),
    )
}

pub(crate) fn nvlink_errors_argv() -> Vec<String> {
    argv(include_str!("nvlink-errors.sh"), ["flow-nvlink-errors"])
}

pub(crate) fn kernel_log_argv() -> Vec<String> {
    argv(
        include_str!("kernel-log.sh"),
        ["flow-kernel-log"].into_iter().chain(kernel::patterns()),
    )
}

pub(crate) fn vgpu_argv() -> Vec<String> {
    argv(include_str!("vgpu.sh"), ["flow-vgpu"])
}

/// Repeats `program` for `duration`. Rounds before the last are printed if they match `keep`.
pub(crate) fn load_argv(duration: Duration, keep: &str, program: &str) -> Vec<String> {
    let seconds = duration.as_secs().to_string();
    argv(
        include_str!("load.sh"),
        ["flow-load", &seconds, keep]
            .into_iter()
            .chain(program.split(' ')),
    )
}
