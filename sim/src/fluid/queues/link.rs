//! One link, with its queue and its credit window.
//!
//! A byte holds a link's credit until the next link lets it into its own window. So by Little's
//! law, a link carries at most its window divided by the time that this takes. But it slows to that
//! rate only as it runs out of credits, so a burst still gets through to a queue that is already long.

use std::ops::Range;

use fastrand::Rng;

use super::delays::Crossing;
use super::junction::{Blocking, Junction};
use super::queue::Queue;

/// A queue changes for at most this share of its own wait in one step, or it would overshoot.
pub(super) const DAMPING: f64 = 0.5;

/// The traffic of one junction on one link.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub(super) from: u32,
    pub(super) to: u32,
    /// It takes this `part` of the junction's traffic, times the share that a fork gives its link.
    part: f32,
    share: u32,
}

impl Hop {
    pub(super) fn new([from, to]: [u32; 2], part: f64, share: u32) -> Self {
        Self {
            from,
            to,
            part: part as f32,
            share,
        }
    }

    /// Its share of the traffic of the junction that it comes from.
    pub(super) fn weight(self, shares: &[f64]) -> f64 {
        f64::from(self.part) * shares[self.share as usize]
    }
}

/// Under adaptive routing, chance decides in part which chunks come to a link. A number of chunks
/// that come by chance varies by its square root, so links that are just full still build queues.
#[derive(Clone, Copy)]
pub(super) enum Chance {
    Never,
    /// A link that leads up is chosen by its load. But while it lacks credits, its pace depends on
    /// which chunks happen to hold them.
    WithoutCredits,
    /// Chunks are dealt evenly to the links that lead up, whatever their goals. So this share of
    /// those on a link down to another switch come by chance.
    Always(f64),
    /// A terminal's chunks come by chance once they wait among others in the links before it.
    WhenFull,
}

pub(super) struct Link {
    hops: Vec<Hop>,
    /// What leaves it on each hop, in GB/s.
    rates: Vec<f64>,
    /// Each hop's bytes that have crossed it, and wait with its credits to be let into the next link.
    held: Vec<f64>,
    capacity: f64,
    pub(super) window: f64,
    /// The size of a chunk.
    chunk: f64,
    pub(super) chance: Chance,
    /// How long a chunk takes to cross it, and how long one now keeps its credit after it is sent.
    flight_ns: f64,
    credit_ns: f64,
    /// The variance of the time to cross it, where it depends on which chunks happen to be ahead.
    jitter: f64,
    /// The bytes that it has sent and that will still have their credits after the next step.
    stuck: f64,
    /// How many more bytes will then have theirs, for each GB/s that it sends in that step. In a
    /// long step this comes to `credit_ns`, and nothing is left of `stuck`.
    spending_ns: f64,
    /// The bytes that it has been given and has not sent.
    queue: Queue,
    /// How long a byte waits outside its window.
    blocked_ns: f64,
    /// What forks have given it in this step, in GB/s.
    pub(super) given: f64,
}

/// The rate of arrivals that would leave a link with some load, which is its bytes without credit.
#[derive(Clone, Copy)]
pub(super) struct Intake {
    /// The load at which it sends all that it can. Any more goes into its queue.
    knee: f64,
    /// The rate at that load, and what each byte of load below and above it changes.
    rate: f64,
    slopes: [f64; 2],
}

impl Intake {
    pub(super) fn rate_for(self, load: f64) -> f64 {
        let beyond = load - self.knee;
        (self.rate + beyond.min(0.0) * self.slopes[0] + beyond.max(0.0) * self.slopes[1]).max(0.0)
    }
}

impl Link {
    pub(super) fn new(
        capacity: f64,
        window: f64,
        flight_ns: f64,
        chunk: f64,
        chance: Chance,
    ) -> Self {
        Self {
            hops: Vec::new(),
            rates: Vec::new(),
            held: Vec::new(),
            capacity,
            window,
            chunk,
            chance,
            flight_ns,
            credit_ns: flight_ns,
            jitter: 0.0,
            stuck: 0.0,
            spending_ns: flight_ns,
            queue: Queue::default(),
            blocked_ns: 0.0,
            given: 0.0,
        }
    }

    pub(super) fn add_hop(&mut self, hop: Hop) {
        self.hops.push(hop);
        self.rates.push(0.0);
        self.held.push(0.0);
    }

    pub(super) fn hops(&self) -> &[Hop] {
        &self.hops
    }

    /// Whether its queue has bytes that came from these `junctions`.
    pub(super) fn holds(&self, junctions: &Range<u32>) -> bool {
        let mut hops = self.hops.iter().enumerate();
        self.queue.bytes() > 0.0
            && hops.any(|(place, hop)| junctions.contains(&hop.from) && self.queue.holds(place))
    }

    /// The most that its wire and its credits allow in the next step, in GB/s. It is never quite 0,
    /// because the traffic that leaves a link is what tells it how long its credits are kept.
    pub(super) fn most_rate(&self) -> f64 {
        let credits = (self.window - self.stuck).max(1.0);
        self.capacity.min(credits / self.spending_ns)
    }

    /// The most that it could keep up, if the waits stayed as they are.
    fn steady_rate(&self) -> f64 {
        self.capacity.min(self.window / self.credit_ns)
    }

