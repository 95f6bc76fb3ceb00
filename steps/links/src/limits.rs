//! The two thresholds of a measurement.

use flow_engine::{Invalid, Status};

/// A result passes up to `pass`, warns up to `warn`, and fails beyond.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub(crate) pass: f64,
    pub(crate) warn: f64,
    pub(crate) lower_is_better: bool,
}

impl Limits {
    pub(crate) fn at_least(pass: f64, warn: f64) -> Self {
        Self {
            pass,
            warn,
            lower_is_better: false,
        }
    }

    pub(crate) fn at_most(pass: f64, warn: f64) -> Self {
        Self {
            pass,
            warn,
            lower_is_better: true,
        }
    }

    /// These default limits, with the user's marks in their place. A pass mark that comes without
    /// a warning mark is a hard limit.
    pub(crate) fn replaced(self, pass: Option<f64>, warn: Option<f64>) -> Self {
        Self {
            pass: pass.unwrap_or(self.pass),
            warn: warn.or(pass).unwrap_or(self.warn),
            ..self
        }
    }

    /// A test that gave no figure fails.
    pub(crate) fn judge(self, value: Option<f64>) -> Status {
        let meets = |limit: f64| {
            value.is_some_and(|value| {
                if self.lower_is_better {
                    value <= limit
                } else {
                    value >= limit
                }
            })
        };
        if meets(self.pass) {
            Status::Pass
        } else if meets(self.warn) {
            Status::Warn
        } else {
            Status::Fail
        }
    }

    /// Refuses limits that nothing could miss, or that are in the wrong order.
    pub(crate) fn validate(self, pass_key: &str, warn_key: &str) -> Result<(), Invalid> {
        for (key, limit) in [(pass_key, self.pass), (warn_key, self.warn)] {
            if !(limit.is_finite() && limit > 0.0) {
                return Err(Invalid::new(key, format!("`{key}` must be above 0")));
            }
        }
        if self.judge(Some(self.warn)) == Status::Pass && self.warn.total_cmp(&self.pass).is_ne() {
            let message = format!(
                "`{warn_key}` ({}) is stricter than `{pass_key}` ({})",
                self.warn, self.pass
            );
            return Err(Invalid::new(warn_key, message).with_hint("set both"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_is_met_exactly_is_met() {
        let (floor, ceiling) = (Limits::at_least(5.0, 1.0), Limits::at_most(0.5, 1.0));
        for (limits, value, want) in [
            (floor, Some(5.0), Status::Pass),
            (floor, Some(1.0), Status::Warn),
            (floor, Some(0.99), Status::Fail),
            (floor, Some(f64::NAN), Status::Fail),
            (ceiling, Some(0.5), Status::Pass),
            (ceiling, Some(1.0), Status::Warn),
            (ceiling, Some(1.01), Status::Fail),
            (ceiling, None, Status::Fail),
        ] {
            assert_eq!(limits.judge(value), want, "{value:?} against {limits:?}");
        }
    }
}
