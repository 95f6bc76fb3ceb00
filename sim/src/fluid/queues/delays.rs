//! How long chunks take when adaptive routing spreads them over paths with unlike queues.

use fastrand::Rng;

/// How long one link takes: on average, and the variance that chance adds.
#[derive(Clone, Copy, Default)]
pub(super) struct Crossing {
    pub(super) mean_ns: f64,
    pub(super) jitter: f64,
}

/// The means of a delay, of its square and of its cube. Unlike the delays of all the paths,
/// they are cheap to add up along a path and over a fork.
#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    pub(super) mean_ns: f64,
    square: f64,
    cube: f64,
    /// The variance among chunks that take the same path.
    jitter: f64,
}

impl Moments {
    /// Adds a `share` of the chunks, which cross a `first` link and then take the `rest`.
    pub(super) fn add(&mut self, share: f64, first: Crossing, rest: Self) {
        let (first_ns, mean) = (first.mean_ns, rest.mean_ns);
        self.mean_ns += share * (first_ns + mean);
        self.square += share * (first_ns * (first_ns + 2.0 * mean) + rest.square);
        self.cube += share
            * (first_ns * (first_ns * (first_ns + 3.0 * mean) + 3.0 * rest.square) + rest.cube);
        self.jitter += share * (first.jitter + rest.jitter);
    }

    /// What chance adds to the delay of a chunk that is this many standard `deviations` late.
    pub(super) fn unlucky_ns(self, deviations: f64) -> f64 {
        self.jitter.sqrt() * deviations
    }
}

/// The delays of a sender's chunks, as a quick path and a slow one.
#[derive(Clone, Copy)]
pub(super) struct Delays {
    quick_ns: f64,
    slow_ns: f64,
    /// The share of the chunks that take the quick one.
    quick_share: f64,
}

impl From<Moments> for Delays {
    /// Only one pair of paths has these moments. So the result is exact if there are two delays.
    fn from(moments: Moments) -> Self {
        let (mean, square, cube) = (moments.mean_ns, moments.square, moments.cube);
        // A spread of less than 1 ns could be a rounding error.
        let variance = square - mean * mean;
        if variance < 1.0 {
            return Self {
                quick_ns: mean,
                slow_ns: mean,
                quick_share: 1.0,
            };
        }
        let skew = (cube - mean * (3.0 * variance + mean * mean)) / variance;
        let gap = (skew * skew + 4.0 * variance).sqrt();
        let above = f64::midpoint(skew, gap);
        Self {
            quick_ns: mean + above - gap,
            slow_ns: mean + above,
            quick_share: above / gap,
        }
    }
}

impl Delays {
    /// Draws the delay of the slowest of this many `chunks`.
    pub(super) fn slowest_ns(&self, chunks: f64, rng: &mut Rng) -> f64 {
        if rng.f64() < self.quick_share.powf(chunks) {
            self.quick_ns
        } else {
            self.slow_ns
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    #[test]
    fn a_piece_is_late_if_any_of_its_chunks_takes_the_slow_path() {
        // After a link of 500 ns, one chunk in 16 meets a long queue.
        let (mut fork, mut path) = (Moments::default(), Moments::default());
        let steady = |mean_ns| Crossing {
            mean_ns,
            jitter: 0.0,
        };
        fork.add(15.0 / 16.0, steady(1_500.0), Moments::default());
        fork.add(1.0 / 16.0, steady(39_500.0), Moments::default());
        path.add(1.0, steady(500.0), fork);
        let delays = Delays::from(path);
        assert_near(delays.quick_ns, 2_000.0, 1e-9);
        assert_near(delays.slow_ns, 40_000.0, 1e-9);

        let mut rng = Rng::with_seed(0);
        let late = (0..10_000).filter(|_| delays.slowest_ns(8.0, &mut rng) > 20_000.0);
        let want = 1.0 - (15.0_f64 / 16.0).powi(8);
        assert_near(late.count() as f64 / 10_000.0, want, 0.05);
    }
}
