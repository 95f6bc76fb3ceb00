//! Did the test run to its end, and were its data right?

use flow_engine::{Check, Status};

use super::case::Judgement;
use crate::facts::{Blame, Cause, HANG_FIX, KeptRow, Trouble, Weight};

pub(super) fn judge(case: &mut Judgement) {
    without_mpi(case);
    wrong_data(case);
    let facts = case.facts;
    if let Some(citation) = &facts.below_own_minimum {
        let summary = "the average bus bandwidth is below NCCL_TESTS_MIN_BW";
        case.run.failure.get_or_insert_with(|| summary.to_owned());
        let fix = "judge by the peak instead: the average depends on the smallest size";
        case.raise(Status::Fail, "below_own_minimum", summary, fix)
            .citing([citation]);
    }
    troubles(case);
    if let Some(row) = &facts.table.first_unreadable {
        let summary = "a row of the table has no number for its bandwidth";
        case.raise(
            Status::Error,
            "not_a_number",
            summary,
            "run the test again, with -n 1 or more",
        )
        .citing([&row.cite()]);
    }
    if case.run.failure.is_some() {
        return;
    }
    if facts.footer.is_none() {
        unfinished(case);
    } else if facts.table.rows == 0 {
        let fix =
            "check that the smallest size (-b) fits in the GPUs' memory, and that the log is whole";
        case.raise(
            Status::Error,
            "no_results",
            "the run ended without a row of results",
            fix,
        )
        .citing(&facts.footer);
    }
}

/// Built without MPI, each host runs a test of its own and exits with 0.
fn without_mpi(case: &mut Judgement) {
    if let Some(citation) = &case.facts.placement.repeated_rank {
        let summary =
            "several hosts have the same rank: each ran alone, and nothing crossed between them";
        case.run.failure = Some(summary.to_owned());
        let fix =
            "build nccl-tests with MPI=1; under srun, choose an MPI plugin such as --mpi=pmix";
        case.raise(Status::Fail, "without_mpi", summary, fix)
            .in_setup()
            .citing([citation]);
    }
}

fn troubles(case: &mut Judgement) {
    let (facts, troubles) = (case.facts, &case.facts.troubles);
    let finished = facts.footer.is_some() && troubles.failure.is_none();
    let counts = |cause: &Cause| match cause.weight {
        _ if !cause.can_be_harmless => true,
        _ if finished => false,
        Weight::Startup => facts.placement.size_line.is_none(),
        Weight::Symptom => true,
        // A log that simply ends may have been cut off long after such a warning, so it is no cause.
        _ => troubles.failure.is_some() || (facts.table.rows == 0 && cause.reason != "test_failed"),
    };
    let Some(main) = troubles.main(counts) else {
        return;
    };
    let weight = main.cause.weight;
    // A failed check makes the test and its launcher complain, which adds nothing.
    if case.run.failure.is_some() && weight <= Weight::Clue && weight != Weight::Echo {
        return;
    }
    if finished {
        return report(case, Status::Warn, main, None);
    }
    let status = if weight <= Weight::Startup {
        Status::Error
    } else {
        Status::Fail
    };
    // A network error can itself make ranks die, so only an earlier death explains one.
    let killed = troubles.killed().filter(|death| {
        weight == Weight::Echo
            || (weight == Weight::Symptom && death.citation.line < main.citation.line)
    });
    let summary = &killed.unwrap_or(main).summary;
    case.run.failure.get_or_insert_with(|| summary.clone());
    report(case, status, main, killed);
    case.cite("failure", &troubles.failure);
    if weight < Weight::Symptom {
        case.cite("warning", &troubles.last_warning);
    }
    let is_another = |other: &&Trouble| {
        other.cause.weight == Weight::Cause && other.cause.reason != main.cause.reason
    };
    for other in troubles.known.iter().filter(is_another) {
        report(case, status, other, None);
    }
}

/// Reports `trouble`, after the launcher's report of the crash that `explains` it.
fn report(case: &mut Judgement, status: Status, trouble: &Trouble, explains: Option<&Trouble>) {
    let cause = trouble.cause;
    let hosts = case.names(trouble.hosts.iter().copied());
    let is_everywhere = case.are_all(&hosts);
    let summary = match explains {
        Some(death) => format!("{}, and so {}", death.summary, trouble.summary),
        None => trouble.summary.clone(),
    };
    let fix = explains.unwrap_or(trouble).cause.fix(case.likely_fabric());
    let raised = case
        .raise(status, cause.reason, summary, fix)
        .at_device(trouble.device.clone())
        .citing(explains.map(|death| &death.citation))
        .citing([&trouble.citation]);
    match cause.blame {
        Blame::Host if !is_everywhere && explains.is_none() => raised.on(hosts),
        Blame::Host | Blame::Unknown => raised.seen_from(&hosts),
        Blame::Setup => raised.seen_from(&hosts).in_setup(),
    };
}

fn wrong_data(case: &mut Judgement) {
    let facts = case.facts;
    let row = facts.table.first_wrong.as_ref().map(KeptRow::cite);
    let citations = || row.iter().chain(&facts.out_of_bounds);
    if citations().next().is_some() {
        let summary = match case.run.wrong {
            Some(wrong @ 1..) => format!("wrong results: {wrong} elements came out corrupt"),
            _ => "wrong results: the footer reports values out of bounds".to_owned(),
        };
        case.run.failure.get_or_insert_with(|| summary.clone());
        case.run.checks.push(Check::judged(
            "wrong elements",
            Status::Fail,
            case.run.wrong,
            "0",
        ));
        let fix = "do not use these nodes: test them in pairs to find the one that corrupts data, \
                   then check its GPUs' ECC counters, its NICs and GPUDirect";
        case.raise(Status::Fail, "wrong_results", summary, fix)
            .citing(citations());
    } else if facts.table.rows > 0 && !facts.table.checked {
        let summary = "the data were not checked, so the footer's `0 OK` proves nothing";
        let peak = facts.table.peak.as_ref().map(KeptRow::cite);
        case.raise(
            Status::Warn,
            "unchecked_results",
            summary,
            "run the test with -c 1",
        )
        .citing(&peak);
    }
}

fn unfinished(case: &mut Judgement) {
    let facts = case.facts;
    let stage = match (facts.table.rows, facts.settings.is_some()) {
        (0, false) => "holds no table of nccl-tests, and ends".to_owned(),
        (0, true) => "ends before the first result,".to_owned(),
        (rows, _) => format!("ends after row {rows},"),
    };
    let summary = format!(
        "incomplete: the log {stage} with no footer and no error. That is a hang, or a truncated log"
    );
    case.raise(Status::Error, "incomplete", summary, HANG_FIX)
        .citing(&facts.troubles.last_warning)
        .citing([&facts.last_citation()]);
}
