//! Parsers for the output of GPU tools. Each returns `None` for another tool's output.

pub(crate) mod amd;
pub(crate) mod amd_tables;
pub(crate) mod dcgm;
pub(crate) mod dcgm_health;
pub(crate) mod kernel;
pub(crate) mod kernel_messages;
mod nvidia_fields;
mod nvidia_query;
pub(crate) mod nvidia_smi;
mod nvidia_table;
mod nvidia_xml;
pub(crate) mod nvlink;
pub(crate) mod params;
pub(crate) mod rocm;
pub(crate) mod topo;
