//! The error messages that `nvidia-smi` prints in place of its values.

use flow_checks::{Part, pci};
use flow_engine::{Component, Finding, Problem};

use super::{REPLACE, check};
use crate::read::nvidia_smi::SmiOutput;

/// One finding for each error message, and one if the output is cut off.
pub(crate) fn judge(smi: &SmiOutput) -> Vec<Finding> {
    let failure = |line: &String| {
        let mut words = line
            .split([' ', '(', ')'])
            .map(|word| word.trim_start_matches("GPU").trim_end_matches(':'));
        let bus_id = words.find(|word| pci::is_address(word));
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
