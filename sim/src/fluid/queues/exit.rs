//! Where traffic leaves a switch or a NIC. What has to wait there keeps the credits of the links that brought it.

use std::ops::Range;

/// Adaptive routing is given at least this rate in GB/s, so that an idle exit too tells where a byte would go.
const LEAST_RATE: f64 = 0.1;

/// One link, or several that share some traffic.
#[derive(Default)]
pub(super) struct Exit {
    /// The junctions whose traffic leaves here.
    pub(super) junctions: Range<usize>,
    /// Its links, each with its share of the traffic.
    pub(super) ways: Vec<(u32, f64)>,
    /// Whether adaptive routing sets those shares, and the load that it then gave each link.
    pub(super) is_fork: bool,
    pub(super) level: f64,
    /// What is being passed on, in GB/s.
    pub(super) rate: f64,
    pub(super) waits: Waits,
}

/// What the links of an exit have no room for.
#[derive(Default)]
pub(super) struct Waits {
    /// The bytes that wait outside their windows, now and a step ago.
    pub(super) stuck: f64,
    was_stuck: f64,
    /// The means of how long a new byte will wait there, and of the square of that time. Together
    /// they tell a long wait for a few bytes from a short wait for all.
    pub(super) mean_ns: f64,
    pub(super) square: f64,
}

/// What an exit does to the credits of each link that feeds it.
#[derive(Clone, Copy, Default)]
pub(super) struct Blocking {
    /// The means of how long a new byte will keep its credit here, and of the square of that time.
    pub(super) mean_ns: f64,
    pub(super) square: f64,
    /// The bytes that have to wait, for each GB/s that arrives for a step.
    pub(super) waiting_ns: f64,
    /// The share of the waiting bytes that stayed through this step, and that will through the next.
    pub(super) stayed: f64,
    pub(super) stays: f64,
}

/// The rate of arrivals that would leave a link with some load, which is its bytes without credit.
#[derive(Clone, Copy)]
pub(super) struct Intake {
    /// The load at which it sends all that it can. Any more goes into its queue.
    pub(super) knee: f64,
    /// The rate at that load, and what each byte of load below and above it changes.
    pub(super) rate: f64,
    pub(super) slopes: [f64; 2],
}

impl Intake {
    /// The rate for a `load`, and how it grows with that.
    fn at(&self, load: f64) -> (f64, f64) {
        let slope = self.slopes[usize::from(load > self.knee)];
        let rate = self.rate + (load - self.knee) * slope;
        if rate > 0.0 {
            (rate, slope)
        } else {
            (0.0, 0.0)
        }
    }
}

impl Exit {
    /// Starts a step in which this `rate` arrives.
    pub(super) fn begin(&mut self, rate: f64) {
        self.rate = rate;
        self.waits = Waits {
            was_stuck: self.waits.stuck,
            ..Waits::default()
        };
    }

    /// Gives each byte to the least loaded link, which raises the lowest loads to one level.
    /// Newton's method finds it, starting from the level of the step before.
    pub(super) fn choose(&mut self, intakes: &[Intake]) {
        let rate = self.rate.max(LEAST_RATE);
        let (mut low, mut high) = (0.0, f64::INFINITY);
        let all_at = |level| {
            let each = intakes.iter().map(|own| own.at(level));
            each.fold((0.0, 0.0), |sums, own| (sums.0 + own.0, sums.1 + own.1))
        };
        let taken = loop {
            let (taken, slope) = all_at(self.level);
            if (taken - rate).abs() < 1e-4 * rate || (taken > rate && self.level - low < 1.0) {
                break taken;
            }
            *(if taken > rate { &mut high } else { &mut low }) = self.level;
            let next = self.level + (rate - taken) / slope;
            self.level = match (low < next && next < high, high.is_finite()) {
                (true, _) => next,
                (false, true) => f64::midpoint(low, high),
                (false, false) => 2.0 * low + 1.0,
            };
        };
        for (way, intake) in self.ways.iter_mut().zip(intakes) {
            way.1 = intake.at(self.level).0 / taken;
        }
    }

    pub(super) fn blocking(&self, step_ns: f64) -> Blocking {
        let Waits {
            stuck,
            was_stuck,
            mean_ns,
            square,
        } = self.waits;
        // Some bytes wait for this long, and the others not at all.
        let (wait_ns, waiting_ns) = if square > 0.0 {
            let wait_ns = square / mean_ns;
            (wait_ns, step_ns * mean_ns / wait_ns)
        } else if stuck > 0.0 {
            (0.0, step_ns)
        } else {
            return Blocking::default();
        };
        Blocking {
            mean_ns,
            square,
            waiting_ns,
            stayed: stuck / (was_stuck + self.rate * waiting_ns).max(1e-9),
            stays: wait_ns / (wait_ns + step_ns),
        }
    }
}
