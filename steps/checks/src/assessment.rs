//! The findings and measurements of one node, as its checks collect them.

use flow_engine::{Better, Finding, Limits, Measurement, Status};

use crate::Part;

/// A kind of figure that a built-in step measures.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    check: &'static str,
    name: &'static str,
    unit: &'static str,
    better: Option<Better>,
    recorded: Recorded,
}

/// When a figure goes into the report. A fleet has thousands of devices, so figures that are the
/// same on every healthy one are left out.
#[derive(Clone, Copy, Debug)]
enum Recorded {
    Always,
    UnlessZero,
    UnlessPassing,
}

impl Metric {
    /// A metric of the check named `check`. A baseline ignores its changes, unless it is marked as
    /// better when higher or lower.
    pub const fn new(check: &'static str, name: &'static str, unit: &'static str) -> Self {
        Self {
            check,
            name,
            unit,
            better: None,
            recorded: Recorded::Always,
        }
    }

    /// Marks a fall from one run to the next as a change for the worse.
    #[must_use]
    pub const fn higher_is_better(mut self) -> Self {
        self.better = Some(Better::Higher);
        self
    }

    /// Marks a rise from one run to the next as a change for the worse.
    #[must_use]
    pub const fn lower_is_better(mut self) -> Self {
        self.better = Some(Better::Lower);
        self
    }

    /// Leaves it out of the report while it is zero.
    #[must_use]
    pub const fn unless_zero(mut self) -> Self {
        self.recorded = Recorded::UnlessZero;
        self
    }

    /// Leaves it out of the report while it meets its limits.
    #[must_use]
    pub const fn unless_passing(mut self) -> Self {
        self.recorded = Recorded::UnlessPassing;
        self
    }
}

/// What was found and measured on one node. The node's name is added when it is reported.
#[derive(Debug, Default)]
pub struct Assessment {
    /// What is wrong, and what could not be measured.
    pub findings: Vec<Finding>,
    /// Each measurement, with the name of the check that took it.
    measurements: Vec<(&'static str, Measurement)>,
}

impl Assessment {
    /// Judges a figure of `part` by `limits`, records it, and returns its status.
    pub fn measure(&mut self, part: &Part, metric: &Metric, value: f64, limits: &Limits) -> Status {
        self.compare(part, metric, value, limits, None)
    }

    /// Like [`Self::measure`], for a count. A count that the tool did not show is not recorded,
    /// and passes: it is for the caller to say whether the hardware should have it.
    pub fn count(
        &mut self,
        part: &Part,
        metric: &Metric,
        count: Option<u64>,
        limits: &Limits,
    ) -> Status {
        count.map_or(Status::Pass, |count| {
            self.measure(part, metric, figure(count), limits)
        })
    }

    /// Like [`Self::measure`], and also applies the outlier limit against the figure of `peers`.
    pub fn compare(
        &mut self,
        part: &Part,
        metric: &Metric,
        value: f64,
        limits: &Limits,
        peers: Option<f64>,
    ) -> Status {
        let status = limits.judge(Some(value), peers).status;
        let is_recorded = match metric.recorded {
            Recorded::Always => true,
            Recorded::UnlessZero => value != 0.0,
            Recorded::UnlessPassing => status != Status::Pass,
        };
        if is_recorded {
            let measurement = Measurement {
                better: metric.better,
                ..part
                    .measurement(metric.name, value, metric.unit)
                    .judged(limits, peers)
            };
            self.measurements.push((metric.check, measurement));
        }
        status
    }

    /// Adds the findings and measurements of `other`, except those of checks that are not `wanted`.
    pub fn add_wanted(&mut self, other: Self, wanted: impl Fn(&str) -> bool) {
        let is_wanted = |finding: &Finding| finding.check.as_deref().is_none_or(&wanted);
        self.findings
            .extend(other.findings.into_iter().filter(is_wanted));
        let measurements = other.measurements.into_iter();
        self.measurements
            .extend(measurements.filter(|(check, _)| wanted(check)));
    }

    /// Its findings and its measurements.
    pub fn into_parts(self) -> (Vec<Finding>, impl Iterator<Item = Measurement>) {
        let measurements = self.measurements.into_iter();
        (self.findings, measurements.map(|(_, figure)| figure))
    }
}

/// A count as the value of a measurement or a limit.
#[expect(
    clippy::cast_precision_loss,
    reason = "a count beyond 2^53 is beyond every limit, whatever its last digits are"
)]
pub fn figure(count: u64) -> f64 {
    count as f64
}

/// A ceiling that is only worth a warning, however far it is exceeded.
pub fn warn_above(ceiling: f64) -> Limits {
    Limits {
        warn_at_most: Some(f64::INFINITY),
        ..Limits::at_most(ceiling)
    }
}

/// A floor that is only worth a warning, however far it is missed.
pub fn warn_below(floor: f64) -> Limits {
    Limits {
        warn_at_least: Some(f64::NEG_INFINITY),
        ..Limits::at_least(floor)
    }
}
