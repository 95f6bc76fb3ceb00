//! What each NIC sends in a step, as a stream of bytes. In an all-to-all that is as much as its link
//! takes. In a ring it must also have the pieces, which come from the member before it.

use std::collections::VecDeque;

use super::links::Links;
use super::routes::{Start, by_nic};
use super::turns::Turns;
use crate::fabric::Fabric;
use crate::traffic::{Algorithm, Collective};

/// One member of a job on one rail.
struct Sender {
    start: Start,
    bytes: f64,
    sent: f64,
    /// In the current step, or else in the last.
    rate: f64,
    turns: Option<Turns>,
    supply: Option<Supply>,
    /// Times, each with the bytes that will have arrived by then.
    arrivals: VecDeque<(f64, f64)>,
}

/// Where a member of a ring gets its pieces.
#[derive(Clone, Copy)]
struct Supply {
    sender: usize,
    /// The bytes that it has at the start.
    own: f64,
    /// How long it takes to receive a whole piece and hand it on.
    hold_ns: f64,
}

/// The senders of one job.
pub(super) struct Streams {
    each: Vec<Sender>,
    /// The senders of each NIC.
    nics: Vec<Vec<usize>>,
    /// Which of the jobs it is.
    job: usize,
    /// How long the longest path takes when nothing waits on it.
    flight_ns: f64,
    /// How many senders have more to send.
    unfinished: usize,
    /// The latest time at which a byte was sent, or still waited for a link.
    busy_ns: f64,
    /// When the last byte arrived, once it has.
    end_ns: Option<f64>,
}

impl Streams {
    /// `idle_ns` has the time from each source when nothing waits.
    pub(super) fn new(
        fabric: &Fabric,
        (number, job): (usize, &Collective),
        starts: &[Start],
        idle_ns: &[f64],
    ) -> Self {
        let count = job.members.len();
        let weights: f64 = (0..job.count()).map(|member| job.weight(member)).sum();
        // The two rings of a rail take the same paths, and count as one.
        let step_bytes = job.piece as f64 * f64::from(job.lanes / job.rails);
        let turns = Turns::new(fabric, job);
        let sender = |(index, &start): (usize, &Start)| {
            let (rail, member) = (index / count, index % count);
            if job.algorithm == Algorithm::Alltoall {
                let weight = job.weight(member as u32);
                return Sender {
                    turns,
                    ..Sender::new(start, step_bytes * weight * (weights - weight), None)
                };
            }
            let supply = Supply {
                sender: rail * count + (member + count - 1) % count,
                own: step_bytes * f64::from(job.window(member as u32)),
                hold_ns: hold_ns(fabric, job, member as u32, rail as u32),
            };
            Sender::new(start, step_bytes * job.all_steps as f64, Some(supply))
        };
        let flights = starts.iter().map(|start| idle_ns[start.source as usize]);
        Self {
            each: starts.iter().enumerate().map(sender).collect(),
            nics: by_nic(starts),
            job: number,
            flight_ns: flights.fold(0.0, f64::max),
            unfinished: starts.len(),
            busy_ns: 0.0,
            end_ns: starts.is_empty().then_some(0.0),
        }
    }

    /// When the last byte arrived, once it has.
    pub(super) fn end_ns(&self) -> Option<f64> {
        self.end_ns
    }

    /// Whether its next step depends on how long the paths take. Only a ring waits for what arrives.
    pub(super) fn needs_times(&self) -> bool {
        self.unfinished > 0 && self.each[0].supply.is_some()
    }

