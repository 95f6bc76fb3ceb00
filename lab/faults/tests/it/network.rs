//! Whatever happens between `flow` and the API server, a run ends in its right verdict or a named error.

use std::collections::HashMap;
use std::time::Duration;

use flow_lab_faults::{Ending, Fault, Request, Verb};
use flow_lab_kubernetes::Ran;

use crate::seat::{Pair, SHORT_LEASE, Seat, UNDISTURBED, calm, is_launcher_log};
use crate::{cases, side_by_side, verdict};

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn each_fault_ends_in_the_right_verdict_or_a_named_error() {
    let _calm = calm();
    side_by_side(&cases![
        the_server_fails_for_good,
        a_watch_stalls,
        every_watch_stalls,
        too_many_requests,
        the_token_expires_for_good,
        watches_are_dropped_within_an_event,
        every_watch_ends_at_once,
        every_watch_is_gone,
        a_quarter_of_all_requests_fail,
        a_bad_cluster_still_fails_through_a_bad_network,
        every_first_reply_is_lost,
        a_create_is_never_answered,
        the_token_expires_and_is_renewed,
        the_log_is_cut,
        the_log_ends_early,
        the_log_stalls,
        a_probes_log_and_a_deletion_are_never_answered_at_first,
        the_log_never_has_its_end,
        the_log_is_rotated_while_the_stream_is_down,
        the_log_is_rotated_before_it_is_read,
        the_logs_of_probes_never_have_their_end,
    ]);
}

/// Gives `rule` each request with the number of earlier ones like it.
fn counting(mut rule: impl FnMut(&Request, usize) -> Fault) -> impl FnMut(&Request) -> Fault {
    let mut seen: HashMap<_, usize> = HashMap::new();
    move |request| {
        let selector = request
            .url
            .split("&watch")
            .next()
            .filter(|_| request.verb == Verb::Watch);
        let like = (
            request.verb,
            request.resource.clone(),
            request.name.clone(),
            selector.map(str::to_owned),
        );
        let count = seen.entry(like).or_default();
        *count += 1;
        rule(request, *count - 1)
    }
}

/// Gives every request after the creation of the TrainJob to `rule`.
fn once_launched(mut rule: impl FnMut(&Request) -> Fault) -> impl FnMut(&Request) -> Fault {
    let mut launched = false;
    move |request| {
        let fault = if launched { rule(request) } else { Fault::None };
        launched |= request.is(Verb::Create, "trainjobs");
        fault
    }
}

fn when(condition: bool, fault: Fault) -> Fault {
    if condition { fault } else { Fault::None }
}

fn run(
    seat: &Seat,
    arguments: &[&str],
    rule: impl FnMut(&Request) -> Fault + Send + 'static,
) -> Ran {
    seat.proxy.rule(rule);
    let ran = seat.run(&[&["gb200-eks"], arguments].concat());
    let struck = seat
        .proxy
        .traffic()
        .exchanges
        .iter()
        .any(|exchange| exchange.fault != Fault::None);
    assert!(struck, "the fault never struck: {ran}");
    ran
}

/// The run must end as if nothing had happened, with each job made once.
fn rides_out(seat: &Seat, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
    let ran = run(seat, &[], rule);
    assert_eq!(verdict(&ran.exited(0).json), *UNDISTURBED, "{ran}");
    let made = ["jobs", "pods", "computedomains", "trainjobs"]
        .map(|kind| seat.proxy.traffic().made(kind).len());
    assert_eq!(made, [1, 2, 1, 2]);
    seat.assert_empty();
}

fn is_harmless(rule: impl FnMut(&Request) -> Fault + Send + 'static) {
    rides_out(&Seat::new(Pair::Healthy), rule);
}

/// Asserts that the run ends with an error that `step` explains, and leaves nothing behind.
fn is_an_error(step: &str, reason: &str, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
    let seat = Seat::new(Pair::Healthy);
    run(&seat, &["--only=net"], rule)
        .exited(4)
        .because(step, reason, "");
    seat.assert_empty();
}

/// Asserts that `flow` reports that it could not clean up, and that the expired lease then does.
fn cuts_flow_off(fault: Fault, reason: &str) {
    let seat = Seat::new(Pair::Hanging);
    let ran = run(
        &seat,
        &["--only=net", SHORT_LEASE],
        once_launched(move |_| fault.clone()),
    );
    assert_eq!(
        ran.exited(5).because("net/launch", reason, "").json["status"],
        "error"
    );
    assert!(
        ran.json["leftovers"].to_string().contains("TrainJob"),
        "{ran}"
    );
    seat.await_empty();
}

fn watches_are_dropped_within_an_event() {
    is_harmless(counting(|request, earlier| {
        when(
            request.verb == Verb::Watch && earlier < 4,
            Fault::Body(0..2500 * earlier + 100, Ending::Cut),
        )
    }));
}

fn every_watch_ends_at_once() {
    is_harmless(|request| {
        when(
            request.verb == Verb::Watch,
            Fault::Body(0..0, Ending::Clean),
        )
    });
}

fn a_watch_stalls() {
    is_harmless(counting(|request, earlier| {
        let follows_a_job = request.is(Verb::Watch, "pods") && request.url.contains("jobset");
        when(
            follows_a_job && earlier == 0,
            Fault::Body(0..100, Ending::Stall),
        )
    }));
}

