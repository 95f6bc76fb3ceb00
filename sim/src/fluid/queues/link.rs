//! One link, with its queue and its credit window.
//!
//! A byte holds a link's credit until the next link lets it into its own window. So by Little's
//! law, a link carries at most its window divided by the time that this takes. But it slows to that
//! rate only as it runs out of credits, so a burst still gets through to a queue that is already long.

use fastrand::Rng;

use super::delays::Crossing;
use super::exit::{Blocking, Exit, Intake};
use super::queue::Queue;
use crate::fluid::wire::Wire;

/// A queue changes for at most this share of its own wait in one step, or it would overshoot.
pub(super) const DAMPING: f64 = 0.5;

/// Loads are whole chunks, and busy links always have one or two waiting. So adaptive routing does not
/// avoid a link until more than this many of its chunks are stuck further on. It was set from packet mode.
const UNSEEN_CHUNKS: f64 = 2.0;

/// The traffic that one exit gives a link, which is that exit's `way`.
struct Feed {
    exit: u32,
    way: u32,
}

/// Some of a link's hops in a row, which all go on by the same exit.
struct Strand {
    hops: u32,
    exit: u32,
    /// Its bytes that have crossed the link, and wait with its credits to be let into the next one.
    held: f64,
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
    feeds: Vec<Feed>,
    /// The junction at which each hop ends. There is a hop for each junction of each feed.
    ends: Vec<u32>,
    strands: Vec<Strand>,
    /// The bytes that left in the last step: for each hop, then for each strand, then for each feed.
    parts: Vec<f32>,
    /// What turns those bytes into GB/s. It is 0 if none left.
    per_span: f64,
    wire: Wire,
    pub(super) chance: Chance,
    /// How long a chunk now keeps its credit after it is sent.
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
    /// What exits have given it in this step, in GB/s.
    pub(super) given: f64,
}

impl Link {
    pub(super) fn new(wire: Wire, chance: Chance) -> Self {
        Self {
            feeds: Vec::new(),
            ends: Vec::new(),
            strands: Vec::new(),
            parts: Vec::new(),
            per_span: 0.0,
            wire,
            chance,
            credit_ns: wire.round_trip_ns,
            jitter: 0.0,
            stuck: 0.0,
            spending_ns: wire.round_trip_ns,
            queue: Queue::default(),
            blocked_ns: 0.0,
            given: 0.0,
        }
    }

    /// Makes it a `way` of an `exit`. `ends` has, for each junction there, the next one and its exit.
    pub(super) fn add_feed(&mut self, exit: u32, way: u32, ends: impl Iterator<Item = (u32, u32)>) {
        self.feeds.push(Feed { exit, way });
        for (junction, exit) in ends {
            self.ends.push(junction);
            match self.strands.last_mut() {
                Some(last) if last.exit == exit => last.hops += 1,
                _ => self.strands.push(Strand {
                    hops: 1,
                    exit,
                    held: 0.0,
                }),
            }
        }
        self.parts.resize(self.first_feed() + self.feeds.len(), 0.0);
    }

    /// Where the feeds start in `parts`.
    fn first_feed(&self) -> usize {
        self.ends.len() + self.strands.len()
    }

