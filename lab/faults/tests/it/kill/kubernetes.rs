//! Moments 0 to 89. The proxy counts what the API server really made.

use std::time::Duration;

use flow_lab_kubernetes::eventually;
use serde_json::Value;

use super::Sequel::{Clean, CleanByLabels, Nothing, Resume};
use super::{Moment, Victim, assert_each_once, ended, journal, moments, try_all};
use crate::seat::{Pair, Seat, calm};
use crate::verdict;

/// An undisturbed run.
struct Reference {
    playbook: &'static str,
    pair: Pair,
    verdict: Value,
    code: i32,
    events: usize,
    trainjobs: usize,
}

/// A request counts when it arrives, and again when the server has done it.
fn events(seat: &Seat) -> usize {
    let records = journal(&seat.path("state")).lines().count();
    let traffic = seat.proxy.traffic();
    let answered = traffic
        .exchanges
        .iter()
        .filter(|exchange| exchange.status.is_some())
        .count();
    if records == 0 {
        0
    } else {
        records + traffic.exchanges.len() + answered
    }
}

impl Reference {
    fn new(playbook: &'static str, pair: Pair, code: i32) -> Self {
        let seat = Seat::new(pair);
        let verdict = verdict(&seat.run(&[playbook]).exited(code).json);
        let trainjobs = seat.proxy.traffic().made("trainjobs").len();
        Self {
            playbook,
            pair,
            verdict,
            code,
            events: events(&seat),
            trainjobs,
        }
    }

    fn trial(&self, moment: Moment) -> bool {
        let seat = Seat::new(self.pair);
        let lease = if moment.sequel == Nothing {
            "--lease=6s"
        } else {
            "--lease=10m"
        };
        let victim = Victim::start(&mut seat.launch(&[self.playbook, lease]));
        if !victim.kill_at(moment, self.events, Duration::from_millis(40), || {
            events(&seat)
        }) {
            seat.await_empty();
            return false;
        }
        eventually("the last requests to be done", || {
            seat.proxy.traffic().is_settled()
        });
        match moment.sequel {
            Resume => self.resume(&seat),
            Clean => drop(seat.finish(&["clean", "last"]).exited(0)),
            CleanByLabels => {
                let run = seat.run_id();
                seat.lose_state();
                seat.finish(&["clean", &run]).exited(0);
            }
            Nothing => seat.await_empty(),
        }
        seat.assert_empty();
        true
    }

    fn resume(&self, seat: &Seat) {
        let ran = seat.finish(&["resume", "last"]);
        assert_eq!(verdict(&ran.exited(self.code).json), self.verdict, "{ran}");
        assert_each_once(ended(&seat.path("state")));
        let traffic = seat.proxy.traffic();
        assert_eq!(traffic.made("trainjobs").len(), self.trainjobs, "{ran}");
        for kind in ["jobs", "computedomains", "trainingruntimes", "trainjobs"] {
            assert_each_once(traffic.made(kind));
        }
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn ninety_moments() {
    let _calm = calm();
    let references = [
        Reference::new("gb200-eks", Pair::Healthy, 0),
        Reference::new("gb200-eks", Pair::Corrupt, 1),
        Reference::new("nccl", Pair::Healthy, 0),
        Reference::new("gpu", Pair::Healthy, 0),
    ];
    let all = moments(
        0,
        &[(CleanByLabels, 6), (Nothing, 18), (Clean, 21), (Resume, 45)],
    );
    let trial = |(): &(), moment: Moment| {
        references[usize::try_from(moment.number).unwrap() % references.len()].trial(moment)
    };
    try_all(all, 8, || (), trial);
}
