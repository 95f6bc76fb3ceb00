//! The events that pass between ports, and the blocks that hold them.

use fastrand::Rng;

use super::World;
use super::calendar::{Calendar, Clock, Window};
use super::layout::{Address, LEAF_UP, NIC_STAGE, Stage};
use super::nics::Nics;
use super::receiver::Receiver;
use super::switches::Switches;
use super::tally::Tally;
use crate::traffic::Message;
use crate::units::{NEVER, Ticks};

/// A chunk that arrives at a switch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Chunk {
    pub(super) time: Ticks,
    /// When its packet left the NIC's queue.
    pub(super) released: Ticks,
    /// How long its message had existed by then, in ticks.
    pub(super) waited: f32,
    pub(super) tag: u32,
    /// Its terminal's port, on rail 0.
    pub(super) to: Address,
    /// The port that it comes in by.
    pub(super) at: Address,
    /// Its bytes, plus `ENDS_PACKET` if it is its packet's last. A field for that would make every chunk a fifth larger.
    pub(super) size: u32,
    /// What ECMP hashes.
    pub(super) flow: u16,
    pub(super) hops: u8,
    pub(super) stage: Stage,
}

impl Chunk {
    pub(super) const ENDS_PACKET: u32 = 1 << 31;

    #[inline]
    pub(super) fn bytes(&self) -> u64 {
        (self.size % Self::ENDS_PACKET).into()
    }
}

/// A port, as a credit for it is addressed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sender {
    /// Its index among its block's switch ports, or among its NIC ports.
    pub(super) port: u32,
    pub(super) block: u16,
    pub(super) stage: Stage,
}

/// Room for one more chunk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Credit {
    pub(super) time: Ticks,
    pub(super) to: Sender,
}

/// What is due at one block, by stage.
pub(super) struct Inbox {
    clock: Clock,
    pub(super) chunks: [Calendar<Chunk>; NIC_STAGE as usize],
    pub(super) credits: [Calendar<Credit>; NIC_STAGE as usize + 1],
}

impl Inbox {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            chunks: Default::default(),
            credits: Default::default(),
        }
    }

    #[inline(always)]
    pub(super) fn file_chunk(&mut self, chunk: Chunk) {
        self.chunks[usize::from(chunk.stage)].file(self.clock.index(chunk.time), chunk);
    }

    #[inline(always)]
    pub(super) fn file_credit(&mut self, credit: Credit) {
        self.credits[usize::from(credit.to.stage)].file(self.clock.index(credit.time), credit);
    }

    /// Files what the blocks of the other kind sent to `block` in their last turn.
    pub(super) fn collect(&mut self, block: u16, outboxes: &[Outbox]) {
        for outbox in outboxes.iter().filter(|outbox| outbox.used) {
            let mail = &outbox.mail[usize::from(block)];
            mail.chunks.iter().for_each(|&chunk| self.file_chunk(chunk));
            mail.credits
                .iter()
                .for_each(|&credit| self.file_credit(credit));
        }
    }

    pub(super) fn earliest(&self) -> u64 {
        self.chunks
            .iter()
            .map(Calendar::earliest)
            .chain(self.credits.iter().map(Calendar::earliest))
            .min()
            .unwrap_or(NEVER)
    }
}

/// What one block sends to the others in one turn. Aligned, so that two threads never write to one cache line.
#[repr(align(128))]
pub(super) struct Outbox {
    used: bool,
    mail: Vec<Mail>,
}

#[derive(Clone, Default)]
struct Mail {
    chunks: Vec<Chunk>,
    credits: Vec<Credit>,
}

impl Outbox {
    pub(super) fn new(blocks: u16) -> Self {
        Self {
            used: false,
            mail: vec![Mail::default(); 2 * usize::from(blocks)],
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.used
    }

    pub(super) fn clear(&mut self) {
        if std::mem::take(&mut self.used) {
            for mail in &mut self.mail {
                mail.chunks.clear();
                mail.credits.clear();
            }
        }
    }

    #[inline(always)]
    pub(super) fn send_chunk(&mut self, block: u16, chunk: Chunk) {
        self.used = true;
        self.mail[usize::from(block)].chunks.push(chunk);
    }

    #[inline(always)]
    pub(super) fn send_credit(&mut self, credit: Credit) {
        self.used = true;
        self.mail[usize::from(credit.to.block)].credits.push(credit);
    }
}

/// Some whole pods, on every rail, with their terminals.
pub(super) struct PodBlock {
    switches: Switches,
    nics: Nics,
    receiver: Receiver,
}

impl PodBlock {
    pub(super) fn new(world: &World, block: u16, seeds: &mut Rng) -> Self {
        Self {
            switches: Switches::new(world, block, seeds.fork()),
            nics: Nics::new(world, block, seeds),
            receiver: Receiver::default(),
        }
    }

    pub(super) fn post(&mut self, world: &World, message: Message) {
        self.receiver
            .posts
            .file(world.layout.clock.index(message.created), message);
    }

    /// Runs the upward stages of the `previous` window, then the downward stages of `window`.
    pub(super) fn advance(
        &mut self,
        world: &World,
        previous: Option<Window>,
        window: Window,
        mail: &[Outbox],
        outbox: &mut Outbox,
    ) -> usize {
        let Self {
            switches,
            nics,
            receiver,
        } = self;
        let levels_below_top = world.layout.top;
        let mut events = 0;
        switches.start_turn(mail, outbox);
        if let Some(previous) = previous {
            for stage in LEAF_UP + 1 - levels_below_top..=LEAF_UP {
                events += switches.run(world, stage, previous, outbox, None);
            }
            events += nics.run(world, previous, &mut receiver.posts, &mut switches.inbox);
        }
        for stage in 0..levels_below_top {
            events += switches.run(world, stage, window, outbox, Some(receiver));
        }
        events
    }

    pub(super) fn earliest(&self) -> u64 {
        self.switches
            .earliest()
            .min(self.nics.earliest())
            .min(self.receiver.posts.earliest())
    }

    pub(super) fn delivered_bytes(&self) -> u64 {
        self.receiver.tally.delivered_bytes
    }

    pub(super) fn finish(self, world: &World, total: &mut Tally) {
        total.add(self.receiver.tally);
        self.nics.finish(world, total);
        self.switches.finish(world, total);
    }
}
