//! Adds to each finding of a slow or missing link what it costs an all-reduce and an all-to-all.
//!
//! A step marks such a finding with `share`, the part of its bandwidth that the link has left. Each
//! fault is simulated by itself, in fluid mode, on the run's own nodes and cabling.

mod site;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use flow_engine::{Annotation, Component, Files, Finding, Report};
use flow_sim::{Config, Fabric, Method, Mode, Pattern, Simulation, Traffic};
use serde_json::json;

use self::site::Site;

/// A buffer so large that bandwidth alone counts.
const SIZE: u64 = 16 << 30;
/// A run with very many different faults must still end promptly.
const MOST_SIMULATIONS: usize = 64;

/// The bus bandwidth of an all-reduce and of an all-to-all. `None` where a node is cut off.
type Bandwidths = [Option<f64>; 2];

/// The nodes of one type, with every link healthy.
struct Healthy {
    fabric: Fabric,
    ranks: u32,
    bandwidths: Bandwidths,
}

pub(crate) fn annotate(report: &Report, files: &Files) -> Vec<Annotation> {
    let share = |finding: &Finding| {
        let share = finding.details.get("share")?.as_f64();
        share.filter(|share| (0.0..1.0).contains(share) && finding.component != Component::Gpu)
    };
    let findings = report.findings.iter().enumerate();
    let findings = findings.filter_map(|(index, finding)| Some((index, finding, share(finding)?)));
    let findings: Vec<_> = findings.collect();
    let Some(site) = findings.first().and_then(|_| Site::of(report)) else {
        return Vec::new();
    };
    let mut by_type: HashMap<Option<&str>, Option<Healthy>> = HashMap::new();
    let mut results: HashMap<_, Bandwidths> = HashMap::new();
    let annotation = |(index, finding, share): (usize, &Finding, f64)| {
        let hardware = site.type_near(finding.node.as_deref(), switch_of(finding));
        let healthy = by_type.entry(hardware);
        let healthy = healthy
            .or_insert_with(|| Healthy::new(&site, hardware, files))
            .as_ref()?;
        let (part, kind) = part_of(&site, finding)?;
        let key = (hardware, kind, share.to_bits());
        if !results.contains_key(&key) && results.len() < MOST_SIMULATIONS {
            let broken = healthy.fabric.impaired(&part, share).ok()?;
            results.insert(key.clone(), simulate(&broken)?.1);
        }
        healthy.compare(index, *results.get(&key)?)
    };
    findings.into_iter().filter_map(annotation).collect()
}

/// The switch at fault. Where the evidence cannot decide between several, the first stands for all.
fn switch_of(finding: &Finding) -> Option<&str> {
    let suspect = || finding.details.get("switches")?.get(0)?.as_str();
    finding.switch.as_deref().or_else(suspect)
}

/// The simulator's name for the part at fault, and a name that it shares with the parts that cost
/// the same. Every NIC does, because a collective waits for its slowest.
fn part_of(site: &Site, finding: &Finding) -> Option<(String, String)> {
    match (&finding.node, switch_of(finding)) {
        (Some(node), _) if finding.component == Component::Node && finding.device.is_none() => {
            Some((node.clone(), "/node".to_owned()))
        }
        (Some(node), _) => {
            let rail = site.rail_of(node, finding.device.as_deref())?;
            Some((format!("{node}/{rail}"), "/nic".to_owned()))
        }
        (None, Some(switch)) => Some((format!("{switch}:up"), switch.to_owned())),
        (None, None) => None,
    }
}

/// The number of ranks, and what they reach.
fn simulate(fabric: &Fabric) -> Option<(u32, Bandwidths)> {
    let method = Method {
        mode: Some(Mode::Fluid),
        rank_failures: false,
        quick: true,
    };
    let [reduce, exchange] = [Pattern::Allreduce, Pattern::Alltoall].map(|pattern| {
        let traffic = Traffic {
            pattern,
            size: Some(SIZE),
            ..Traffic::default()
        };
        let simulation = Simulation::new(fabric, &traffic, method).ok()?;
        simulation.run(Some(NonZeroUsize::MIN), &|_| ControlFlow::Continue(()))
    });
    let reports = [reduce?, exchange?];
    let ranks = reports[0].ranks;
    Some((ranks, reports.map(|report| Some(report.collective?.busbw))))
}

impl Healthy {
    fn new(site: &Site, hardware: Option<&str>, files: &Files) -> Option<Self> {
        let config = Config::of_cluster(&site.healthy(hardware, files)?, &[], &[]).ok()?;
        let fabric = Fabric::new(config, &[]).ok()?;
        let (ranks, bandwidths) = simulate(&fabric)?;
        Some(Self {
            fabric,
            ranks,
            bandwidths,
        })
    }

    fn compare(&self, finding: usize, left: Bandwidths) -> Option<Annotation> {
        let [reduce, exchange] = [0, 1].map(|index| {
            let healthy = self.bandwidths[index]?;
            let left = left[index].unwrap_or(0.0).min(healthy);
            let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
            let loss = 1.0 - left / healthy;
            let words = if loss < 0.005 {
                "nothing (it needs less bandwidth there than is left)".to_owned()
            } else {
                format!("{:.0}% ({healthy:.1} to {left:.1} GB/s)", loss * 100.0)
            };
            let figures = json!({
                "loss": rounded(loss),
                "busbw": rounded(left),
                "healthy_busbw": rounded(healthy),
            });
            Some((words, figures))
        });
        let (reduce, exchange, ranks) = (reduce?, exchange?, self.ranks);
        let clause = if left.contains(&None) {
            format!(
                "simulated on {ranks} GPUs, no all-reduce or all-to-all on all of them can finish"
            )
        } else {
            format!(
                "simulated on {ranks} GPUs, this costs an all-reduce {} and an all-to-all {}",
                reduce.0, exchange.0
            )
        };
        let cost = json!({"simulated": true, "ranks": ranks, "all_reduce": reduce.1, "alltoall": exchange.1});
        Some(Annotation {
            finding,
            clause,
            detail: ("cost", cost),
        })
    }
}
