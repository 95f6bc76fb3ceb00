//! The servers of one block, when they send at random times.

use std::ops::Range;

use fastrand::Rng;

use crate::kernel::World;
use crate::kernel::layout::EPSILON;
use crate::kernel::warm::warm;
use crate::traffic::{Message, Stream};
use crate::units::{NEVER, Ticks};

struct Server {
    /// When it sends next.
    next: Ticks,
    left: u64,
}

/// Makes each message only when its NIC can take it, so that none is stored before that.
pub(super) struct Sources {
    first_server: u32,
    servers: Vec<Server>,
    /// Blocks count in steps of their number, so that their tags never meet.
    next_tag: u32,
    rng: Rng,
}

impl Sources {
    pub(super) fn new(
        world: &World,
        stream: &Stream,
        block: u16,
        terminals: &Range<u32>,
        mut rng: Rng,
    ) -> Self {
        let [first_server, end] =
            [terminals.start, terminals.end].map(|terminal| world.fabric.first_server(terminal));
        let servers = (first_server..end).map(|server| match stream.quota(server) {
            0 => Server {
                next: NEVER,
                left: 0,
            },
            left => Server {
                next: EPSILON + stream.gap(&mut rng),
                left,
            },
        });
        Self {
            first_server,
            servers: servers.collect(),
            next_tag: block.into(),
            rng,
        }
    }

    pub(super) fn warm(&self, events: usize) {
        warm(&self.servers, events, |server| server.next);
    }

    /// The next message that leaves through a NIC before the run ends.
    #[inline(always)]
    pub(super) fn next(&mut self, world: &World, stream: &Stream, nic: u32) -> Option<Message> {
        let fabric = world.fabric;
        loop {
            let source = self.earliest(world, nic)?;
            let server = &mut self.servers[(source - self.first_server) as usize];
            let created = server.next;
            if created >= world.sends_until {
                return None;
            }
            server.left -= 1;
            let turn = server.left;
            server.next = if server.left == 0 {
                NEVER
            } else {
                created + EPSILON + stream.gap(&mut self.rng)
            };
            let far_nic = fabric.nic_of(stream.destination(source, &mut self.rng));
            if far_nic != nic {
                let tag = self.next_tag;
                self.next_tag =
                    tag.wrapping_add(u32::from(world.layout.blocks).next_power_of_two());
                let to = fabric.place_of(far_nic).0;
                let queue = fabric.config.nics.queue_of(source, turn) as u8;
                return Some(Message {
                    created,
                    bytes: stream.payload,
                    nic,
                    to,
                    tag,
                    queue,
                    priority: 0,
                });
            }
        }
    }

    /// Of a NIC's servers, the one that sends first.
    #[inline]
    fn earliest(&self, world: &World, nic: u32) -> Option<u32> {
        let nics = &world.fabric.config.nics;
        if nics.servers_per_leaf == nics.per_leaf {
            return Some(nic);
        }
        let first = nic / nics.per_leaf * nics.servers_per_leaf;
        let servers = (first + nic % nics.per_leaf..first + nics.servers_per_leaf)
            .step_by(nics.per_leaf as usize);
        servers.min_by_key(|server| self.servers[(server - self.first_server) as usize].next)
    }
}
