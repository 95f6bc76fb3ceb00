//! The bytes that wait for one link, which leave in the order in which they came.

use std::collections::VecDeque;
use std::ops::Range;

/// Bytes are kept in batches of about this share of the queue. Inside a batch they have no order.
const BATCH_SHARE: f64 = 0.2;

/// Bytes that came at about the same time.
struct Batch {
    /// The bytes of each part of the link's traffic, and of all of it, before any had left.
    parts: Vec<f32>,
    all: f64,
    /// How many have not left yet.
    left: f64,
}

#[derive(Default)]
pub(super) struct Queue {
    batches: VecDeque<Batch>,
    bytes: f64,
    /// The lists of batches that have left, to be used again.
    spare: Vec<Vec<f32>>,
}

impl Queue {
    pub(super) fn bytes(&self) -> f64 {
        self.bytes
    }

    /// Whether it has bytes of the part at this place.
    pub(super) fn holds(&self, place: usize) -> bool {
        self.batches.iter().any(|batch| batch.parts[place] > 0.0)
    }

    /// Sets `parts` to how many of the `bytes` that came last belong to each part at these `places`.
    pub(super) fn latest(&self, mut bytes: f64, places: Range<usize>, parts: &mut Vec<f32>) {
        parts.clear();
        parts.resize(places.len(), 0.0);
        for batch in self.batches.iter().rev() {
            if bytes <= 0.0 {
                return;
            }
            let share = batch.left.min(bytes) / batch.all;
            add_share(parts, &batch.parts[places.clone()], share);
            bytes -= batch.left;
        }
    }

    /// Takes in the bytes of each part, which come to `all`, and replaces them by those that leave.
    /// At most `room` do.
    pub(super) fn exchange(&mut self, parts: &mut [f32], all: f64, mut room: f64) {
        if self.batches.is_empty() && all <= room {
            return;
        }
        self.add(parts, all);
        parts.fill(0.0);
        while let Some(batch) = self.batches.front_mut() {
            let sent = batch.left.min(room);
            add_share(parts, &batch.parts, sent / batch.all);
            (batch.left, room) = (batch.left - sent, room - sent);
            if batch.left > 0.0 {
                break;
            }
            let gone = self.batches.pop_front();
            self.spare.extend(gone.map(|batch| batch.parts));
        }
        self.bytes = self.batches.iter().map(|batch| batch.left).sum();
    }

    fn add(&mut self, parts: &[f32], all: f64) {
        match self.batches.back_mut() {
            _ if all <= 0.0 => {}
            Some(last) if last.left >= last.all && last.all < BATCH_SHARE * self.bytes => {
                add_share(&mut last.parts, parts, 1.0);
                last.all += all;
                last.left = last.all;
            }
            _ => {
                let mut own = self.spare.pop().unwrap_or_default();
                parts.clone_into(&mut own);
                self.batches.push_back(Batch {
                    parts: own,
                    all,
                    left: all,
                });
            }
        }
    }
}

fn add_share(sums: &mut [f32], bytes: &[f32], share: f64) {
    for (sum, bytes) in sums.iter_mut().zip(bytes) {
        *sum += bytes * share as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_the_order_in_which_they_came() {
        let mut queue = Queue::default();
        let mut exchange = |mut parts: [f32; 2], room| {
            let all = f64::from(parts[0] + parts[1]);
            queue.exchange(&mut parts, all, room);
            (parts, [queue.holds(0), queue.holds(1)])
        };
        assert_eq!(exchange([64.0, 0.0], 16.0), ([16.0, 0.0], [true, false]));
        assert_eq!(exchange([0.0, 64.0], 32.0), ([32.0, 0.0], [true, true]));
        assert_eq!(exchange([0.0, 0.0], 32.0), ([16.0, 16.0], [false, true]));
        assert_eq!(exchange([8.0, 0.0], 99.0), ([8.0, 48.0], [false, false]));
    }
}
