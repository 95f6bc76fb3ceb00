//! Ranks the switches and links of a fabric by what losing each would cost.
//!
//! A fabric has thousands of parts but few kinds of them. Parts that are cabled alike and carry
//! the same load form a class, and the loss of one part of each class is simulated in fluid mode.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::fabric::Fabric;
use crate::fluid::{self, Detail, Outcome};
use crate::graph::{Peer, mix, refine};
use crate::report::round;
use crate::routing::Router;
use crate::simulation::{Simulation, Watcher};
use crate::traffic::{Jobs, Workload};

/// With fixed routes no two parts carry quite the same flows. So each is simulated, if the number
/// of parts times that of the flows and ports is below this.
const MOST_WORK: usize = 30_000_000;

/// What losing one part would cost.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct FailureCost {
    /// The part, by the name that `--fail` takes.
    pub part: String,
    /// `switch` or `link`.
    pub kind: &'static str,
    /// For a link, the switch or NIC at its other end.
    pub to: Option<String>,
    /// The share of the bandwidth that is lost, from 0 to 1.
    pub loss: f64,
    /// The GB/s that are left: the first job's bus bandwidth, or for other traffic the throughput.
    pub bandwidth: f64,
    /// Whether some messages would have no route. The loss is then 1.
    pub disconnects: bool,
    /// The part whose loss was simulated: this one, or one that is cabled and loaded alike.
    pub simulated_as: String,
}

/// A switch, or one link.
struct Part {
    rail: u32,
    switch: u32,
    port: Option<u32>,
    /// Equal for the parts of one class. `None` if the part carries nothing.
    class: Option<u64>,
}

/// The parts that still work, the most costly first. Returns `None` if the watcher stops it.
pub(crate) fn rank(simulation: &Simulation, watcher: Watcher) -> Option<Vec<FailureCost>> {
    let fabric = &simulation.fabric.rerouted(simulation.fabric.config.clone());
    let (outcome, Some(healthy)) = measure(simulation, fabric)? else {
        return Some(Vec::new());
    };
    let parts = parts(fabric, &outcome, &stand_ins(&simulation.workload));
    let mut firsts: FxHashMap<u64, usize> = FxHashMap::default();
    for (index, part) in parts.iter().enumerate() {
        if let Some(class) = part.class {
            firsts.entry(class).or_insert(index);
        }
    }
    let done = AtomicUsize::new(0);
    let simulate = |(&class, &index): (&u64, &usize)| {
        let (part, mut config) = (&parts[index], fabric.config.clone());
        (config.faults).impair(fabric.graph(), part.rail, part.ports(fabric), 0.0);
        let (_, left) = measure(simulation, &fabric.rerouted(config))?;
        let done = done.fetch_add(1, Ordering::Relaxed) + 1;
        watcher(done as f64 / firsts.len() as f64).continue_value()?;
        Some((class, left))
    };
    let results: Option<FxHashMap<u64, Option<f64>>> = firsts.par_iter().map(simulate).collect();
    let results = results?;
    let cost = |part: &Part| {
        let left = part.class.map_or(Some(healthy), |class| results[&class]);
        let bandwidth = left.unwrap_or(0.0);
        let far = part.port.map(|port| fabric.graph().peer(part.switch, port));
        FailureCost {
            part: part.name(fabric),
            kind: part.port.map_or("switch", |_| "link"),
            to: far.map(|peer| fabric.graph().peer_name(peer)),
            loss: round((1.0 - bandwidth / healthy).max(0.0), 4),
            bandwidth: round(bandwidth, 3),
            disconnects: left.is_none(),
            simulated_as: (part.class.map_or(part, |class| &parts[firsts[&class]])).name(fabric),
        }
    };
    let mut costs: Vec<_> = parts.iter().map(cost).collect();
    costs.sort_by(|a, b| b.loss.total_cmp(&a.loss).then(b.kind.cmp(a.kind)));
    Some(costs)
}

/// Runs the simulation's traffic on `fabric`, and gives its bandwidth unless some of it has no route.
fn measure(simulation: &Simulation, fabric: &Fabric) -> Option<(Outcome, Option<f64>)> {
    // A job moves off a NIC that has failed, so it is laid out again.
    let jobs = match &simulation.workload {
        Workload::Jobs(jobs) => Some(Workload::Jobs(Jobs::new(jobs.requests(), fabric).ok()?)),
        _ => None,
    };
    let (workload, end_ns) = (
        jobs.as_ref().unwrap_or(&simulation.workload),
        simulation.end_ns(),
    );
    let go_on = |_| ControlFlow::Continue(());
    let outcome = fluid::run(
        fabric,
        workload,
        end_ns,
        simulation.seed,
        Detail::Loads,
        &go_on,
    )?;
    let bandwidth = match workload.jobs().first() {
        Some(job) => outcome.times_ns[0].map(|time| job.bus_bytes() / job.time_ns(time)),
        None if end_ns.is_finite() => Some(outcome.delivered_bytes / end_ns),
        None => Some(outcome.delivered_bytes / outcome.last_ns),
    };
    let bandwidth = bandwidth.filter(|&rate| rate > 0.0 && outcome.unroutable <= 0.0);
    Some((outcome, bandwidth))
}

