//! A simulator of the fabrics of GPU clusters. It follows packets, with the timing of the CODES
//! fat-tree model, or in fluid mode shares links among flows.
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

mod cluster;
mod config;
mod error;
mod export;
mod fabric;
mod failures;
mod faults;
mod fluid;
mod graph;
mod kernel;
mod links;
mod report;
mod routing;
mod simulation;
mod sweep;
#[cfg(test)]
mod testing;
mod text;
mod traffic;
mod units;

pub use cluster::{Cabling, Cluster, Extent, Layout, NicCable, NodeType, SwitchCable};
pub use config::{Config, Entry, Value, parse_codes};
pub use error::{Error, Span};
pub use export::{dot, ibsim};
pub use fabric::Fabric;
pub use failures::FailureCost;
pub use report::{CollectiveReport, LinkUse, Report};
pub use simulation::{Method, Mode, Simulation, Watcher};
pub use sweep::{Curve, Point, Sweep};
pub use traffic::{Job, Pattern, Traffic, parse_bytes};
