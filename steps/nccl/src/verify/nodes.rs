//! What the verdict on a job says about its nodes.

use flow_engine::{Component, NodeVerdicts, Status, StepContext};

use super::Params;
use super::outcome::Judged;
use crate::{Concern, Launch, Wanted};

/// The causes that lie in the host that reports them, and not in a peer or on the way to it.
const OF_THE_HOST: [&str; 6] = [
    "imex_down",
    "gpu_fault",
    "nic_fault",
    "fabric_manager",
    "nvls_bind",
    "gpu_count",
];

/// Whether a concern proves a fault in the hosts that it names.
pub(super) fn convicts(concern: &Concern, launch: &Launch) -> bool {
    concern.status == Status::Fail
        && OF_THE_HOST.contains(&concern.reason)
        && concern.hosts.len() < launch.nodes.len()
}

/// A job that passed proves its nodes. One that failed makes them all suspects, which `nccl.split`
/// may clear. The split does not use `min_busbw`, so nodes that have not reached it stay unproven.
pub(super) fn verdicts(
    params: &Params,
    judged: &[Judged],
    unread: &[&Launch],
    context: &StepContext,
) -> NodeVerdicts {
    let asked = params.transport.unwrap_or(Wanted::Net);
    let topic = |launch: &Launch| {
        launch
            .clique
            .as_ref()
            .map_or(asked, |_| Wanted::Nvls)
            .topic()
    };
    let has_minimum = params.min_busbw.is_some_and(|floor| floor > 0.0);
    let mut verdicts = NodeVerdicts::default();
    for Judged { run, launch, .. } in judged {
        let Some(launch) = launch else { continue };
        match run.status {
            Status::Pass | Status::Warn => verdicts.prove(&launch.nodes),
            Status::Fail | Status::Error => verdicts.suspect(topic(launch), &launch.nodes),
            _ => verdicts.doubt(&launch.nodes),
        }
        if has_minimum && !run.met_minimum {
            verdicts.doubt(&launch.nodes);
        }
        for concern in &run.findings {
            let hosts = (concern.hosts.iter()).filter(|host| launch.nodes.contains(host));
            if convicts(concern, launch) {
                let device = concern.device.as_deref();
                let component = device.map_or(Component::Node, |_| Component::Nic);
                hosts.for_each(|host| verdicts.fail(host, component, device));
            } else if concern.status == Status::Warn {
                verdicts.doubt(hosts);
            }
        }
    }
    for launch in unread {
        verdicts.suspect(topic(launch), &launch.nodes);
        verdicts.doubt(launch.nodes.iter().filter(|_| has_minimum));
    }
    if has_minimum && params.job.is_some() {
        // A job that hung left no launch to judge, and its step has made its nodes suspects.
        let mut hung = context.roster_lists().unproven;
        hung.retain(|node| {
            let mut suspicions = context.roster().suspicions(node);
            !verdicts.mentions(node) && suspicions.any(|topic| topic == asked.topic())
        });
        verdicts.doubt(hung);
    }
    verdicts
}

/// A job that passed, but was slow enough to warn, may hold one slow node. So none of its nodes is
/// proved good. They are not suspects, because a warning starts no search.
pub(super) fn doubt_marginal(judged: &[Judged]) -> NodeVerdicts {
    let is_slow = |concern: &Concern| ["below_expected", "unsteady"].contains(&concern.reason);
    let mut verdicts = NodeVerdicts::default();
    for Judged { run, launch, .. } in judged {
        if run.status == Status::Warn && run.findings.iter().any(is_slow) {
            verdicts.doubt(launch.iter().flat_map(|launch| &launch.nodes));
        }
    }
    verdicts
}
