//! Is the log the whole output of the job that was launched?

use std::cmp::Ordering;

use flow_engine::{Check, Status};
use flow_hardware::Shape;

use super::case::Judgement;
use crate::Launch;

const WRONG_LOG: &str = "check that the runtime's command starts one rank for each GPU of every node, and runs that test";

pub(super) fn judge(case: &mut Judgement) {
    let Some(launch) = case.launch else { return };
    let facts = case.facts;
    // A run that broke off has a cause of its own, and may not have got as far as its ranks.
    if !case.run.complete {
        return;
    }
    if facts.settings.is_none() {
        let summary = "incomplete: the log lacks its beginning, where the ranks and their transport are shown";
        let fix = "follow the launcher's log from its start: the kubelet rotates it at 10 MiB";
        case.raise(Status::Error, "incomplete", summary, fix)
            .citing(&facts.footer);
    }
    let hosts = case
        .extent
        .hosts
        .or(Some(case.extent.hosts_named).filter(|named| *named > 0));
    compare(case, "ranks", case.extent.ranks, launch.ranks);
    compare(case, "hosts", hosts, launch.hosts);
    collective(case, launch);
    algorithm(case, launch);
    if case.run.failure.is_none() && launch.exit_code != Some(0) {
        let summary = match launch.exit_code {
            Some(code) => {
                format!("the launcher exited with code {code}, though its log shows no failure")
            }
            None => "the launcher was not seen to end".to_owned(),
        };
        case.raise(
            Status::Error,
            "launcher_error",
            summary,
            "read the end of the log",
        )
        .citing(&facts.footer);
    }
}

fn compare(case: &mut Judgement, what: &str, shown: Option<u32>, launched: u32) {
    let size_line = &case.facts.placement.size_line;
    let (status, reason) = match shown.map(|shown| shown.cmp(&launched)) {
        Some(Ordering::Equal) => return,
        Some(Ordering::Less) if what == "ranks" => (Status::Fail, "fewer_ranks"),
        Some(Ordering::Less) => (Status::Fail, "fewer_hosts"),
        Some(Ordering::Greater) | None => (Status::Error, "log_mismatch"),
    };
    let summary = match shown {
        Some(shown) => format!("{launched} {what} were launched, but the log shows {shown}"),
        None => format!("{launched} {what} were launched, but the log does not show them"),
    };
    case.run
        .checks
        .push(Check::judged(what, status, shown, launched.to_string()));
    case.raise(status, reason, summary, WRONG_LOG)
        .citing(size_line);
}

fn collective(case: &mut Judgement, launch: &Launch) {
    let (asked, ranks) = (launch.collective, launch.ranks);
    let named = case.facts.named.as_ref();
    match case.run.collective {
        Some(shown) if shown == asked => {}
        // A table alone cannot tell apart two collectives with the same bus factor.
        Some(shown)
            if named.is_some()
                || shown
                    .bus_factor(ranks)
                    .total_cmp(&asked.bus_factor(ranks))
                    .is_ne() =>
        {
            let summary = format!("{asked} was launched, but the log is of {shown}");
            let peak = case
                .facts
                .table
                .peak
                .as_ref()
                .map(crate::facts::KeptRow::cite);
            let proof = named.map(|(_, citation)| citation).or(peak.as_ref());
            case.raise(Status::Error, "log_mismatch", summary, WRONG_LOG)
                .citing(proof);
        }
        _ => case.run.collective = Some(asked),
    }
}

/// A ring is asked for to expose a weak NIC, which another algorithm would hide behind NVLink.
fn algorithm(case: &mut Judgement, launch: &Launch) {
    let facts = case.facts;
    let arrived = facts.algorithm.as_ref();
    if launch
        .algorithm
        .as_deref()
        .is_some_and(Shape::allows_only_rings)
        && !arrived.is_some_and(|(value, _)| Shape::allows_only_rings(value))
    {
        let summary =
            "the ring algorithm was asked for, but no line shows that NCCL_ALGO reached the ranks";
        let fix = "pass NCCL_ALGO and NCCL_DEBUG=INFO on to every rank (mpirun -x)";
        case.raise(Status::Unsupported, "setting_unproven", summary, fix)
            .citing(&facts.settings);
    }
}
