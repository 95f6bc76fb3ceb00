//! What becomes of chunks at their terminals.

use rustc_hash::FxHashMap;

use super::World;
use super::block::Chunk;
use super::calendar::Calendar;
use super::layout::Address;
use super::tally::Tally;
use crate::traffic::{Gathered, Jobs, Message, Workload};
use crate::units::Ticks;

/// The receiving side of a block's terminals.
#[derive(Default)]
pub(super) struct Receiver {
    pub(super) tally: Tally,
    /// Messages that the block's servers are to send at known times.
    pub(super) posts: Calendar<Message>,
    /// The bytes so far, and the latest arrival, of each message that has partly arrived.
    partial: FxHashMap<(Address, u32), (u64, Ticks)>,
    gathered: Gathered,
}

impl Receiver {
    /// Called when the last port accepts the chunk, which is before `chunk.time`.
    #[inline(always)]
    pub(super) fn deliver(&mut self, world: &World, chunk: &Chunk) {
        if chunk.time > world.end {
            return;
        }
        let tally = &mut self.tally;
        tally.chunks.record(chunk.time - chunk.released);
        tally.hops += u64::from(chunk.hops);
        tally.packets += u64::from(chunk.size / Chunk::ENDS_PACKET);
        tally.delivered_bytes += chunk.bytes();
        tally.last_delivery = tally.last_delivery.max(chunk.time);
        let bytes = world
            .workload
            .bytes_of(|| world.layout.terminal(chunk.to), chunk.tag);
        let whole = if chunk.bytes() == bytes {
            Some(chunk.time)
        } else {
            self.assemble(chunk, bytes)
        };
        if let Some(arrived) = whole {
            self.tally
                .messages
                .record(arrived - chunk.released + chunk.waited as Ticks);
            if let Workload::Jobs(jobs) = world.workload {
                self.answer(world, jobs, chunk, arrived);
            }
        }
    }

    /// When the message is whole, if this chunk makes it so.
    #[inline(never)]
    fn assemble(&mut self, chunk: &Chunk, bytes: u64) -> Option<Ticks> {
        let key = (chunk.to, chunk.tag);
        let (so_far, latest) = self.partial.entry(key).or_default();
        *so_far += chunk.bytes();
        *latest = chunk.time.max(*latest);
        if *so_far < bytes {
            return None;
        }
        self.partial.remove(&key).map(|(_, latest)| latest)
    }

    #[inline(never)]
    fn answer(&mut self, world: &World, jobs: &Jobs, chunk: &Chunk, now: Ticks) {
        let (job, member) = jobs.owner(world.layout.terminal(chunk.to));
        let collective = &jobs.each[job];
        self.tally.note_job(job, 1, now);
        if collective.step_of(chunk.tag) < collective.steps / 2 {
            self.tally.halfway = self.tally.halfway.max(now);
        }
        let message = (member, chunk.tag);
        collective.received(world.fabric, message, now, &mut self.gathered, |piece| {
            let message = collective.message(world.fabric, piece);
            self.posts
                .file(world.layout.clock.index(message.created), message);
        });
    }
}
