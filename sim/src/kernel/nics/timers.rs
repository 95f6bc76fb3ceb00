//! What a NIC does when a timer is due: admit a message, release a packet, or send a chunk.

use fastrand::Rng;

use super::{Held, Packet, Queue, State};
use crate::config::RailChoice;
use crate::graph::mix;
use crate::kernel::World;
use crate::kernel::block::{Chunk, Inbox};
use crate::kernel::layout::{Address, EPSILON, SEND_GAP, WIRE_SLACK, local_delay, up_to};
use crate::kernel::switches::stage_at;
use crate::routing::{Router, flow_label};
use crate::traffic::{Message, Workload};
use crate::units::{NEVER, TICKS_PER_NS, Ticks};

impl State {
    /// Runs a NIC's timers that are due before `until`.
    #[inline]
    pub(super) fn advance(&mut self, world: &World, nic: usize, until: Ticks, inbox: &mut Inbox) {
        if self.ports_per_nic == 1 {
            self.run_timers(world, nic, until, inbox, (1, 1));
        } else {
            self.run_timers(
                world,
                nic,
                until,
                inbox,
                (self.queues_per_nic, self.ports_per_nic),
            );
        }
    }

    /// Takes the numbers of queues and ports as an argument, so that for one of each the loops over them vanish.
    #[inline(always)]
    fn run_timers(
        &mut self,
        world: &World,
        nic: usize,
        until: Ticks,
        inbox: &mut Inbox,
        (queues, ports): (usize, usize),
    ) {
        let (first_queue, first_port) = (nic * queues, nic * ports);
        loop {
            let admission = self.nics[nic].next_admission;
            let (release, queue) = earliest(|queue| self.queues[queue].due, first_queue, queues);
            let (send, port) = earliest(|port| self.ports[port].due, first_port, ports);
            let now = admission.min(release).min(send);
            if now >= until {
                self.nics[nic].wake = now;
                return;
            } else if admission == now {
                self.admit(world, nic, first_queue, now);
            } else if release == now {
                let emptied = self.release(world, first_port, queue, now);
                if emptied && self.one_at_a_time {
                    self.draw(world, nic);
                }
            } else {
                self.send(world, first_queue, port, now, inbox);
            }
        }
    }

    /// Takes the next message from a NIC's servers, if they send at random times.
    #[inline]
    pub(super) fn draw(&mut self, world: &World, nic: usize) {
        let Workload::Stream(stream) = world.workload else {
            return;
        };
        while let Some(message) = self
            .sources
            .as_mut()
            .and_then(|sources| sources.next(world, stream, self.first_nic + nic as u32))
        {
            if self.offer(world, nic, &message) {
                return;
            }
        }
    }

    /// Puts a message in line for admission, unless it has no route.
    #[inline(always)]
    pub(super) fn offer(&mut self, world: &World, nic: usize, message: &Message) -> bool {
        if !self.tally.offer(world, message) {
            return false;
        }
        let nic = &mut self.nics[nic];
        let reached = message.created + local_delay(&mut self.rng);
        nic.last_admission =
            nic.last_admission.max(reached) + self.admission + local_delay(&mut self.rng);
        nic.next_admission = nic.next_admission.min(nic.last_admission);
        nic.wake = nic.wake.min(nic.next_admission);
        self.messages.push(
            &mut nic.admitting,
            Held {
                message: *message,
                admitted: nic.last_admission,
                unreleased: message.bytes,
            },
        );
        true
    }

    #[inline(always)]
    fn admit(&mut self, world: &World, nic: usize, first_queue: usize, now: Ticks) {
        let admitting = &mut self.nics[nic].admitting;
        let Some(held) = self.messages.pop(admitting) else {
            return;
        };
        self.nics[nic].next_admission = self
            .messages
            .front(*admitting)
            .map_or(NEVER, |next| next.admitted);
        let queue = &mut self.queues[first_queue + usize::from(held.message.queue)];
        self.messages
            .push_by_rank(&mut queue.messages, held, |held| held.message.priority);
        if queue.due == NEVER && queue.ready != NEVER {
            queue.resume(queue.ready.max(now), &mut self.rng);
        }
        if !self.one_at_a_time {
            self.draw(world, nic);
        }
    }

    /// Moves a queue's next packet to a port, and says whether the queue is now empty.
    #[inline(always)]
    fn release(&mut self, world: &World, first_port: usize, index: usize, now: Ticks) -> bool {
        let config = &world.fabric.config;
        let queue = &mut self.queues[index];
        let Some(held) = self.messages.front(queue.messages) else {
            return true;
        };
        let bytes = held.unreleased.min(config.nics.packet_bytes);
        held.unreleased -= bytes;
        let held @ Held { message, .. } = *held;
        if held.unreleased == 0 || takes_turns(world, &message) {
            self.messages.pop(&mut queue.messages);
            if held.unreleased > 0 {
                self.messages
                    .push_by_rank(&mut queue.messages, held, |held| held.message.priority);
            }
        }
        let (released, (leaf, leaf_port)) = (queue.ready, config.graph.home(message.to));
        let waited = released.saturating_sub(message.created).cast_signed() as f32;
        let packet = Packet {
            released,
            unsent: bytes,
            waited,
            tag: message.tag,
            to: Address::new(leaf, leaf_port),
            flow: flow_of(world, &message, held.unreleased),
        };

        let target = first_port
            + if self.ports_per_nic == 1 {
                0
            } else {
                self.choose_rail(world, first_port, &message)
            };
        let (port, chunk_bytes) = (&mut self.ports[target], u64::from(config.wires.chunk_bytes));
        self.packets.push(&mut port.backlog, packet);
        port.backlog_chunks += if bytes <= chunk_bytes {
            1
        } else {
            bytes.div_ceil(chunk_bytes)
        };
        if port.due == NEVER && port.credits > 0 {
            port.due = now + local_delay(&mut self.rng);
        }

        let queue = &mut self.queues[index];
        if port.backlog_chunks * chunk_bytes < config.wires.terminal_window.into() {
            let pause =
                EPSILON + up_to(TICKS_PER_NS, &mut self.rng) + self.release_pace.time_for(bytes);
            queue.resume(now + pause, &mut self.rng);
        } else {
            (queue.ready, queue.due) = (NEVER, NEVER);
            // The queue's own port wakes it, as in CODES, unless that port has nothing to send.
            let own = first_port + usize::from(message.queue);
            let waker = if self.ports[own].backlog.is_empty() {
                target
            } else {
                own
            };
            self.ports[waker].waiting |= 1 << message.queue;
        }
        queue.messages.is_empty()
    }

