//! A packet-level simulator of fat-tree fabrics, with the timing of the CODES fat-tree model.
//!
//! Settings become a [`Config`], a config becomes a routed [`Fabric`], and a fabric with some
//! [`Traffic`] becomes a [`Simulation`]. Every mistake in the input is found on that way, so
//! running a simulation cannot fail. Its [`Report`] depends on the input and the seed alone.
#![expect(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    clippy::cast_sign_loss,
    reason = "counts, sizes and times are bounded where they are read, and are then used as indices and in ratios"
)]

mod config;
mod error;
mod export;
mod fabric;
mod faults;
mod kernel;
mod report;
mod routing;
mod simulation;
mod sweep;
#[cfg(test)]
mod testing;
mod text;
mod topology;
mod traffic;
mod units;

pub use config::{Config, Entry, Value, parse_codes};
pub use error::{Error, Span};
pub use export::{dot, ibsim};
pub use fabric::Fabric;
pub use report::{CollectiveReport, LinkUse, Report};
pub use simulation::{Simulation, Watcher};
pub use sweep::{Curve, Point, Sweep};
pub use traffic::{Pattern, Traffic};
