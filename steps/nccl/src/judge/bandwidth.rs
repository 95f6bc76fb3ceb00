//! Was the run as fast as its hardware must be, and no faster than it can be?

use flow_engine::{Check, Limits, Status};
use flow_hardware::Fabric;

use super::case::Judgement;
use super::expectation::{
    Allowance, NoExpectation, derive, of_similar_hardware, over_either_route, round,
};
use super::path::{Kind, Path};
use super::sustained::{self, FALLEN_BELOW, Rising, Sustained};
use crate::facts::KeptRow;

const UNIT: &str = "GB/s";
/// The shares of the expected bandwidth from which a result passes, and from which it warns.
const PASS_FROM: f64 = 0.9;
const WARN_FROM: f64 = 0.8;
/// How far a result may lie above the ceiling, for clocks and rounding.
const CEILING_SLACK: f64 = 1.05;
/// No healthy run stays below this share of its expected bandwidth once its messages have
/// [`TELLING_BYTES`] for each rank, or [`DEFAULT_BYTES`] if that is more. One over TCP does.
const CRAWL_BELOW: f64 = 0.05;
const TELLING_BYTES: u64 = 2_000_000;
/// The only size of a test that is given none, less what a collective may round off.
const DEFAULT_BYTES: u64 = 32_000_000;

const USE_LARGER: &str = "rerun with larger messages, such as -b 8 -e 16G -f 2";

pub(super) fn judge(case: &mut Judgement, path: &Path) {
    let facts = case.facts;
    let Some(peak) = &facts.table.peak else {
        return;
    };
    if case.extent.ranks == Some(1) {
        let summary = "the run had one rank, so no data moved between GPUs";
        let fix =
            "start one rank for each GPU, or pass -g; under mpirun or srun, use a build with MPI=1";
        case.raise(Status::Unsupported, "one_rank", summary, fix)
            .citing(&facts.placement.size_line);
        return;
    }
    if facts.interleaved && !has_its_own_rows(case, peak) {
        return;
    }
    let derived = derive(case, path);
    case.run.expected_busbw = case.limits.expected_busbw.or(case.run.expected_busbw);
    ceiling(case, peak);
    // The largest sizes of a run that broke off are missing, and it cannot pass anyway.
    if !case.run.complete {
        return;
    }
    let large = facts.table.large_peak.as_ref().unwrap_or(peak);
    match (case.run.expected_busbw, derived) {
        (Some(expected), derived) => {
            let allowance = derived.ok().flatten();
            let allowance = allowance.filter(|_| case.limits.expected_busbw.is_none());
            against_expected(case, path, large, expected, allowance.as_ref());
        }
        (None, Err(gap)) => without_expected(case, path, large, &gap),
        (None, Ok(_)) => {}
    }
    let mut concerns = case.run.findings.iter();
    if stops_short(case) && !concerns.any(|concern| concern.reason == "messages_too_small") {
        small_messages(case, Status::Warn);
    }
    against_minimum(case, path, peak);
    sustained::judge(case, peak);
}

fn stops_short(case: &Judgement) -> bool {
    case.facts.table.stops_short(case.extent.ranks.unwrap_or(1))
}

/// Without labels, only its bus factor can show that a table belongs to another run's header.
fn has_its_own_rows(case: &mut Judgement, peak: &KeptRow) -> bool {
    let shape = case.run.collective.zip(case.extent.group_ranks);
    let table = &case.facts.table;
    let fits =
        shape.is_none_or(|(collective, ranks)| table.has_bus_factor(collective.bus_factor(ranks)));
    if fits {
        let note = "its lines alternate with another run's, so their rows may be swapped";
        case.run.notes.push(note.to_owned());
    } else {
        let summary =
            "different tests wrote to this log at once, and their rows cannot be told apart";
        case.raise(
            Status::Unsupported,
            "interleaved",
            summary,
            sustained::SEPARATE_THE_RUNS,
        )
        .citing([&peak.cite()]);
    }
    fits
}

/// What to do about a run that is too slow, on the links that it used.
fn slow_fix(case: &Judgement, path: &Path) -> &'static str {
    let on_gpu_links = matches!(path.kind, Kind::Nvlink | Kind::OneHost);
    match case.likely_fabric() {
        _ if on_gpu_links => {
            "check each GPU's links and clocks with the `gpu` playbook, and that no NCCL_ setting turns P2P or NVLS off"
        }
        _ if path.kind == Kind::Unknown => {
            "rerun with NCCL_DEBUG=INFO and without NCCL_DEBUG_FILE: a few GB/s usually means TCP sockets (`via NET/Socket`). \
             If it shows the right network, test the nodes in pairs with an all-gather to find the slowest link"
        }
        Some(Fabric::Efa | Fabric::Tcpxo | Fabric::Tcpx) => {
            "the slowest link sets the pace: test the nodes in pairs with an all-gather to find it, \
             then check that the job has all of that node's NICs, and that the instances are placed close together"
        }
        _ => {
            "the slowest link sets the pace: test the nodes in pairs with an all-gather to find it, \
             then check that NIC's rate, PCIe width and error counters, and its switch's uplinks"
        }
    }
}

