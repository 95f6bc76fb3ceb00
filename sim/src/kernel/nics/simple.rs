//! The NICs of one block in the most common case: one port each, and messages of one chunk.
//!
//! Such a NIC sends its messages in the order in which they were made. So when one has left, the
//! times at which the next is admitted, released and put on the wire can be worked out at once, and
//! a message costs one event in place of three. The times are those of the general NIC.

use fastrand::Rng;

use super::sources::Sources;
use super::timers::flow_of;
use super::{finish_block, plenty_of_credits};
use crate::kernel::World;
use crate::kernel::block::{Chunk, Credit, Inbox};
use crate::kernel::calendar::{Calendar, Window};
use crate::kernel::fifo::{Fifo, Pool};
use crate::kernel::layout::{
    Address, EPSILON, JITTER, NIC_STAGE, SEND_GAP, SHORTEST_LOCAL_DELAY, WIRE_SLACK, local_delay,
};
use crate::kernel::order::Order;
use crate::kernel::switches::stage_at;
use crate::kernel::tally::Tally;
use crate::kernel::warm::warm;
use crate::traffic::{Stream, Workload};
use crate::units::{NEVER, Pace, TICKS_PER_NS, Ticks, ticks};

#[repr(align(64))]
struct Nic {
    /// When it sends `next`. `NEVER` while it has no credit or no message.
    due: Ticks,
    /// The chunk that it sends next. Its time is when it reaches the port, or `NEVER` if there is none.
    next: Chunk,
    /// When the wire has carried all that was sent.
    free: Ticks,
    /// How long the wire takes for a chunk.
    wire: Ticks,
    last_admission: Ticks,
    /// When the queue may release another packet. `NEVER` if that waits for `next` to be sent.
    ready: Ticks,
    bytes: u64,
    /// The times of the sends for which `next` had to wait at the port, and their number.
    waited_for: Fifo,
    backlog: u32,
    credits: u32,
}

pub(in crate::kernel) struct SimpleNics {
    order: Order,
    timed_credits: Vec<Credit>,
    state: State,
}

struct State {
    first_nic: u32,
    nics: Vec<Nic>,
    sends: Pool<Ticks>,
    wakes: Calendar<u32>,
    sources: Sources,
    admission: Ticks,
    /// How long a queue takes to release a packet.
    release: Ticks,
    /// With this many chunks at the port, the queue waits.
    full_backlog: u32,
    rng: Rng,
    tally: Tally,
}

/// Five random delays from one random number.
struct Jitter(u64);

impl Jitter {
    #[inline(always)]
    fn up_to(&mut self, most: Ticks) -> Ticks {
        let drawn = self.0 % 4096;
        self.0 /= 4096;
        (2 * drawn + 1) * most / 8192
    }

    #[inline(always)]
    fn local_delay(&mut self) -> Ticks {
        SHORTEST_LOCAL_DELAY + self.up_to(JITTER)
    }
}

impl SimpleNics {
    /// `None` if the NICs or their traffic are not that simple.
    pub(super) fn new(world: &World, block: u16, seeds: &mut Rng) -> Option<Self> {
        let (config, graph, layout) = (&world.fabric.config, world.fabric.graph(), &world.layout);
        let Workload::Stream(stream) = world.workload else {
            return None;
        };
        let (chunk_bytes, window) = (config.wires.chunk_bytes, config.wires.terminal_window);
        if graph.rails > 1 || stream.payload > config.nics.packet_bytes.min(chunk_bytes.into()) {
            return None;
        }
        let terminals = layout.terminals_in(graph, block);
        let nic = |terminal| {
            let (leaf, port) = graph.home(terminal);
            let pace = Pace::of(world.fabric.rate(0, graph.index(leaf, port)));
            Nic {
                due: NEVER,
                next: Chunk {
                    time: NEVER,
                    released: 0,
                    waited: 0.0,
                    tag: 0,
                    to: Address::new(0, 0),
                    at: Address::new(leaf, port),
                    size: stream.payload as u32 + Chunk::ENDS_PACKET,
                    flow: 0,
                    hops: 0,
                    stage: 0,
                },
                free: 0,
                wire: pace.time_for(stream.payload).saturating_add(WIRE_SLACK),
                last_admission: 0,
                ready: 0,
                bytes: 0,
                waited_for: Fifo::EMPTY,
                backlog: 0,
                credits: window / chunk_bytes,
            }
        };
        let mut state = State {
            first_nic: terminals.start,
            nics: terminals.clone().map(nic).collect(),
            sends: Pool::default(),
            wakes: Calendar::default(),
            sources: Sources::new(world, stream, block, &terminals, seeds.fork()),
            admission: ticks(config.nics.admission_ns),
            release: Pace::of(config.nics.bandwidth).time_for(stream.payload),
            full_backlog: window.div_ceil(chunk_bytes),
            rng: seeds.fork(),
            tally: Tally::default(),
        };
        for nic in 0..terminals.len() {
            state.prepare(world, stream, nic, 0);
            state.file(world, nic);
        }
        Some(Self {
            order: Order::new(layout.clock),
            timed_credits: Vec::new(),
            state,
        })
    }

