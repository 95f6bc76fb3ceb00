//! Makes limits out of the thresholds that a workflow gives.

use flow_engine::{Invalid, Limits};

/// A result passes up to `pass`, only warns up to `warn`, and fails beyond that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Thresholds {
    pub(super) pass: f64,
    pub(super) warn: f64,
}

impl Thresholds {
    pub(super) fn new(pass: f64, warn: f64) -> Self {
        Self { pass, warn }
    }

    /// These defaults, with the user's thresholds in their place. A `pass` that comes without a
    /// `warn` is a hard limit.
    pub(super) fn replaced(self, pass: Option<f64>, warn: Option<f64>) -> Self {
        Self::new(
            pass.unwrap_or(self.pass),
            warn.or(pass).unwrap_or(self.warn),
        )
    }

    /// The limits of a bandwidth. One that is `outlier` below the median of its peers warns.
    pub(super) fn floor(self, outlier: Option<f64>) -> Limits {
        Limits {
            warn_at_least: Some(self.warn),
            outlier,
            outlier_only_warns: true,
            ..Limits::at_least(self.pass)
        }
    }

    /// The limits of a latency.
    pub(super) fn ceiling(self) -> Limits {
        Limits {
            warn_at_most: Some(self.warn),
            ..Limits::at_most(self.pass)
        }
    }

    pub(super) fn validate_floor(self, pass_key: &str, warn_key: &str) -> Result<(), Invalid> {
        self.validate(self.warn > self.pass, pass_key, warn_key)
    }

    pub(super) fn validate_ceiling(self, pass_key: &str, warn_key: &str) -> Result<(), Invalid> {
        self.validate(self.warn < self.pass, pass_key, warn_key)
    }

    /// Refuses thresholds that nothing could miss, or that are in the wrong order.
    fn validate(self, is_swapped: bool, pass_key: &str, warn_key: &str) -> Result<(), Invalid> {
        for (key, limit) in [(pass_key, self.pass), (warn_key, self.warn)] {
            if !(limit.is_finite() && limit > 0.0) {
                return Err(Invalid::new(key, format!("`{key}` must be above 0")));
            }
        }
        if is_swapped {
            let message = format!(
                "`{warn_key}` ({}) is stricter than `{pass_key}` ({})",
                self.warn, self.pass
            );
            return Err(Invalid::new(warn_key, message).with_hint("set both"));
        }
        Ok(())
    }
}
