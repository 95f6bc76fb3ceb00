//! The NICs of one block: admission, injection queues, the choice of rail, and sending.
//!
//! A NIC's parts wake each other within a nanosecond, so each NIC runs its own few timers.

mod simple;
mod sources;
mod timers;

use std::ops::Range;

use fastrand::Rng;
use simple::SimpleNics;
use sources::Sources;

use super::World;
use super::block::{Credit, Inbox};
use super::calendar::{Calendar, Window};
use super::fifo::{Fifo, Pool};
use super::layout::{Address, NIC_STAGE, SHORTEST_LOCAL_DELAY, local_delay};
use super::order::Order;
use super::tally::Tally;
use super::warm::warm;
use crate::links::Link;
use crate::traffic::{Message, Workload};
use crate::units::{NEVER, Pace, Ticks, ticks};

#[derive(Clone)]
struct Nic {
    /// The earliest of its timers.
    wake: Ticks,
    /// The window for which it is in the calendar.
    filed: u64,
    /// When the first of `admitting` gets in.
    next_admission: Ticks,
    last_admission: Ticks,
    admitting: Fifo,
}

/// A message inside a NIC.
#[derive(Clone, Copy)]
struct Held {
    message: Message,
    admitted: Ticks,
    unreleased: u64,
}

#[derive(Clone)]
struct Queue {
    messages: Fifo,
    /// When it may release its next packet; `NEVER` while it waits for a port.
    ready: Ticks,
    /// When the packet released at `ready` reaches a port.
    due: Ticks,
}

#[derive(Clone, Copy)]
struct Packet {
    released: Ticks,
    unsent: u64,
    waited: f32,
    tag: u32,
    to: Address,
    flow: u16,
}

struct Port {
    /// When it sends next.
    due: Ticks,
    free: Ticks,
    pace: Pace,
    bytes: u64,
    backlog: Fifo,
    backlog_chunks: u64,
    /// A bit for each queue that waits for this port's next send.
    waiting: u64,
    credits: u32,
    leaf: Address,
}

/// The NICs of one block.
pub(super) enum Nics {
    Simple(Box<SimpleNics>),
    General(Box<GeneralNics>),
}

impl Nics {
    pub(super) fn new(world: &World, block: u16, seeds: &mut Rng) -> Self {
        match SimpleNics::new(world, block, seeds) {
            Some(nics) => Self::Simple(Box::new(nics)),
            None => Self::General(Box::new(GeneralNics::new(world, block, seeds))),
        }
    }

    /// Takes the NICs through a window, and returns the number of events.
    pub(super) fn run(
        &mut self,
        world: &World,
        window: Window,
        posts: &mut Calendar<Message>,
        inbox: &mut Inbox,
    ) -> usize {
        match self {
            Self::Simple(nics) => nics.run(world, window, inbox),
            Self::General(nics) => nics.run(world, window, posts, inbox),
        }
    }

    pub(super) fn earliest(&self) -> u64 {
        match self {
            Self::Simple(nics) => nics.earliest(),
            Self::General(nics) => nics.state.wakes.earliest(),
        }
    }

    pub(super) fn finish(self, world: &World, total: &mut Tally) {
        match self {
            Self::Simple(nics) => nics.finish(world, total),
            Self::General(nics) => {
                let state = nics.state;
                let numbers = state.first_nic..state.first_nic + state.nics.len() as u32;
                let sources = state.sources.map(|sources| (sources, numbers));
                let ports = state.ports.iter().map(|port| (port.leaf, port.bytes));
                finish_block(world, sources, ports, state.tally, total);
            }
        }
    }
}

/// A port with more credits than this cannot spend them in a window, and so does not care when the
/// next one comes.
fn plenty_of_credits(window: Window) -> u32 {
    ((window.end - window.start) / SHORTEST_LOCAL_DELAY) as u32 + 2
}

/// Adds a block's `tally` to the `total`, with the bytes that it sent to each of its leaves' `ports`.
fn finish_block(
    world: &World,
    sources: Option<(Sources, Range<u32>)>,
    ports: impl Iterator<Item = (Address, u64)>,
    mut tally: Tally,
    total: &mut Tally,
) {
    if let (Some((mut sources, nics)), Workload::Stream(stream)) = (sources, world.workload) {
        // What an overloaded NIC never got round to was offered all the same.
        for nic in nics {
            while let Some(message) = sources.next(world, stream, nic) {
                tally.offer(world, &message);
            }
        }
    }
    for (leaf, bytes) in ports {
        let site = &world.layout.sites[leaf.switch() as usize];
        let link = Link {
            rail: site.rail.into(),
            id: site.id,
            port: leaf.port(),
            inward: true,
        };
        total.busiest.add(world.fabric, link, bytes);
    }
    total.add(tally);
}

pub(super) struct GeneralNics {
    order: Order,
    /// The credits of a window whose exact time may matter.
    timed_credits: Vec<Credit>,
    state: State,
}

struct State {
    first_nic: u32,
    queues_per_nic: usize,
    ports_per_nic: usize,
    /// With one queue served in order, a message has no effect until the one before it has left.
    /// It is drawn only then, so that an overloaded NIC's backlog takes no memory.
    one_at_a_time: bool,
    admission: Ticks,
    release_pace: Pace,
    nics: Vec<Nic>,
    queues: Vec<Queue>,
    ports: Vec<Port>,
    messages: Pool<Held>,
    packets: Pool<Packet>,
    wakes: Calendar<u32>,
    sources: Option<Sources>,
    rng: Rng,
    tally: Tally,
}

