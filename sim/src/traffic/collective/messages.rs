//! The order of a collective: what a member sends at the start, and when a piece arrives.

use rustc_hash::FxHashSet;

use super::tree::Via;
use super::{Algorithm, Collective};
use crate::fabric::Fabric;
use crate::traffic::Message;
use crate::units::{Ticks, ticks};

/// The tree pieces that have come from one child and wait for the other, by terminal and piece.
pub(crate) type Gathered = FxHashSet<(u32, u32)>;

/// What a message is to the member that receives it.
#[derive(Clone, Copy)]
struct Piece {
    lane: u32,
    step: u32,
    via: Via,
}

/// A piece that one member hands to another. Pieces are ordered by when they are ready.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Handover {
    pub(crate) ready: Ticks,
    pub(crate) tag: u32,
    pub(crate) sender: u32,
    pub(crate) receiver: u32,
}

impl Collective {
    /// The rail that the piece `tag` takes.
    pub(crate) fn rail_of_piece(&self, tag: u32) -> u32 {
        self.rail_of(self.lane_of(tag))
    }

    fn lane_of(&self, tag: u32) -> u32 {
        tag / 3 % self.lanes
    }

    pub(crate) fn step_of(&self, tag: u32) -> u32 {
        tag / 3 / self.lanes
    }

    /// The bytes of the message `tag` that a member receives.
    pub(crate) fn bytes_of(&self, member: u32, tag: u32) -> u64 {
        if self.algorithm != Algorithm::Alltoall || self.most_gpus == 1 {
            return self.piece;
        }
        let sender = (member + self.count() - 1 - self.step_of(tag)) % self.count();
        self.piece_between(sender, member)
    }

    /// The pieces that depend on no other.
    pub(crate) fn start(&self, fabric: &Fabric, mut post: impl FnMut(Handover)) {
        let widest = (0..self.count()).map(|member| self.window(member)).max();
        for step in 0..self.steps.min(widest.unwrap_or(0)) {
            for member in (0..self.count()).filter(|&member| step < self.window(member)) {
                for lane in 0..self.lanes {
                    let mut send = |to, piece| post(self.handover(fabric, member, to, piece, 0));
                    if self.algorithm != Algorithm::Tree {
                        self.pass_on(member, lane, step, &mut send);
                    } else if self.tree(lane).children(member).next().is_none() {
                        self.pass_up(member, lane, step, &mut send);
                    }
                }
            }
        }
    }

    /// The pieces that a member sends once the piece `tag` has reached it.
    pub(crate) fn received(
        &self,
        fabric: &Fabric,
        (member, tag): (u32, u32),
        now: Ticks,
        gathered: &mut Gathered,
        mut post: impl FnMut(Handover),
    ) {
        let (lane, step) = (self.lane_of(tag), self.step_of(tag));
        let ready = now + ticks(self.members[member as usize].hold_ns);
        let mut send = |to, piece| post(self.handover(fabric, member, to, piece, ready));
        let next = step + self.window(member);
        if self.algorithm != Algorithm::Tree {
            if next < self.steps {
                self.pass_on(member, lane, next, &mut send);
            }
            return;
        }
        let children = self.tree(lane).children(member).count();
        if tag % 3 != Via::Onward as u32 {
            let piece = (self.terminal(member, self.rail_of(lane)), tag / 3);
            if children == 1 || gathered.remove(&piece) {
                self.pass_up(member, lane, step, &mut send);
            } else {
                gathered.insert(piece);
            }
        } else if children > 0 {
            self.pass_down(member, lane, step, &mut send);
        } else if next < self.steps {
            self.pass_up(member, lane, next, &mut send);
        }
    }

    fn pass_on(&self, member: u32, lane: u32, step: u32, send: &mut impl FnMut(u32, Piece)) {
        let ahead = if self.algorithm == Algorithm::Alltoall {
            step + 1
        } else {
            1
        };
        let via = Via::Onward;
        send((member + ahead) % self.count(), Piece { lane, step, via });
    }

    fn pass_up(&self, member: u32, lane: u32, step: u32, send: &mut impl FnMut(u32, Piece)) {
        match self.tree(lane).parent(member) {
            Some((parent, via)) => send(parent, Piece { lane, step, via }),
            None => self.pass_down(member, lane, step, send),
        }
    }

    fn pass_down(&self, member: u32, lane: u32, step: u32, send: &mut impl FnMut(u32, Piece)) {
        let via = Via::Onward;
        for child in self.tree(lane).children(member) {
            send(child, Piece { lane, step, via });
        }
    }

    fn handover(
        &self,
        fabric: &Fabric,
        sender: u32,
        receiver: u32,
        piece: Piece,
        mut ready: Ticks,
    ) -> Handover {
        // A tree's leaves have all their pieces ready at the start. NCCL holds them back by its
        // buffers at each hop. Here they go no faster than the busiest NIC can pass them on, since a
        // burst would block that NIC's traffic for the other tree.
        if piece.via != Via::Onward && self.tree(piece.lane).children(sender).next().is_none() {
            let bytes = u64::from(piece.step * self.count().min(4)) * self.piece;
            let rate = self.line_rate(fabric, sender, self.rail_of(piece.lane));
            ready = ready.max(ticks(bytes as f64 / rate));
        }
        Handover {
            ready,
            tag: (piece.step * self.lanes + piece.lane) * 3 + piece.via as u32,
            sender,
            receiver,
        }
    }

    /// The message that carries a piece in packet mode.
    pub(crate) fn message(&self, fabric: &Fabric, piece: Handover) -> Message {
        let (rail, nics) = (self.rail_of_piece(piece.tag), fabric.nics_per_terminal());
        let [from, to] = [piece.sender, piece.receiver].map(|member| self.terminal(member, rail));
        // Where each rail has its own NIC, a lane whose rail is cut moves to the next NIC.
        let mut candidates = (0..nics).map(|shift| from * nics + (rail + shift) % nics);
        Message {
            created: piece.ready,
            bytes: self.piece_between(piece.sender, piece.receiver),
            nic: candidates
                .find(|&nic| fabric.nic_reaches(nic, to))
                .unwrap_or(from * nics),
            to,
            tag: piece.tag,
            queue: (rail % fabric.config.nics.queues) as u8,
            priority: 0,
        }
    }
}