fn ceiling(case: &mut Judgement, peak: &KeptRow) {
    let Some(ceiling) = case.run.ceiling_busbw else {
        return;
    };
    let check = Check::number(
        "busbw under the ceiling",
        Some(peak.busbw()),
        None,
        Some(round(ceiling * CEILING_SLACK)),
    );
    if check.status != Status::Pass {
        let links = match &case.limits.hardware {
            Some(hardware) => format!("the links of `{}`", hardware.name),
            None => "even 800 Gb/s a GPU".to_owned(),
        };
        let summary = format!(
            "{:.2} GB/s is above the ceiling of {ceiling} GB/s that {links} could carry: this traffic did not use that network",
            peak.busbw()
        );
        let fix = "set NCCL_MNNVL_ENABLE=0 on every rank to keep NVLink out of a network test; check that nccl-tests \
                   was built with MPI=1, and that the hardware type is right";
        case.raise(Status::Fail, "above_ceiling", summary, fix)
            .citing([&peak.cite()]);
    }
    case.run.checks.push(check.with_unit(UNIT));
}

fn against_expected(
    case: &mut Judgement,
    path: &Path,
    best: &KeptRow,
    expected: f64,
    allowance: Option<&Allowance>,
) {
    let tolerance = case.limits.tolerance;
    let at_least = round(expected * tolerance.map_or(PASS_FROM, |share| 1.0 - share));
    let at_most = tolerance.map(|share| round(expected * (1.0 + share)));
    let fails_below = round(expected * WARN_FROM).min(at_least);
    let warns_from = tolerance.map_or(fails_below, |_| at_least);
    // A good row does not make up for the others.
    let held = Sustained::of(case, Rising::AsFarAsLatencyExplains)
        .filter(|held| held.credited < fails_below && best.busbw() >= fails_below)
        .filter(|held| held.busbw < FALLEN_BELOW * best.busbw());
    let busbw = held.as_ref().map_or(best.busbw(), |held| held.busbw);
    let limits = Limits {
        warn_at_least: Some(warns_from),
        ..Limits::between(Some(at_least), at_most)
    };
    let mut check = Check {
        status: limits.judge(Some(busbw), None).status,
        ..Check::number("busbw", Some(busbw), Some(at_least), at_most).with_unit(UNIT)
    };
    let percent = percent(busbw, expected);
    let mut summary =
        format!("bus bandwidth of {busbw:.2} GB/s is {percent}% of the expected {expected} GB/s");
    if held.is_some() {
        summary = format!(
            "{summary}: most large sizes run no faster, though the best reaches {:.2} GB/s",
            best.busbw()
        );
    }
    let proof = [Some(best.cite()), held.map(|held| held.row.cite())];
    let proof = proof.iter().flatten();
    if check.status == Status::Pass {
        case.run.speed_judged = true;
        return case.run.checks.push(check);
    }
    if busbw >= at_least {
        let fix = "the expected figure does not describe this cluster: check how it was made";
        case.raise(Status::Fail, "above_expected", summary, fix)
            .citing(proof);
    } else if is_only_small(case, best, allowance.map_or(expected, |least| least.busbw)) {
        check.status = Status::Unsupported;
        small_messages(case, check.status);
    } else if let Some(least) =
        allowance.filter(|least| (least.busbw * WARN_FROM..warns_from).contains(&busbw))
    {
        check.status = Status::Unsupported;
        let summary = format!("{summary}, but {}", least.why);
        case.raise(check.status, least.reason, summary, least.fix)
            .citing(proof);
    } else {
        let fix = slow_fix(case, path);
        case.raise(check.status, "below_expected", summary, fix)
            .citing(proof);
    }
    case.run.speed_judged |= check.status != Status::Unsupported;
    case.run.checks.push(check);
}

/// Whether small messages alone can explain that `best` misses `expected`.
fn is_only_small(case: &Judgement, best: &KeptRow, expected: f64) -> bool {
    let table = &case.facts.table;
    let telling = |ranks: u32| DEFAULT_BYTES.max(u64::from(ranks) * TELLING_BYTES);
    let sizes = case.extent.ranks.zip(table.largest.as_ref());
    let can_tell = sizes.is_some_and(|(ranks, largest)| largest.row.size >= telling(ranks));
    stops_short(case) && !(can_tell && best.busbw() < CRAWL_BELOW * expected)
}