    /// Hands the links what is sent in the step that starts `now`. `slowest_ns` has the time from each source.
    pub(super) fn send(&mut self, links: &mut Links, slowest_ns: &[f64], now: f64, step_ns: f64) {
        if self.unfinished == 0 {
            if links.holds(self.job) {
                self.busy_ns = now + step_ns / 2.0;
            } else {
                self.end_ns = Some(self.busy_ns + self.flight_ns);
            }
            return;
        }
        for own in self.each.iter_mut().filter(|own| own.sent < own.bytes) {
            own.note_arrival(now, slowest_ns);
        }
        let mut wants = Vec::new();
        for nic in &self.nics {
            for &index in nic {
                let Sender {
                    bytes,
                    sent,
                    supply,
                    ..
                } = self.each[index];
                if sent < bytes {
                    let ready = supply.map_or(f64::INFINITY, |supply| {
                        let until = now + step_ns - supply.hold_ns;
                        supply.own + self.each[supply.sender].arrived_by(until)
                    });
                    wants.push((((ready - sent) / step_ns).max(0.0), index));
                }
            }
            // The senders share the NIC equally, and what one cannot use goes to the others.
            wants.sort_by(|a, b| b.0.total_cmp(&a.0));
            let mut room = links.each[self.each[nic[0]].start.link as usize].most_rate();
            while let Some((want, index)) = wants.pop() {
                let own = &mut self.each[index];
                own.rate = want.min(room / (wants.len() + 1) as f64);
                room -= own.rate;
                if let Some(sent_ns) = own.send(links, now, step_ns) {
                    own.note_arrival(sent_ns, slowest_ns);
                    self.busy_ns = self.busy_ns.max(sent_ns);
                    self.unfinished -= 1;
                }
            }
        }
    }
}

impl Sender {
    fn new(start: Start, bytes: f64, supply: Option<Supply>) -> Self {
        Self {
            start,
            bytes,
            sent: 0.0,
            rate: 0.0,
            turns: None,
            supply,
            arrivals: VecDeque::new(),
        }
    }

    /// Sends at its rate for a step. If that is the last of its bytes, gives when they are all sent.
    fn send(&mut self, links: &mut Links, now: f64, step_ns: f64) -> Option<f64> {
        let left = self.bytes - self.sent;
        let (rate, link) = (
            self.rate.min(left / step_ns),
            &links.each[self.start.link as usize],
        );
        let bytes = self.sent..self.sent + rate * step_ns;
        match &mut self.turns {
            // In a longer step, queues only move toward where they would settle on an even mix.
            Some(turns) if step_ns <= links.fine_step_ns() && !bytes.is_empty() => {
                let turns = turns.take(bytes, link.lacks_credits());
                links.take_in_turns(self.start.source, rate, turns);
            }
            _ => links.take_in(self.start.source, rate, self.sent / self.bytes),
        }
        self.sent = self.bytes.min(self.sent + self.rate * step_ns);
        (self.sent >= self.bytes).then(|| now + left / self.rate)
    }

    /// In a ring, notes when its latest byte arrives, which is never before the one ahead of it.
    fn note_arrival(&mut self, sent_ns: f64, slowest_ns: &[f64]) {
        if self.supply.is_none() {
            return;
        }
        let time = sent_ns + slowest_ns[self.start.source as usize];
        let time = self.arrivals.back().map_or(time, |last| last.0.max(time));
        self.arrivals.push_back((time, self.sent));
    }

    /// The bytes that have arrived by a time. They may include some of the current step.
    fn arrived_by(&mut self, time: f64) -> f64 {
        while self.arrivals.get(1).is_some_and(|next| next.0 <= time) {
            self.arrivals.pop_front();
        }
        let Some(&(start, bytes)) = self.arrivals.front().filter(|first| first.0 <= time) else {
            return 0.0;
        };
        let between = |next: &(f64, f64)| (next.1 - bytes) / (next.0 - start);
        bytes + self.arrivals.get(1).map_or(self.rate, between) * (time - start)
    }
}

/// How long a member of a ring takes to receive a whole piece and hand it on.
pub(super) fn hold_ns(fabric: &Fabric, job: &Collective, member: u32, rail: u32) -> f64 {
    let rate = job.line_rate(fabric, member, rail);
    job.piece as f64 / rate + job.members[member as usize].hold_ns + fabric.config.nics.admission_ns
}
