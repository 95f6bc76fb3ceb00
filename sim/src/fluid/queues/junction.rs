//! Where traffic passes from some links to the next, and keeps the credits of those that brought it.

/// Traffic that is at one switch or NIC, and goes on in the same way from there.
#[derive(Clone, Copy, Default)]
pub(super) struct Junction {
    /// What has come in this step, and what is being passed on, in GB/s.
    pub(super) arriving: f64,
    pub(super) rate: f64,
    /// Its bytes that wait outside the windows of the next links, now and a step ago.
    pub(super) stuck: f64,
    was_stuck: f64,
    /// The means of how long a new byte will wait there, and of the square of that time. Together
    /// they tell a long wait for a few bytes from a short wait for all.
    pub(super) blocked_ns: f64,
    pub(super) blocked_square: f64,
}

/// What a junction does to the credits of each link that feeds it.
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

impl Junction {
    /// Makes it ready to add up the waits of the links that it feeds.
    pub(super) fn forget_waits(&mut self) {
        self.was_stuck = self.stuck;
        (self.stuck, self.blocked_ns, self.blocked_square) = (0.0, 0.0, 0.0);
    }

    pub(super) fn blocking(&self, step_ns: f64) -> Blocking {
        let mean_ns = self.blocked_ns;
        // Some bytes wait for this long, and the others not at all.
        let (wait_ns, waiting_ns) = if self.blocked_square > 0.0 {
            let wait_ns = self.blocked_square / mean_ns;
            (wait_ns, step_ns * mean_ns / wait_ns)
        } else if self.stuck > 0.0 {
            (0.0, step_ns)
        } else {
            return Blocking::default();
        };
        let waited = self.was_stuck + self.rate * waiting_ns;
        Blocking {
            mean_ns,
            square: self.blocked_square,
            waiting_ns,
            stayed: self.stuck / waited.max(1e-9),
            stays: wait_ns / (wait_ns + step_ns),
        }
    }
}