/// Judges a run for which no bandwidth is expected. It can at best warn, since the nodes may have
/// other NICs than we would guess.
fn without_expected(case: &mut Judgement, path: &Path, row: &KeptRow, gap: &NoExpectation) {
    if let Some(least) = over_either_route(case, path) {
        let held = Sustained::of(case, Rising::AsFarAsLatencyExplains);
        let busbw = held.map_or(row.busbw(), |held| held.credited.min(row.busbw()));
        if busbw < round(least * WARN_FROM) && !is_only_small(case, row, least) {
            return too_slow_either_way(case, path, row, busbw, least);
        }
    }
    let mut summary = format!("no expected bandwidth can be derived: {}", gap.why);
    let limits = case.limits;
    let is_plausible = match of_similar_hardware(case, path) {
        Some((name, expected)) => {
            let percent = percent(row.busbw(), expected);
            summary = format!(
                "{summary}; {:.2} GB/s is {percent}% of what the similar `{name}` should reach",
                row.busbw()
            );
            let held = Sustained::of(case, Rising::AsFarAsLatencyExplains);
            row.busbw() >= PASS_FROM * expected
                && held.is_none_or(|held| held.credited >= WARN_FROM * expected)
        }
        // A floor of the user's own was still measured against, though it may be far too low.
        None => limits.hardware.is_none() && limits.min_busbw.is_some_and(|floor| floor > 0.0),
    };
    // A tolerance was asked for, and there is no figure to apply it to.
    let status = if is_plausible && limits.tolerance.is_none() {
        case.run.speed_judged = true;
        Status::Warn
    } else {
        Status::Unsupported
    };
    case.raise(status, gap.reason, summary, gap.fix)
        .citing([&row.cite()]);
}

fn too_slow_either_way(case: &mut Judgement, path: &Path, row: &KeptRow, busbw: f64, least: f64) {
    let summary = format!(
        "bus bandwidth of {busbw:.2} GB/s is too slow whether NVLink or the network joined the hosts: \
         it is {}% of the {least} GB/s expected of the slower",
        percent(busbw, least)
    );
    let fix = slow_fix(case, path);
    case.raise(Status::Fail, "below_expected", summary, fix)
        .citing([&row.cite()]);
    let check = Check::number("busbw", Some(busbw), Some(round(least * PASS_FROM)), None);
    case.run.checks.push(check.with_unit(UNIT));
    case.run.speed_judged = true;
}

/// Rounded down, so that a result which misses 90% is never said to reach it.
fn percent(busbw: f64, expected: f64) -> f64 {
    (100.0 * busbw / expected).floor()
}

/// The user's own floor is a hard limit. Both halves must reach it, and most large sizes stay there.
fn against_minimum(case: &mut Judgement, path: &Path, peak: &KeptRow) {
    let Some(minimum) = case.limits.min_busbw.filter(|minimum| *minimum > 0.0) else {
        return;
    };
    let both = case.facts.table.peak_of_both_halves();
    let held = Sustained::of(case, Rising::Always).filter(|held| held.credited < minimum);
    let (what, busbw, row) = match (both.unwrap_or(peak.busbw()), held) {
        _ if peak.busbw() < minimum => ("peak bus bandwidth", peak.busbw(), peak),
        (both, _) if both < minimum => ("the slower half's peak bus bandwidth", both, peak),
        (_, Some(held)) => ("most large sizes' bus bandwidth", held.busbw, held.row),
        (both, None) => ("", both, peak),
    };
    let check = Check::number("busbw over the minimum", Some(busbw), Some(minimum), None);
    case.run.met_minimum = check.status == Status::Pass;
    if !case.run.met_minimum {
        let summary = format!("{what} of {busbw:.2} GB/s is below the minimum of {minimum} GB/s");
        let fix = slow_fix(case, path);
        case.raise(Status::Fail, "below_minimum", summary, fix)
            .citing([&row.cite()]);
    }
    case.run.speed_judged = true;
    case.run.checks.push(check.with_unit(UNIT));
}

fn small_messages(case: &mut Judgement, status: Status) {
    if let Some(largest) = &case.facts.table.largest {
        let summary = format!(
            "the messages were too small to reach peak bandwidth: the largest had {} bytes",
            largest.row.size
        );
        case.raise(status, "messages_too_small", summary, USE_LARGER)
            .citing([&largest.cite()]);
    }
}
