//! Shares links among transfers, and follows them through time.
//!
//! All transfers speed up together. When a link is full, those that use it keep their rate and the
//! others go on rising, which is known as max-min fairness. The rates are worked out again
//! whenever a transfer starts or ends.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::simulation::Watcher;

/// Ends that lie closer together than this share of the youngest transfer's age are taken in one step.
const BATCH: f64 = 0.01;

const NONE: u32 = u32::MAX;

/// Traffic that keeps its proportions: one flow, or a whole collective.
#[derive(Debug, Default)]
pub(super) struct Transfer {
    /// The links that it crosses, each with the bytes that it puts there for each of its own.
    pub(super) uses: Vec<(u32, f64)>,
    pub(super) bytes: f64,
    pub(super) start_ns: f64,
    /// The rate that it cannot exceed even on empty links, in GB/s.
    pub(super) most_rate: f64,
}

/// How far a transfer came.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) bytes: f64,
    /// When it sent its last byte so far.
    pub(super) until_ns: f64,
}

/// Runs until all transfers are done, or until `end_ns`. Returns `None` if the watcher stops it.
pub(super) fn run(
    capacities: &[f64],
    transfers: &[Transfer],
    end_ns: f64,
    watcher: Watcher,
) -> Option<Vec<Progress>> {
    let mut progress = vec![Progress::default(); transfers.len()];
    let mut waiting: Vec<usize> = (0..transfers.len()).collect();
    waiting.sort_by(|&a, &b| transfers[b].start_ns.total_cmp(&transfers[a].start_ns));
    let mut links = Links::new(capacities);
    let (mut active, mut now, mut latest_start) = (Vec::new(), 0.0_f64, 0.0);
    while now < end_ns && !(active.is_empty() && waiting.is_empty()) {
        while let Some(next) = waiting.pop_if(|next| transfers[*next].start_ns <= now) {
            active.push(next);
            latest_start = now;
        }
        let rates = links.share(&active.iter().map(|&i| &transfers[i]).collect::<Vec<_>>());
        let left = |index: usize| transfers[index].bytes - progress[index].bytes;
        let times = active.iter().zip(&rates).map(|(&i, rate)| left(i) / rate);
        let times: Vec<_> = times.collect();
        let next_start = waiting.last().map_or(end_ns, |&i| transfers[i].start_ns);
        let pause = next_start.min(end_ns);
        let first_end = times.iter().copied().fold(f64::INFINITY, f64::min);
        let step = (first_end * (1.0 + 1e-9)).max((now - latest_start) * BATCH);
        let (step, then) = if step < pause - now {
            (step, now + step)
        } else {
            (pause - now, pause)
        };
        let mut outcomes = rates.iter().zip(times);
        active.retain(|&index| {
            let Some((rate, time)) = outcomes.next() else {
                return false;
            };
            let own = &mut progress[index];
            own.until_ns = now + time.min(step);
            own.bytes = if time <= step {
                transfers[index].bytes
            } else {
                own.bytes + rate * step
            };
            time > step
        });
        now = then;
        let done = transfers.len() - active.len() - waiting.len();
        watcher(done as f64 / transfers.len() as f64).continue_value()?;
    }
    Some(progress)
}

/// What is known of each link while rates are worked out. It is kept between rounds, so that a
/// round costs only as much as its own transfers.
struct Links<'a> {
    capacities: &'a [f64],
    each: Vec<Link>,
    /// Lists of each link's transfers: a transfer, and the next entry.
    users: Vec<(u32, u32)>,
}

#[derive(Clone, Copy)]
struct Link {
    spare: f64,
    /// What the transfers that are still rising put on it, for each GB/s of their rate.
    demand: f64,
    first_user: u32,
}

impl Link {
    const IDLE: Self = Self {
        spare: 0.0,
        demand: 0.0,
        first_user: NONE,
    };

