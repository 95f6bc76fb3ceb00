//! What a run counts.

use super::World;
use crate::links::Busiest;
use crate::traffic::Message;
use crate::units::Ticks;

/// 512 bins for each doubling, so that a bin is at most 0.2% wide.
const BIN_SHIFT: u32 = f64::MANTISSA_DIGITS - 1 - 9;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) chunks: Histogram,
    pub(crate) messages: Histogram,
    pub(crate) hops: u64,
    pub(crate) packets: u64,
    pub(crate) delivered_bytes: u64,
    pub(crate) offered_bytes: u128,
    pub(crate) offered_messages: u64,
    /// Offered, but without a route.
    pub(crate) unroutable: u64,
    pub(crate) last_delivery: Ticks,
    /// When every rank of a collective had finished half of the steps.
    pub(crate) halfway: Ticks,
    /// Nothing was left to happen, and nothing arrived too late to be counted.
    pub(crate) came_to_rest: bool,
    /// For each job, the messages that arrived, and when the last of them did.
    pub(crate) jobs: Vec<(u64, Ticks)>,
    pub(crate) busiest: Busiest,
    #[cfg(test)]
    pub(super) trace: super::tests::Trace,
}

impl Tally {
    /// The messages that had a route, and were still on their way when nothing moved any more.
    pub(crate) fn deadlocked(&self) -> u64 {
        if self.came_to_rest {
            self.offered_messages - self.unroutable - self.messages.count
        } else {
            0
        }
    }

    /// Counts a message as offered, and says whether it has a route.
    #[inline]
    pub(super) fn offer(&mut self, world: &World, message: &Message) -> bool {
        let routable =
            !world.fabric.has_failures() || world.fabric.nic_reaches(message.nic, message.to);
        if message.created < world.end {
            self.offered_messages += 1;
            self.offered_bytes += u128::from(message.bytes);
            self.unroutable += u64::from(!routable);
        }
        routable
    }

    /// Counts `messages` of a job, of which the last arrived at `time`.
    pub(super) fn note_job(&mut self, job: usize, messages: u64, time: Ticks) {
        self.jobs.resize(self.jobs.len().max(job + 1), (0, 0));
        let (count, last) = &mut self.jobs[job];
        (*count, *last) = (*count + messages, time.max(*last));
    }

    /// Adds a block's counts. Its links are given one by one.
    pub(super) fn add(&mut self, other: Self) {
        self.chunks.add(other.chunks);
        self.messages.add(other.messages);
        self.hops += other.hops;
        self.packets += other.packets;
        self.delivered_bytes += other.delivered_bytes;
        self.offered_bytes += other.offered_bytes;
        self.offered_messages += other.offered_messages;
        self.unroutable += other.unroutable;
        self.last_delivery = self.last_delivery.max(other.last_delivery);
        self.halfway = self.halfway.max(other.halfway);
        for (job, (messages, time)) in other.jobs.into_iter().enumerate() {
            self.note_job(job, messages, time);
        }
        #[cfg(test)]
        self.trace.append(other.trace);
    }
}

/// Durations, with an exact mean and maximum.
#[derive(Default)]
pub(crate) struct Histogram {
    pub(crate) count: u64,
    pub(crate) max: Ticks,
    sum: u128,
    first_bin: usize,
    bins: Vec<u64>,
}

impl Histogram {
    #[inline]
    pub(super) fn record(&mut self, duration: Ticks) {
        self.count += 1;
        self.sum += u128::from(duration);
        self.max = self.max.max(duration);
        *self.bin(((duration.cast_signed() as f64).to_bits() >> BIN_SHIFT) as usize) += 1;
    }

    #[inline]
    fn bin(&mut self, bin: usize) -> &mut u64 {
        if bin.wrapping_sub(self.first_bin) >= self.bins.len() {
            self.widen(bin);
        }
        &mut self.bins[bin - self.first_bin]
    }

    #[cold]
    fn widen(&mut self, bin: usize) {
        if self.bins.is_empty() {
            self.first_bin = bin;
        }
        self.bins.splice(
            ..0,
            std::iter::repeat_n(0, self.first_bin.saturating_sub(bin)),
        );
        self.first_bin = self.first_bin.min(bin);
        self.bins
            .resize(self.bins.len().max(bin - self.first_bin + 1), 0);
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.max = self.max.max(other.max);
        for (bin, count) in (other.first_bin..).zip(other.bins) {
            *self.bin(bin) += count;
        }
    }

    pub(crate) fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum as f64 / self.count as f64)
    }

    /// The top of the bin that holds the 99th percentile.
    pub(crate) fn p99(&self) -> Option<f64> {
        let mut seen = 0;
        let bin = self.bins.iter().position(|count| {
            seen += count;
            seen >= self.count - self.count / 100
        })?;
        Some(f64::from_bits(((self.first_bin + bin + 1) as u64) << BIN_SHIFT).min(self.max as f64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_of_merged_halves_is_within_a_bin() {
        let mut halves = [Histogram::default(), Histogram::default()];
        for duration in (1..=100_000).rev() {
            halves[usize::from(duration > 300)].record(duration);
        }
        let [low, mut all] = halves;
        all.add(low);
        assert_eq!((all.mean(), all.max), (Some(50_000.5), 100_000));
        assert!((99_000.0..99_200.0).contains(&all.p99().unwrap()));
    }
}