    fn choose_rail(&mut self, world: &World, first_port: usize, message: &Message) -> usize {
        let (fabric, count) = (world.fabric, self.ports_per_nic);
        let own = usize::from(message.queue);
        let usable = |rail: &usize| fabric.connects(*rail as u32, message.nic, message.to);
        let mut rails = (own..count).chain(0..own).filter(usable);
        let choice = if message.bytes > fabric.config.nics.rail_choice_above {
            fabric.config.nics.rail_choice
        } else {
            RailChoice::Dedicated
        };
        let chosen = match choice {
            RailChoice::Dedicated => rails.next(),
            RailChoice::Adaptive => {
                rails.min_by_key(|rail| self.ports[first_port + rail].backlog_chunks)
            }
            RailChoice::Random => rails
                .clone()
                .nth(up_to(rails.count() as u64, &mut self.rng) as usize),
        };
        chosen.unwrap_or(own)
    }

    /// Puts a port's next chunk on the wire.
    #[inline(always)]
    fn send(
        &mut self,
        world: &World,
        first_queue: usize,
        index: usize,
        now: Ticks,
        inbox: &mut Inbox,
    ) {
        let port = &mut self.ports[index];
        let Some(packet) = self.packets.front(port.backlog) else {
            return;
        };
        let bytes = packet
            .unsent
            .min(world.fabric.config.wires.chunk_bytes.into());
        packet.unsent -= bytes;
        let Packet {
            released,
            unsent,
            waited,
            tag,
            to,
            flow,
        } = *packet;
        if unsent == 0 {
            self.packets.pop(&mut port.backlog);
        }
        port.free = port.free.max(now) + port.pace.time_for(bytes) + WIRE_SLACK;
        if port.free <= world.end {
            port.bytes += bytes;
        }
        port.credits -= 1;
        port.backlog_chunks -= 1;
        port.due = if port.backlog_chunks > 0 && port.credits > 0 {
            port.free + SEND_GAP
        } else {
            NEVER
        };
        let leaf = &world.layout.sites[port.leaf.switch() as usize];
        let stage = stage_at(world, world.layout.is_regular, leaf, to);
        let chunk = Chunk {
            time: port.free + world.layout.link_delay,
            released,
            waited,
            tag,
            to,
            at: port.leaf,
            size: bytes as u32 + u32::from(unsent == 0) * Chunk::ENDS_PACKET,
            flow,
            hops: 0,
            stage,
        };
        inbox.file_chunk(chunk);
        #[cfg(test)]
        self.tally.trace.inject(world, &chunk, now);
        while port.waiting != 0 {
            let queue = first_queue + port.waiting.trailing_zeros() as usize;
            port.waiting &= port.waiting - 1;
            self.queues[queue].resume(now + local_delay(&mut self.rng), &mut self.rng);
        }
    }
}

/// Whether a message lets the others in its queue send a packet before its own next one.
#[inline]
fn takes_turns(world: &World, message: &Message) -> bool {
    match world.workload {
        Workload::Jobs(jobs) if jobs.takes_turns(message.to) => true,
        _ => world.fabric.config.nics.round_robin,
    }
}

/// What ECMP hashes for the packet after which a message has `unreleased` bytes left. A message's
/// packets take the queue pairs in turn.
#[inline]
pub(super) fn flow_of(world: &World, message: &Message, unreleased: u64) -> u16 {
    if !matches!(world.fabric.router, Router::Ecmp) {
        return 0;
    }
    let config = &world.fabric.config;
    let packets_left = unreleased.div_ceil(config.nics.packet_bytes);
    let turn = packets_left + (mix(message.tag.into()) >> 32);
    let (from, _) = world.fabric.place_of(message.nic);
    flow_label(
        world.seed,
        from,
        (turn % u64::from(config.queue_pairs)) as u32,
    )
}

impl Queue {
    /// Lets it release a packet from `ready` on.
    #[inline]
    fn resume(&mut self, ready: Ticks, rng: &mut Rng) {
        self.ready = ready;
        self.due = std::hint::select_unpredictable(
            self.messages.is_empty(),
            NEVER,
            ready + local_delay(rng),
        );
    }
}

/// The earliest of `count` timers, and its index.
#[inline(always)]
fn earliest(due: impl Fn(usize) -> Ticks, first: usize, count: usize) -> (Ticks, usize) {
    (1..count).fold((due(first), first), |least, next| {
        least.min((due(first + next), first + next))
    })
}