/// For each NIC of a job, the one that would carry its rail if it were dead.
fn stand_ins(workload: &Workload) -> FxHashMap<u32, u32> {
    let members = workload.jobs().iter().flat_map(|job| &job.members);
    let pairs = members.flat_map(|member| {
        let nics = member.terminals.iter().copied();
        (nics.clone()).filter_map(move |nic| Some((nic, nics.clone().find(|&other| other != nic)?)))
    });
    pairs.collect()
}

/// Every switch and link that works, with its class.
fn parts(fabric: &Fabric, outcome: &Outcome, stand_ins: &FxHashMap<u32, u32>) -> Vec<Part> {
    let graph = fabric.graph();
    let is_adaptive = matches!(fabric.router, Router::Adaptive);
    let ports = graph.ports.len() * graph.rails as usize;
    let one_by_one = !is_adaptive && ports / 2 * (outcome.flows + 10 * ports) < MOST_WORK;
    let mut parts = Vec::new();
    for (rail, bytes) in (0_u32..).zip(&outcome.bytes) {
        let rates = fabric.config.faults.rates(graph, rail);
        let (sent, passed) = bytes.split_at(graph.terminals() as usize);
        let most = bytes.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        // Loads count as the same if they differ by a few percent of the highest.
        let grade = |bytes: f64| (bytes / most * 32.0 - 1e-6).ceil().max(0.0) as u64;
        let colours = refine(graph, &rates, |id| {
            let switch = graph.switch(id);
            let down = graph.indices(id).take(switch.terminals as usize);
            let down = down.map(|port| mix(grade(passed[port]) ^ rates[port].to_bits()));
            down.fold(u64::from(switch.level), u64::wrapping_add)
        });
        let class = |key: [u64; 4], unique: u64, load: f64| {
            let key = key.into_iter().chain([unique * u64::from(one_by_one)]);
            (load > 0.0).then(|| {
                key.fold(u64::from(rail), |hash, part| {
                    mix(hash.wrapping_add(1)) ^ part
                })
            })
        };
        for switch in graph.ids() {
            let colour = u64::from(colours[switch as usize]);
            let working = (0..)
                .zip(graph.indices(switch))
                .filter(|own| rates[own.1] > 0.0);
            let mut carried = None;
            for (port, index) in working {
                let (far, back) = match graph.ports[index].peer {
                    Peer::Terminal(terminal) => (u32::MAX, sent[terminal as usize]),
                    Peer::Switch { id, port } => (id, passed[graph.index(id, port)]),
                };
                let load = passed[index].max(back);
                *carried.get_or_insert(0.0) += load;
                if far > switch {
                    // What a NIC's loss costs depends on the leaf that its traffic then moves to.
                    let far_colour = match graph.ports[index].peer {
                        Peer::Terminal(nic) => stand_ins.get(&nic).map_or(u64::MAX, |&other| {
                            !u64::from(colours[graph.home(other).0 as usize])
                        }),
                        Peer::Switch { id, .. } => colours[id as usize].into(),
                    };
                    let key = [colour, far_colour, rates[index].to_bits(), grade(load)];
                    parts.push(Part {
                        rail,
                        switch,
                        port: Some(port),
                        class: class(key, index as u64, load),
                    });
                }
            }
            parts.extend(carried.map(|load| Part {
                rail,
                switch,
                port: None,
                class: class([colour, 0, 0, grade(load)], switch.into(), load),
            }));
        }
    }
    parts
}

impl Part {
    fn ports(&self, fabric: &Fabric) -> Range<usize> {
        let graph = fabric.graph();
        self.port.map_or(graph.indices(self.switch), |port| {
            graph.index(self.switch, port)..graph.index(self.switch, port + 1)
        })
    }

    fn name(&self, fabric: &Fabric) -> String {
        let graph = fabric.graph();
        let port = self.port.map(|port| graph.port_number(self.switch, port));
        let port = port.map_or(String::new(), |number| format!(":{number}"));
        let rail = Some(self.rail).filter(|_| graph.rails > 1);
        let rail = rail.map_or(String::new(), |rail| format!("@{rail}"));
        format!("{}{port}{rail}", graph.name(self.switch))
    }
}
