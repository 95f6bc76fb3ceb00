//! The steps that load each node's GPUs for a time, and watch their clocks meanwhile.

mod all_reduce;
mod diag;

use std::time::Duration;

use flow_checks::{Answer, Part};
use flow_cluster::Node;
use flow_engine::text::count;
use flow_engine::{Finding, Invalid, Problem};

pub(crate) use self::all_reduce::AllReduce;
pub(crate) use self::diag::Diag;
use crate::gpu::Gpu;
use crate::judge::{check, health};
use crate::read::{amd, nvidia_smi};
use crate::scripts::CLOCKS_MARK;

const LOAD: &str = "load";

fn all_of_it() -> f64 {
    1.0
}

fn validate_share(share: f64) -> Result<(), Invalid> {
    if share > 0.0 && share <= 1.0 {
        Ok(())
    } else {
        Err(Invalid::new(
            "share",
            "`share` must be above 0, and at most 1",
        ))
    }
}

/// What a load printed, and what the GPUs' clocks did meanwhile.
struct LoadOutput<'a> {
    text: &'a str,
    code: i32,
    gpus: Vec<Gpu>,
}

impl<'a> LoadOutput<'a> {
    /// Fails with a finding of `check` if the load did not start or did not end.
    fn read(answer: &'a Answer, check: &str, program: &str) -> Result<Self, Box<Finding>> {
        let problem = match answer.output.of(LOAD) {
            Some(output) if output.timed_out() => {
                Problem::fail("hang", format!("{program} did not end"))
                    .with_fix("reboot the node, and look for Xids in its kernel log")
            }
            Some(output) if output.not_found() => {
                Problem::unsupported("tool_missing", format!("there is no {program} to run"))
                    .with_fix("install it on the node, or set `image` to one that has it")
            }
            Some(output) if let Some((text, clocks)) = output.text.split_once(CLOCKS_MARK) => {
                return Ok(Self {
                    text,
                    code: output.code,
                    gpus: nvidia_smi::read(clocks)
                        .map_or_else(|| amd_samples(clocks), |smi| smi.gpus),
                });
            }
            _ => Problem::error(
                "incomplete_output",
                format!("the output of {program} is incomplete"),
            ),
        };
        Err(Box::new(Part::node().finding(
            check,
            problem,
            &answer.trouble(LOAD),
        )))
    }

    fn throttling(&self) -> Vec<Finding> {
        if self.gpus.is_empty() || self.gpus.iter().any(|gpu| gpu.clocks.throttling.is_none()) {
            let problem = Problem::unsupported(
                "throttling_unmeasured",
                "the clocks were not watched under load: the vendor's tool did not show them",
            );
            return vec![Part::node().finding(check::THROTTLING, problem, "")];
        }
        let finding = |gpu: &Gpu| {
            let (check, mut problem, evidence) = health::slowdown(gpu)?;
            problem.message.insert_str(0, "under load, ");
            Some(gpu.part().finding(check, problem, &evidence))
        };
        self.gpus.iter().filter_map(finding).collect()
    }
}

/// Reads one sample from each line. Of each GPU, it keeps the last sample that shows a slowdown, or
/// else the first.
fn amd_samples(clocks: &str) -> Vec<Gpu> {
    let mut samples = clocks.lines().filter_map(|sample| amd::read(&[sample]));
    let mut gpus = samples.next().unwrap_or_default();
    for later in samples
        .flatten()
        .filter(|gpu| health::slowdown(gpu).is_some())
    {
        if let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.index == later.index) {
            *gpu = later;
        }
    }
    gpus
}

/// The most GPUs that the scheduler offers on any of these similar nodes.
fn most_offered(group: &[Answer]) -> u32 {
    group
        .iter()
        .map(|answer| answer.node.gpus)
        .max()
        .unwrap_or(0)
}

/// A load runs only on the GPUs that the scheduler offers, so a node that offers fewer than its peers
/// is not fully tested. One with half as many, or fewer, is taken to be a smaller server.
fn too_few_gpus(node: &Node, most: u32, check: &str) -> Option<Finding> {
    let summary = format!(
        "only {} were loaded, and a similar node has {most}",
        count(node.gpus as usize, "GPU")
    );
    let problem = Problem::unsupported("gpu_not_offered", summary)
        .with_fix("run the `gpu` playbook, which names the missing GPU");
    let is_smaller = node.gpus.is_power_of_two() && 2 * node.gpus <= most;
    (node.gpus < most && !is_smaller).then(|| Part::node().finding(check, problem, ""))
}

fn describe(duration: Duration) -> String {
    match duration.as_secs() {
        0 => "once".to_owned(),
        seconds => format!("for {}", flow_engine::Duration::from_secs(seconds)),
    }
}