impl GeneralNics {
    fn new(world: &World, block: u16, seeds: &mut Rng) -> Self {
        let config = &world.fabric.config;
        let (graph, layout) = (world.fabric.graph(), &world.layout);
        let terminals = layout.terminals_in(graph, block);
        let count = terminals.len() * config.nics.per_terminal as usize;
        let homes = terminals.clone().map(|terminal| graph.home(terminal));
        let links =
            homes.flat_map(|(leaf, port)| (0..graph.rails).map(move |rail| (leaf, port, rail)));
        let ports = links.map(|(leaf, port, rail)| Port {
            due: NEVER,
            free: 0,
            pace: Pace::of(world.fabric.rate(rail, graph.index(leaf, port))),
            bytes: 0,
            backlog: Fifo::EMPTY,
            backlog_chunks: 0,
            waiting: 0,
            credits: config.wires.terminal_window / config.wires.chunk_bytes,
            leaf: Address::new(layout.switch(rail, leaf), port),
        });
        let mut state = State {
            first_nic: terminals.start * config.nics.per_terminal,
            queues_per_nic: config.nics.queues as usize,
            ports_per_nic: config.nics.ports as usize,
            one_at_a_time: config.nics.queues == 1 && !config.nics.round_robin,
            admission: ticks(config.nics.admission_ns),
            release_pace: Pace::of(config.nics.bandwidth),
            nics: vec![
                Nic {
                    wake: NEVER,
                    filed: NEVER,
                    next_admission: NEVER,
                    last_admission: 0,
                    admitting: Fifo::EMPTY
                };
                count
            ],
            queues: vec![
                Queue {
                    messages: Fifo::EMPTY,
                    ready: 0,
                    due: NEVER
                };
                count * config.nics.queues as usize
            ],
            ports: ports.collect(),
            messages: Pool::default(),
            packets: Pool::default(),
            wakes: Calendar::default(),
            sources: match world.workload {
                Workload::Stream(stream) => {
                    Some(Sources::new(world, stream, block, &terminals, seeds.fork()))
                }
                _ => None,
            },
            rng: seeds.fork(),
            tally: Tally::default(),
        };
        for nic in 0..count {
            state.draw(world, nic);
            state.file(world, nic);
        }
        Self {
            order: Order::new(layout.clock),
            timed_credits: Vec::new(),
            state,
        }
    }

    fn run(
        &mut self,
        world: &World,
        window: Window,
        posts: &mut Calendar<Message>,
        inbox: &mut Inbox,
    ) -> usize {
        let state = &mut self.state;
        let credits = inbox.credits[usize::from(NIC_STAGE)].take(window.index);
        state.warm(4 * credits.len());
        let plenty = plenty_of_credits(window);
        self.timed_credits.clear();
        for credit in &credits {
            match &mut state.ports[credit.to.port as usize].credits {
                held if *held > plenty => *held += 1,
                _ => self.timed_credits.push(*credit),
            }
        }
        let messages = posts.take(window.index);
        if messages.len() + self.timed_credits.len() > 0 {
            let times = self.timed_credits.iter().map(|credit| credit.time);
            for &index in self
                .order
                .merge(messages.iter().map(|message| message.created), times)
            {
                match messages.get(index as usize) {
                    Some(message) => state.post(world, message),
                    None => state.credit(
                        world,
                        &self.timed_credits[index as usize - messages.len()],
                        inbox,
                    ),
                }
            }
        }
        let woken = state.wakes.take(window.index);
        for &nic in &woken {
            state.advance(world, nic as usize, window.end, inbox);
            state.file(world, nic as usize);
        }
        let events = credits.len() + woken.len();
        state.wakes.recycle(woken);
        posts.recycle(messages);
        inbox.credits[usize::from(NIC_STAGE)].recycle(credits);
        events
    }
}

impl State {
    fn warm(&self, events: usize) {
        warm(&self.nics, events, |nic| nic.wake);
        warm(&self.queues, events, |queue| queue.due);
        warm(&self.ports, events, |port| port.due);
        self.messages.warm(events);
        self.sources.iter().for_each(|sources| sources.warm(events));
    }

    fn post(&mut self, world: &World, message: &Message) {
        let nic = (message.nic - self.first_nic) as usize;
        self.offer(world, nic, message);
        self.file(world, nic);
    }

    fn credit(&mut self, world: &World, credit: &Credit, inbox: &mut Inbox) {
        let nic = credit.to.port as usize / self.ports_per_nic;
        self.advance(world, nic, credit.time, inbox);
        let port = &mut self.ports[credit.to.port as usize];
        port.credits += 1;
        if port.due == NEVER && !port.backlog.is_empty() {
            port.due = credit.time + local_delay(&mut self.rng);
            self.nics[nic].wake = self.nics[nic].wake.min(port.due);
        }
        self.file(world, nic);
    }

    #[inline]
    fn file(&mut self, world: &World, index: usize) {
        let nic = &mut self.nics[index];
        let window = world.layout.clock.index(nic.wake);
        if nic.wake != NEVER && nic.filed != window {
            nic.filed = window;
            self.wakes.file(window, index as u32);
        }
    }
}
