//! The step types.

mod apply;
mod benchmark;
mod benchmark_jobs;
mod benchmark_params;
mod compute_domain;
mod cordon;
mod deps;
mod nccl_run;
mod nodes;
mod run;
mod trainjob;
mod trial;

pub(crate) use apply::{Apply, assumed_kind};
pub use benchmark::CUT_SHORT;
pub(crate) use compute_domain::ComputeDomain;
pub(crate) use cordon::{Cordon, Uncordon};
pub(crate) use deps::Deps;
pub(crate) use nccl_run::NcclRun;
pub(crate) use nodes::Nodes;
pub(crate) use nodes::gpu_nodes;
pub(crate) use run::Run;
pub(crate) use trainjob::TrainJob;
pub use trial::Trial;