/// As behind a proxy that buffers whole answers.
fn every_watch_stalls() {
    let seat = Seat::new(Pair::Healthy);
    let rule = |request: &Request| {
        when(
            request.verb == Verb::Watch,
            Fault::Body(0..0, Ending::Stall),
        )
    };
    run(&seat, &["--only=net/nvreg"], rule).exited(0);
    seat.assert_empty();
}

fn every_watch_is_gone() {
    is_harmless(|request| when(request.verb == Verb::Watch, Fault::Gone));
}

fn too_many_requests() {
    let seat = Seat::new(Pair::Healthy);
    rides_out(
        &seat,
        counting(|_, earlier| when(earlier == 0, Fault::Refuse(429))),
    );
    let traffic = seat.proxy.traffic();
    for (verb, resource) in [
        (Verb::List, "nodes"),
        (Verb::Create, "trainjobs"),
        (Verb::Delete, "jobs"),
    ] {
        let mut tries = traffic
            .exchanges
            .iter()
            .filter(|exchange| exchange.request.is(verb, resource));
        let (first, second) = (tries.next().unwrap(), tries.next().unwrap());
        assert!(
            second.at - first.at >= Duration::from_secs(1),
            "Retry-After was ignored for {resource}"
        );
    }
}

fn server_errors() -> impl FnMut(&Request) -> Fault {
    let mut random = fastrand::Rng::with_seed(5);
    move |_| {
        when(
            random.u8(..4) == 0,
            Fault::Refuse(random.choice([500, 502, 503, 504]).unwrap()),
        )
    }
}

fn a_quarter_of_all_requests_fail() {
    is_harmless(server_errors());
}

fn a_bad_cluster_still_fails_through_a_bad_network() {
    let seat = Seat::new(Pair::Corrupt);
    let mut otherwise = server_errors();
    let rule = counting(move |request, earlier| match request.verb {
        Verb::Log | Verb::Watch if earlier < 3 => {
            Fault::Body(0..700 * (earlier + 1), Ending::Clean)
        }
        _ => otherwise(request),
    });
    let ran = run(&seat, &[], rule);
    for step in ["net/verify", "nvls/verify"] {
        ran.exited(1).because(step, "wrong_results", "");
    }
    seat.assert_empty();
}

fn the_server_fails_for_good() {
    cuts_flow_off(Fault::Refuse(503), "api_error");
}

fn every_first_reply_is_lost() {
    is_harmless(counting(|_, earlier| when(earlier == 0, Fault::LoseReply)));
}

fn a_create_is_never_answered() {
    is_harmless(counting(|request, earlier| {
        when(
            request.is(Verb::Create, "computedomains") && earlier == 0,
            Fault::Swallow,
        )
    }));
}

/// The user has logged in again by the time that the old token is refused.
fn the_token_expires_and_is_renewed() {
    let seat = Seat::new(Pair::Healthy);
    let mut login = Some((
        seat.path("kubeconfig"),
        seat.proxy.kubeconfig(&seat.namespace, "second"),
    ));
    let rule = once_launched(move |request| {
        if let Some((path, kubeconfig)) = login.take() {
            std::fs::write(path, kubeconfig).unwrap();
        }
        when(request.token == "first", Fault::Expired)
    });
    rides_out(&seat, rule);
}

fn the_token_expires_for_good() {
    cuts_flow_off(Fault::Expired, "unauthorized");
}

/// The first three readings of a log each get a little further.
fn interrupted(ending: Ending) -> impl FnMut(&Request) -> Fault {
    counting(move |request, earlier| {
        when(
            request.verb == Verb::Log && earlier < 3,
            Fault::Body(0..301 * (earlier + 1), ending),
        )
    })
}

fn the_log_is_cut() {
    is_harmless(interrupted(Ending::Cut));
}

fn the_log_ends_early() {
    is_harmless(interrupted(Ending::Clean));
}

fn the_log_stalls() {
    is_harmless(counting(|request, earlier| {
        when(
            request.verb == Verb::Log && earlier == 0,
            Fault::Body(0..301, Ending::Stall),
        )
    }));
}

fn a_probes_log_and_a_deletion_are_never_answered_at_first() {
    let seat = Seat::new(Pair::Healthy);
    let rule = counting(|request, earlier| {
        let is_struck = request.verb == Verb::Log || request.is(Verb::Delete, "jobs");
        when(is_struck && earlier == 0, Fault::Swallow)
    });
    run(&seat, &["--only=net/nvreg"], rule).exited(0);
    seat.assert_empty();
}

fn the_log_never_has_its_end() {
    is_an_error("net/verify", "incomplete", |request| {
        when(
            is_launcher_log(request),
            Fault::Body(0..5000, Ending::Clean),
        )
    });
}

fn the_log_is_rotated_while_the_stream_is_down() {
    let rule = counting(|request, earlier| match earlier {
        0 => when(is_launcher_log(request), Fault::Body(0..1000, Ending::Cut)),
        _ => when(
            is_launcher_log(request),
            Fault::Body(3000..usize::MAX, Ending::Clean),
        ),
    });
    is_an_error("net/launch", "incomplete_log", rule);
}

fn the_log_is_rotated_before_it_is_read() {
    is_an_error("net/verify", "incomplete", |request| {
        when(
            is_launcher_log(request),
            Fault::Body(3000..usize::MAX, Ending::Clean),
        )
    });
}

fn the_logs_of_probes_never_have_their_end() {
    is_an_error("net/nvreg", "incomplete_log", |request| {
        when(
            request.verb == Verb::Log,
            Fault::Body(0..301, Ending::Clean),
        )
    });
}