    /// How long a byte that it is given now takes to reach the far end.
    pub(super) fn crossing(&self) -> Crossing {
        Crossing {
            mean_ns: self.queue.bytes() / self.steady_rate() + self.flight_ns,
            jitter: self.jitter,
        }
    }

    /// For how much of a step its queue changes. In a long step, a queue only moves toward the
    /// length at which it would settle.
    fn span_ns(&self, step_ns: f64) -> f64 {
        step_ns.min(DAMPING * (self.window / self.capacity + self.blocked_ns))
    }

    /// What it can take in this step, beyond what it has been given.
    pub(super) fn intake(&self, step_ns: f64) -> Intake {
        let (most, per_span) = (self.most_rate(), 1.0 / self.span_ns(step_ns));
        Intake {
            knee: self.stuck + most * self.spending_ns,
            rate: most - self.queue.bytes() * per_span - self.given,
            slopes: [1.0 / self.spending_ns, per_span],
        }
    }

    pub(super) fn pass_on(
        &mut self,
        junctions: &mut [Junction],
        shares: &[f64],
        step_ns: f64,
        rng: &mut Rng,
    ) {
        let (span, mut all) = (self.span_ns(step_ns), 0.0);
        for (hop, bytes) in self.hops.iter().zip(&mut self.rates) {
            *bytes = junctions[hop.from as usize].rate * hop.weight(shares) * span;
            all += *bytes;
        }
        self.given = 0.0;
        if all <= 0.0 && self.queue.bytes() <= 0.0 {
            return;
        }
        let mut room = self.most_rate() * span;
        let by_chance = match self.chance {
            Chance::Always(share) => share,
            Chance::WithoutCredits if self.steady_rate() < self.capacity => 1.0,
            Chance::WhenFull if self.blocked_ns > 0.0 => 1.0,
            _ => 0.0,
        };
        if by_chance > 0.0 {
            // The room varies in place of the arrivals. That gives the same queue, and keeps every byte.
            let swing = (3.0 * self.chunk * by_chance * all).sqrt().min(room);
            room += swing * (2.0 * rng.f64() - 1.0);
        }
        self.queue.exchange(&mut self.rates, all, room);
        let per_span = 1.0 / span;
        for (hop, rate) in self.hops.iter().zip(&mut self.rates) {
            *rate *= per_span;
            junctions[hop.to as usize].arriving += *rate;
        }
    }

    /// Works out its waits from those further on. Gives the bytes that its window has no room for.
    /// `of_hops` is room to work in.
    pub(super) fn look_ahead(&mut self, blocking: &[Blocking], of_hops: &mut Vec<f64>) -> f64 {
        let (mut rate, mut waits, mut spent, mut stuck, mut unpaid) = (0.0, 0.0, 0.0, 0.0, 0.0);
        for ((hop, &leaving), held) in self.hops.iter().zip(&self.rates).zip(&mut self.held) {
            let next = &blocking[hop.to as usize];
            let waiting = leaving * next.waiting_ns;
            *held = (*held + waiting) * next.stayed;
            rate += leaving;
            waits += leaving * next.mean_ns;
            spent += waiting * next.stays;
            stuck += *held * next.stays;
            unpaid += *held;
        }
        let per_rate = 1.0 / rate.max(1e-200);
        self.credit_ns = self.flight_ns + waits * per_rate;
        self.spending_ns = self.flight_ns + spent * per_rate;
        self.stuck = stuck;
        let queued = self.queue.bytes();
        self.jitter = 0.0;
        if queued > 0.0 {
            self.queue.latest(queued, of_hops);
            self.wait_for_queue(blocking, of_hops);
        }
        self.blocked_ns = ((queued - self.window) / self.steady_rate() + self.credit_ns).max(0.0);
        queued + unpaid + rate * self.flight_ns - self.window
    }

    /// A new byte waits for the credits of the whole queue, whose bytes are `of_hops`, and not only
    /// for those of the bytes that are leaving now.
    fn wait_for_queue(&mut self, blocking: &[Blocking], of_hops: &[f64]) {
        let (queued, mut waits, mut squares) = (self.queue.bytes(), 0.0, 0.0);
        for (hop, bytes) in self.hops.iter().zip(of_hops) {
            waits += bytes * blocking[hop.to as usize].mean_ns;
            squares += bytes * blocking[hop.to as usize].square;
        }
        self.credit_ns = self.flight_ns + waits / queued;
        if self.steady_rate() < self.capacity && !matches!(self.chance, Chance::Never) {
            // Each chunk ahead costs its own wait, divided by the number of chunks in a window.
            let spread = (squares - waits * waits / queued).max(0.0);
            self.jitter = spread * self.chunk / self.window.powi(2);
        }
    }

    /// Adds its waits to the junctions that feed it, with the `outside` bytes that its window lacks room for.
    pub(super) fn block(
        &self,
        junctions: &mut [Junction],
        shares: &[f64],
        outside: f64,
        of_hops: &mut Vec<f64>,
    ) {
        self.queue.latest(outside, of_hops);
        for (hop, bytes) in self.hops.iter().zip(&*of_hops) {
            junctions[hop.from as usize].stuck += bytes;
        }
        for hop in self.hops.iter().filter(|_| self.blocked_ns > 0.0) {
            let (from, wait_ns) = (
                &mut junctions[hop.from as usize],
                hop.weight(shares) * self.blocked_ns,
            );
            from.blocked_ns += wait_ns;
            from.blocked_square += wait_ns * self.blocked_ns;
        }
    }
}