    /// Takes the NICs through a window, and returns the number of events.
    pub(super) fn run(&mut self, world: &World, window: Window, inbox: &mut Inbox) -> usize {
        let (state, Workload::Stream(stream)) = (&mut self.state, world.workload) else {
            return 0;
        };
        let credits = inbox.credits[usize::from(NIC_STAGE)].take(window.index);
        warm(&state.nics, 4 * credits.len(), |nic| nic.due ^ nic.bytes);
        state.sources.warm(4 * credits.len());
        let plenty = plenty_of_credits(window);
        self.timed_credits.clear();
        for credit in &credits {
            match &mut state.nics[credit.to.port as usize].credits {
                held if *held > plenty => *held += 1,
                _ => self.timed_credits.push(*credit),
            }
        }
        if !self.timed_credits.is_empty() {
            let times = self.timed_credits.iter().map(|credit| credit.time);
            for &index in self.order.merge(std::iter::empty(), times) {
                state.credit(world, stream, &self.timed_credits[index as usize], inbox);
            }
        }
        let woken = state.wakes.take(window.index);
        for &nic in &woken {
            state.advance(world, stream, nic as usize, window.end, inbox);
        }
        let events = credits.len() + woken.len();
        state.wakes.recycle(woken);
        inbox.credits[usize::from(NIC_STAGE)].recycle(credits);
        events
    }

    pub(super) fn earliest(&self) -> u64 {
        self.state.wakes.earliest()
    }

    pub(super) fn finish(self, world: &World, total: &mut Tally) {
        let state = self.state;
        let nics = state.first_nic..state.first_nic + state.nics.len() as u32;
        let ports = state.nics.iter().map(|nic| (nic.next.at, nic.bytes));
        finish_block(
            world,
            Some((state.sources, nics)),
            ports,
            state.tally,
            total,
        );
    }
}

impl State {
    /// Sends a NIC's chunks that are due before `until`.
    #[inline(always)]
    fn advance(
        &mut self,
        world: &World,
        stream: &Stream,
        index: usize,
        until: Ticks,
        inbox: &mut Inbox,
    ) {
        if self.nics[index].due >= until {
            return;
        }
        while self.nics[index].due < until {
            let nic = &mut self.nics[index];
            let now = nic.due;
            nic.free = nic.free.max(now) + nic.wire;
            nic.bytes += if nic.free <= world.end {
                stream.payload
            } else {
                0
            };
            nic.credits -= 1;
            let chunk = Chunk {
                time: nic.free + world.layout.link_delay,
                ..nic.next
            };
            inbox.file_chunk(chunk);
            #[cfg(test)]
            self.tally.trace.inject(world, &chunk, now);
            self.prepare(world, stream, index, now);
        }
        self.file(world, index);
    }

    /// Follows a NIC's next message as far as its port. The one before it was sent at `sent`.
    #[inline(always)]
    fn prepare(&mut self, world: &World, stream: &Stream, index: usize, sent: Ticks) {
        let (nic, from) = (&mut self.nics[index], self.first_nic + index as u32);
        let message = loop {
            match self.sources.next(world, stream, from) {
                Some(message) if self.tally.offer(world, &message) => break message,
                Some(_) => {}
                None => {
                    (nic.due, nic.next.time) = (NEVER, NEVER);
                    return;
                }
            }
        };
        if nic.ready == NEVER {
            nic.ready = sent + local_delay(&mut self.rng);
        }
        let mut jitter = Jitter(self.rng.u64(..));
        let reached = message.created + jitter.local_delay();
        nic.last_admission =
            nic.last_admission.max(reached) + self.admission + jitter.local_delay();
        let released = nic.ready.max(nic.last_admission);
        let at_port = released + jitter.local_delay();
        nic.ready = at_port + EPSILON + jitter.up_to(TICKS_PER_NS) + self.release;
        nic.due = at_port + jitter.local_delay();
        if at_port < sent || nic.backlog > 0 || self.full_backlog == 1 {
            nic.join_backlog(
                &mut self.sends,
                (at_port, sent),
                self.full_backlog,
                &mut self.rng,
            );
        }
        nic.due = if nic.credits > 0 { nic.due } else { NEVER };

        let (leaf, port) = world.fabric.graph().home(message.to);
        let (to, next) = (Address::new(leaf, port), &mut nic.next);
        let own_leaf = &world.layout.sites[next.at.switch() as usize];
        (next.time, next.released, next.tag, next.to) = (at_port, released, message.tag, to);
        next.waited = (released - message.created).cast_signed() as f32;
        next.stage = stage_at(world, world.layout.is_regular, own_leaf, to);
        next.flow = flow_of(world, &message, 0);
    }

    fn credit(&mut self, world: &World, stream: &Stream, credit: &Credit, inbox: &mut Inbox) {
        let index = credit.to.port as usize;
        self.advance(world, stream, index, credit.time, inbox);
        let nic = &mut self.nics[index];
        nic.credits += 1;
        if nic.due == NEVER && nic.next.time != NEVER {
            nic.due = credit.time.max(nic.next.time) + local_delay(&mut self.rng);
            self.file(world, index);
        }
    }

    #[inline(always)]
    fn file(&mut self, world: &World, index: usize) {
        let due = self.nics[index].due;
        if due != NEVER {
            self.wakes.file(world.layout.clock.index(due), index as u32);
        }
    }
}

impl Nic {
    /// Corrects the times of a packet that may have found others waiting when it came `at_port`.
    #[inline(never)]
    fn join_backlog(
        &mut self,
        sends: &mut Pool<Ticks>,
        (at_port, sent): (Ticks, Ticks),
        full: u32,
        rng: &mut Rng,
    ) {
        if at_port < sent {
            self.due = self.free + SEND_GAP;
            sends.push(&mut self.waited_for, sent);
            self.backlog += 1;
        }
        while sends
            .front(self.waited_for)
            .is_some_and(|first| *first <= at_port)
        {
            sends.pop(&mut self.waited_for);
            self.backlog -= 1;
        }
        if self.backlog + 1 >= full {
            // The queue waits for the port's next send, which may be that of this very packet.
            let next_send = sends.front(self.waited_for);
            self.ready = next_send.map_or(NEVER, |first| *first + local_delay(rng));
        }
    }
}
