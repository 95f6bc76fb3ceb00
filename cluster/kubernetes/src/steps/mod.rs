//! The steps that work only on Kubernetes.

mod apply;
mod compute_domain;

pub(crate) use apply::{Apply, assumed_kind};
pub(crate) use compute_domain::ComputeDomain;