    /// For each feed, its share of the exit's traffic, the exit, and the junctions at which its hops end.
    pub(super) fn hops<'a>(
        &'a self,
        exits: &'a [Exit],
    ) -> impl Iterator<Item = (f64, &'a Exit, &'a [u32])> {
        self.feeds.iter().scan(0, |end, feed| {
            let (exit, start) = (&exits[feed.exit as usize], *end);
            *end += exit.junctions.len();
            Some((
                exit.ways[feed.way as usize].1,
                exit,
                &self.ends[start..*end],
            ))
        })
    }

    /// The work of one step, counted in hops.
    pub(super) fn size(&self) -> usize {
        self.ends.len() + 3 * self.strands.len() + 20 * self.feeds.len() + 20
    }

    /// Whether its queue has bytes from a junction that `is_wanted`.
    pub(super) fn holds(&self, exits: &[Exit], is_wanted: impl Fn(usize) -> bool) -> bool {
        let junctions = self.hops(exits).flat_map(|own| own.1.junctions.clone());
        let holds = |(place, junction)| is_wanted(junction) && self.queue.holds(place);
        self.queue.bytes() > 0.0 && junctions.enumerate().any(holds)
    }

    /// How long its wire takes for a window.
    pub(super) fn window_ns(&self) -> f64 {
        self.wire.window / self.wire.rate
    }

    /// The most that its wire and its credits allow in the next step, in GB/s. It is never quite 0,
    /// because the traffic that leaves a link is what tells it how long its credits are kept.
    pub(super) fn most_rate(&self) -> f64 {
        let credits = (self.wire.window - self.stuck).max(1.0);
        self.wire.rate.min(credits / self.spending_ns)
    }

    /// Whether its credits allow less than its wire in the next step.
    pub(super) fn lacks_credits(&self) -> bool {
        self.most_rate() < 0.99 * self.wire.rate
    }

    /// The most that it could keep up, if the waits stayed as they are.
    fn steady_rate(&self) -> f64 {
        self.wire.rate.min(self.wire.window / self.credit_ns)
    }

    /// How long a byte that it is given now takes to reach the far end.
    pub(super) fn crossing(&self) -> Crossing {
        Crossing {
            mean_ns: self.queue.bytes() / self.steady_rate() + self.wire.flight_ns,
            jitter: self.jitter,
        }
    }

    /// For how much of a step its queue changes. In a long step, a queue only moves toward the
    /// length at which it would settle.
    fn span_ns(&self, step_ns: f64) -> f64 {
        step_ns.min(DAMPING * (self.window_ns() + self.blocked_ns))
    }

    /// What it can take in this step, beyond what it has been given.
    pub(super) fn intake(&self, step_ns: f64) -> Intake {
        let (most, per_span) = (self.most_rate(), 1.0 / self.span_ns(step_ns));
        Intake {
            knee: (self.stuck - UNSEEN_CHUNKS * self.wire.chunk).max(0.0) + most * self.spending_ns,
            rate: most - self.queue.bytes() * per_span - self.given,
            slopes: [1.0 / self.spending_ns, per_span],
        }
    }

    /// Takes its share of the `rates` at the junctions, and adds what it sends to what is `arriving` at the next.
    pub(super) fn pass_on(
        &mut self,
        exits: &[Exit],
        (rates, arriving): (&[f32], &mut [f32]),
        step_ns: f64,
        rng: &mut Rng,
    ) {
        let span = self.span_ns(step_ns);
        let all = span * self.hops(exits).map(|own| own.0 * own.1.rate).sum::<f64>();
        (self.given, self.per_span) = (0.0, 0.0);
        if all <= 0.0 && self.queue.bytes() <= 0.0 {
            return;
        }
        self.gather(exits, rates, span);
        let mut room = self.most_rate() * span;
        let by_chance = match self.chance {
            Chance::Always(share) => share,
            Chance::WithoutCredits if self.steady_rate() < self.wire.rate => 1.0,
            Chance::WhenFull if self.blocked_ns > 0.0 => 1.0,
            _ => 0.0,
        };
        if by_chance > 0.0 {
            // The room varies in place of the arrivals. That gives the same queue, and keeps every byte.
            let swing = (3.0 * self.wire.chunk * by_chance * all).sqrt().min(room);
            room += swing * (2.0 * rng.f64() - 1.0);
        }
        self.queue.exchange(&mut self.parts, all, room);
        self.per_span = 1.0 / span;
        for (&end, bytes) in self.ends.iter().zip(&self.parts) {
            arriving[end as usize] += bytes * self.per_span as f32;
        }
    }

    /// Sets `parts` to the bytes that it is given in `span_ns`.
    fn gather(&mut self, exits: &[Exit], rates: &[f32], span_ns: f64) {
        let (of_hops, rest) = self.parts.split_at_mut(self.ends.len());
        let (of_strands, of_feeds) = rest.split_at_mut(self.strands.len());
        let mut start = 0;
        for (feed, of_feed) in self.feeds.iter().zip(of_feeds) {
            let exit = &exits[feed.exit as usize];
            let factor = exit.ways[feed.way as usize].1 * span_ns;
            let rates = &rates[exit.junctions.clone()];
            for (bytes, rate) in of_hops[start..].iter_mut().zip(rates) {
                *bytes = rate * factor as f32;
            }
            *of_feed = (exit.rate * factor) as f32;
            start += rates.len();
        }
        let mut rest = &*of_hops;
        for (strand, bytes) in self.strands.iter().zip(of_strands) {
            let own;
            (own, rest) = rest.split_at(strand.hops as usize);
            *bytes = own.iter().sum();
        }
    }

    /// Works out its waits from those further on. Gives the bytes that its window has no room for.
    /// `parts` is room to work in.
    pub(super) fn look_ahead(&mut self, blocking: &[Blocking], parts: &mut Vec<f32>) -> f64 {
        let (mut rate, mut waits, mut spent, mut stuck, mut unpaid) = (0.0, 0.0, 0.0, 0.0, 0.0);
        for (strand, &bytes) in self.strands.iter_mut().zip(&self.parts[self.ends.len()..]) {
            let next = &blocking[strand.exit as usize];
            let leaving = f64::from(bytes) * self.per_span;
            let waiting = leaving * next.waiting_ns;
            strand.held = (strand.held + waiting) * next.stayed;
            rate += leaving;
            waits += leaving * next.mean_ns;
            spent += waiting * next.stays;
            stuck += strand.held * next.stays;
            unpaid += strand.held;
        }
        let per_rate = 1.0 / rate.max(1e-200);
        self.credit_ns = self.wire.round_trip_ns + waits * per_rate;
        self.spending_ns = self.wire.round_trip_ns + spent * per_rate;
        self.stuck = stuck;
        let queued = self.queue.bytes();
        self.jitter = 0.0;
        if queued > 0.0 {
            self.queue
                .latest(queued, self.ends.len()..self.first_feed(), parts);
            self.wait_for_queue(blocking, parts);
        }
        self.blocked_ns =
            ((queued - self.wire.window) / self.steady_rate() + self.credit_ns).max(0.0);
        queued + unpaid + rate * self.wire.round_trip_ns - self.wire.window
    }

    /// A new byte waits for the credits of the whole queue, whose bytes are `of_strands`, and not only
    /// for those of the bytes that are leaving now.
    fn wait_for_queue(&mut self, blocking: &[Blocking], of_strands: &[f32]) {
        let (queued, mut waits, mut squares) = (self.queue.bytes(), 0.0, 0.0);
        for (strand, &bytes) in self.strands.iter().zip(of_strands) {
            let next = &blocking[strand.exit as usize];
            waits += f64::from(bytes) * next.mean_ns;
            squares += f64::from(bytes) * next.square;
        }
        self.credit_ns = self.wire.round_trip_ns + waits / queued;
        if self.steady_rate() < self.wire.rate && !matches!(self.chance, Chance::Never) {
            // Each chunk ahead costs its own wait, divided by the number of chunks in a window.
            let spread = (squares - waits * waits / queued).max(0.0);
            self.jitter = spread * self.wire.chunk / self.wire.window.powi(2);
        }
    }

    /// Adds its waits to the exits that feed it, with the `outside` bytes that its window lacks room for.
    pub(super) fn block(&self, exits: &mut [Exit], outside: f64, parts: &mut Vec<f32>) {
        if outside <= 0.0 && self.blocked_ns <= 0.0 {
            return;
        }
        self.queue
            .latest(outside, self.first_feed()..self.parts.len(), parts);
        for (feed, &bytes) in self.feeds.iter().zip(&*parts) {
            let exit = &mut exits[feed.exit as usize];
            let wait_ns = exit.ways[feed.way as usize].1 * self.blocked_ns;
            exit.waits.stuck += f64::from(bytes);
            exit.waits.mean_ns += wait_ns;
            exit.waits.square += wait_ns * self.blocked_ns;
        }
    }
}
