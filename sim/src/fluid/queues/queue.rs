//! The bytes that wait for one link, which leave in the order in which they came.

use std::collections::VecDeque;

/// Bytes are kept in batches of about this share of the queue. Inside a batch they have no order.
const BATCH_SHARE: f64 = 0.2;

/// Bytes that came at about the same time.
struct Batch {
    /// The bytes of each of the link's hops, and their sum, before any had left.
    of_hops: Vec<f64>,
    all: f64,
    /// How many have not left yet.
    left: f64,
}

#[derive(Default)]
pub(super) struct Queue {
    batches: VecDeque<Batch>,
    bytes: f64,
    /// The lists of batches that have left, to be used again.
    spare: Vec<Vec<f64>>,
}

impl Queue {
    pub(super) fn bytes(&self) -> f64 {
        self.bytes
    }

    /// Whether it has bytes of the hop at this place.
    pub(super) fn holds(&self, hop: usize) -> bool {
        self.batches.iter().any(|batch| batch.of_hops[hop] > 0.0)
    }

    /// Sets `of_hops` to each hop's part of the `bytes` that came last.
    pub(super) fn latest(&self, mut bytes: f64, of_hops: &mut Vec<f64>) {
        of_hops.clear();
        for batch in self.batches.iter().rev() {
            if bytes <= 0.0 {
                return;
            }
            of_hops.resize(batch.of_hops.len(), 0.0);
            add_share(of_hops, &batch.of_hops, batch.left.min(bytes) / batch.all);
            bytes -= batch.left;
        }
    }

    /// Takes in the bytes of each hop, which come to `all`, and replaces them by those that leave.
    /// At most `room` do.
    pub(super) fn exchange(&mut self, of_hops: &mut [f64], all: f64, mut room: f64) {
        if self.batches.is_empty() && all <= room {
            return;
        }
        self.add(of_hops, all);
        of_hops.fill(0.0);
        while let Some(batch) = self.batches.front_mut() {
            let sent = batch.left.min(room);
            add_share(of_hops, &batch.of_hops, sent / batch.all);
            (batch.left, room) = (batch.left - sent, room - sent);
            if batch.left > 0.0 {
                break;
            }
            let gone = self.batches.pop_front();
            self.spare.extend(gone.map(|batch| batch.of_hops));
        }
        self.bytes = self.batches.iter().map(|batch| batch.left).sum();
    }

    fn add(&mut self, of_hops: &[f64], all: f64) {
        match self.batches.back_mut() {
            _ if all <= 0.0 => {}
            Some(last) if last.left >= last.all && last.all < BATCH_SHARE * self.bytes => {
                add_share(&mut last.of_hops, of_hops, 1.0);
                last.all += all;
                last.left = last.all;
            }
            _ => {
                let mut own = self.spare.pop().unwrap_or_default();
                of_hops.clone_into(&mut own);
                self.batches.push_back(Batch {
                    of_hops: own,
                    all,
                    left: all,
                });
            }
        }
    }
}

fn add_share(sums: &mut [f64], bytes: &[f64], share: f64) {
    for (sum, bytes) in sums.iter_mut().zip(bytes) {
        *sum += bytes * share;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_the_order_in_which_they_came() {
        let mut queue = Queue::default();
        let mut exchange = |mut of_hops: [f64; 2], room| {
            let all = of_hops.iter().sum();
            queue.exchange(&mut of_hops, all, room);
            (of_hops, [queue.holds(0), queue.holds(1)])
        };
        assert_eq!(exchange([64.0, 0.0], 16.0), ([16.0, 0.0], [true, false]));
        assert_eq!(exchange([0.0, 64.0], 32.0), ([32.0, 0.0], [true, true]));
        assert_eq!(exchange([0.0, 0.0], 32.0), ([16.0, 16.0], [false, true]));
        assert_eq!(exchange([8.0, 0.0], 99.0), ([8.0, 48.0], [false, false]));
    }
}
