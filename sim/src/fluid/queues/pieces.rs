//! Follows each piece of a tree, or of a ring under adaptive routing.
//!
//! A piece goes on only when all its chunks have arrived. If one of them took a slow path, the piece
//! is late, and the pieces that missed that path overtake it. A ring then runs at the pace of the
//! average piece, but ends with the one that was held up most often. A stream of bytes has one delay
//! at a time, and cannot show both. In a tree, a piece also waits for its sibling, and the pieces for
//! several members wait for each other in one NIC.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::take;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::delays::{Delays, Moments};
use super::links::Links;
use super::routes::{Start, by_nic};
use crate::fabric::Fabric;
use crate::fluid::latency::deviations_of_largest;
use crate::traffic::{Collective, Gathered, Handover};
use crate::units::{nanos, ticks};

/// A piece that a NIC has begun to send.
#[derive(Clone, Copy)]
struct Piece {
    handover: Handover,
    /// Where it enters the fabric.
    source: u32,
    unsent: f64,
}

/// The bytes of one piece that a NIC has sent in the current step of time.
struct Part {
    /// As this part leaves it.
    piece: Piece,
    nic: usize,
    bytes: f64,
    sent_ns: f64,
    /// The share of the step that is left when it has been sent.
    early: f64,
}

/// A NIC sends its pieces in the order in which they are ready.
struct Nic {
    link: usize,
    /// The pieces that it has, each with the source at which it enters the fabric.
    waiting: BinaryHeap<Reverse<(Handover, u32)>>,
    sending: Option<Piece>,
    /// When it has sent the latest part.
    free_ns: f64,
    /// When the parts so far of its current piece will all have arrived.
    arrival_ns: f64,
}

/// The NICs of one job.
struct Nics {
    each: Vec<Nic>,
    /// The NIC and the source for each of [`Start::ends`].
    ways: FxHashMap<[u32; 3], (usize, u32)>,
}

pub(super) struct Pieces<'a> {
    fabric: &'a Fabric,
    job: &'a Collective,
    nics: Nics,
    parts: Vec<Part>,
    gathered: Gathered,
    /// How many more times a piece must cross the fabric.
    crossings: u64,
    last_arrival_ns: f64,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(fabric: &'a Fabric, job: &'a Collective, starts: &[Start]) -> Self {
        let mut nics = Nics::new(starts);
        job.start(fabric, |piece| nics.post(job, piece));
        Self {
            fabric,
            job,
            nics,
            parts: Vec::new(),
            gathered: Gathered::default(),
            crossings: job.messages(job.all_steps),
            last_arrival_ns: 0.0,
        }
    }

    /// When the last piece arrives, once it has been sent.
    pub(super) fn end_ns(&self) -> Option<f64> {
        (self.crossings == 0).then_some(self.last_arrival_ns)
    }

    /// Hands the links what is sent in the step that starts `now`.
    pub(super) fn send(&mut self, links: &mut Links, now: f64, step_ns: f64) {
        let until = now + step_ns;
        for (nic, own) in self.nics.each.iter_mut().enumerate() {
            let rate = links.each[own.link].most_rate();
            while let Some(mut piece) = own.take_piece(self.job.piece as f64, until) {
                let bytes = piece.unsent.min((until - own.free_ns).max(0.0) * rate);
                links.take_in(piece.source, bytes / step_ns, 0.0);
                own.free_ns += bytes / rate;
                piece.unsent -= bytes;
                self.parts.push(Part {
                    piece,
                    nic,
                    bytes,
                    sent_ns: own.free_ns,
                    early: ((until - own.free_ns) / step_ns).clamp(0.0, 1.0),
                });
                if piece.unsent > 0.0 {
                    own.sending = Some(piece);
                    break;
                }
            }
        }
    }

    /// Works out when the parts of this step arrive, given the delays from each source
    /// `before` and `after` the step.
    pub(super) fn deliver(&mut self, [before, after]: [&[Moments]; 2], rng: &mut Rng) {
        let (job, config) = (self.job, &self.fabric.config);
        let chunks = |bytes| bytes / f64::from(config.wires.chunk_bytes);
        let of_slowest_chunk = deviations_of_largest(chunks(job.piece as f64));
        for part in self.parts.drain(..) {
            let own = &mut self.nics.each[part.nic];
            let [before, after] = [before, after].map(|all| all[part.piece.source as usize]);
            // A part does not wait for the bytes that joined the queues later in its step.
            let delay_ns = Delays::from(after).slowest_ns(chunks(part.bytes), rng)
                + after.unlucky_ns(of_slowest_chunk)
                - part.early * (after.mean_ns - before.mean_ns);
            own.arrival_ns = own.arrival_ns.max(part.sent_ns + delay_ns);
            if part.piece.unsent > 0.0 {
                continue;
            }
            let arrival_ns = take(&mut own.arrival_ns);
            self.crossings -= 1;
            self.last_arrival_ns = self.last_arrival_ns.max(arrival_ns);
            let Handover { receiver, tag, .. } = part.piece.handover;
            job.received(
                self.fabric,
                (receiver, tag),
                ticks(arrival_ns + config.nics.admission_ns),
                &mut self.gathered,
                |piece| self.nics.post(job, piece),
            );
        }
    }
}

impl Nics {
    fn new(starts: &[Start]) -> Self {
        let mut ways = FxHashMap::default();
        let nic = |(nic, places): (usize, Vec<usize>)| {
            let own = places.iter().map(|&place| starts[place]);
            ways.extend(own.map(|start| (start.ends, (nic, start.source))));
            Nic {
                link: starts[places[0]].link as usize,
                waiting: BinaryHeap::new(),
                sending: None,
                free_ns: 0.0,
                arrival_ns: 0.0,
            }
        };
        let each = by_nic(starts).into_iter().enumerate().map(nic).collect();
        Self { each, ways }
    }

    fn post(&mut self, job: &Collective, piece: Handover) {
        let ends = [job.rail_of_piece(piece.tag), piece.sender, piece.receiver];
        let (nic, source) = self.ways[&ends];
        self.each[nic].waiting.push(Reverse((piece, source)));
    }
}

impl Nic {
    /// The piece that it has begun, or else the first that is ready before `until`.
    fn take_piece(&mut self, bytes: f64, until: f64) -> Option<Piece> {
        self.sending.take().or_else(|| {
            let Reverse((handover, source)) = *self.waiting.peek()?;
            let ready_ns = Some(nanos(handover.ready)).filter(|&ready_ns| ready_ns < until)?;
            self.waiting.pop();
            self.free_ns = self.free_ns.max(ready_ns);
            Some(Piece {
                handover,
                source,
                unsent: bytes,
            })
        })
    }
}