    /// The rate at which it would be full.
    fn full_at(self) -> f64 {
        self.spare / self.demand
    }
}

/// What stops a transfer from rising further.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Own(u32),
    Link(u32),
}

impl<'a> Links<'a> {
    fn new(capacities: &'a [f64]) -> Self {
        Self {
            capacities,
            each: vec![Link::IDLE; capacities.len()],
            users: Vec::new(),
        }
    }

    /// The fair rate of each transfer.
    fn share(&mut self, transfers: &[&Transfer]) -> Vec<f64> {
        let mut used = Vec::new();
        self.users.clear();
        for (index, transfer) in (0..).zip(transfers) {
            for &(id, share) in &transfer.uses {
                let link = &mut self.each[id as usize];
                if link.first_user == NONE {
                    link.spare = self.capacities[id as usize];
                    used.push(id);
                }
                link.demand += share;
                self.users.push((index, link.first_user));
                link.first_user = self.users.len() as u32 - 1;
            }
        }
        // Positive numbers sort as their bits do.
        let entry = |rate: f64, limit| Reverse((rate.to_bits(), limit));
        let own = (0..)
            .zip(transfers)
            .map(|(i, t)| entry(t.most_rate, Limit::Own(i)));
        let full_at = |&id: &u32| entry(self.each[id as usize].full_at(), Limit::Link(id));
        let mut limits: BinaryHeap<_> = own.chain(used.iter().map(full_at)).collect();
        let (mut rates, mut rising) = (vec![0.0; transfers.len()], transfers.len());
        while let Some(Reverse((rate, limit))) = limits.pop().filter(|_| rising > 0) {
            let rate = f64::from_bits(rate);
            let stopped = match limit {
                Limit::Own(index) => vec![index],
                Limit::Link(id) => self.rising_on(id, &rates),
            };
            // Since this entry was made, some of the link's transfers may have stopped elsewhere.
            if let (Limit::Link(id), false) = (limit, stopped.is_empty())
                && self.each[id as usize].full_at() > rate * (1.0 + 1e-9)
            {
                limits.push(entry(self.each[id as usize].full_at(), limit));
                continue;
            }
            for index in stopped {
                if rates[index as usize] > 0.0 {
                    continue;
                }
                (rates[index as usize], rising) = (rate, rising - 1);
                for &(id, share) in &transfers[index as usize].uses {
                    let link = &mut self.each[id as usize];
                    link.spare -= rate * share;
                    link.demand -= share;
                }
            }
        }
        for id in used {
            self.each[id as usize] = Link::IDLE;
        }
        rates
    }

    /// The transfers on a link that have no rate yet.
    fn rising_on(&self, id: u32, rates: &[f64]) -> Vec<u32> {
        let entry = |at: u32| self.users.get(at as usize);
        let first = entry(self.each[id as usize].first_user);
        let users = std::iter::successors(first, |user| entry(user.1)).map(|user| user.0);
        users.filter(|&user| rates[user as usize] <= 0.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use super::*;
    use crate::testing::assert_near;

    #[test]
    fn a_link_that_one_transfer_cannot_fill_goes_to_the_other_and_frees_up_when_it_ends() {
        let transfer = |links: &[u32], bytes| Transfer {
            uses: links.iter().map(|&link| (link, 1.0)).collect(),
            bytes,
            start_ns: 0.0,
            most_rate: f64::INFINITY,
        };
        // The first is held to 2 GB/s by link 0, which leaves 8 for the second, and then all 10.
        let transfers = [transfer(&[0, 1], 200.0), transfer(&[1], 1800.0)];
        let go_on = |_| ControlFlow::Continue(());
        let progress = run(&[2.0, 10.0], &transfers, f64::INFINITY, &go_on).unwrap();
        assert_near(progress[0].until_ns, 100.0, 1e-6);
        assert_near(progress[1].until_ns, 200.0, 1e-6);
    }
}
