//! Short ways to build and run a fabric in tests.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use crate::{
    Cluster, Config, Entry, Error, Fabric, Method, Mode, NodeType, Pattern, Report, Simulation,
    Traffic,
};

/// 48 terminals under three pods, at 100 Gb/s.
const BASE: &str = "num_levels=3 switch_radix=8 switch_count=12 router_delay=90 link_bandwidth=12.5 cn_bandwidth=12.5 vc_size=65536 cn_vc_size=65536";

fn entries(settings: &str) -> Vec<Entry> {
    let pairs = settings
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| Entry::text(key, value)).collect()
}

/// The base fabric with some `KEY=VALUE` settings changed.
pub(crate) fn try_fabric(settings: &str) -> Result<Fabric, Error> {
    Fabric::new(Config::new(&entries(BASE), &entries(settings))?, &[])
}

pub(crate) fn fabric(settings: &str) -> Fabric {
    try_fabric(settings).unwrap()
}

pub(crate) fn run_on(threads: usize, settings: &str, traffic: &Traffic) -> Report {
    let fabric = fabric(settings);
    Simulation::new(&fabric, traffic, Method::default())
        .unwrap()
        .run(NonZeroUsize::new(threads), &|_| ControlFlow::Continue(()))
        .unwrap()
}

pub(crate) fn run(settings: &str, traffic: &Traffic) -> Report {
    run_on(1, settings, traffic)
}

/// Eight GPUs, each with a NIC of 50 GB/s.
pub(crate) fn node_type() -> NodeType {
    NodeType {
        gpus: 8,
        nics: (0..8).map(|nic| format!("mlx5_{nic}")).collect(),
        nic_rate: 50.0,
        nvlink_peak: 450.0,
        nvlink_ring: 360.0,
        nvlink_alltoall: 320.0,
        nvlink_sharp: Some(480.0),
        nvlink_nodes: 1,
        rack_uplink: None,
    }
}

pub(crate) fn gpu_nodes(count: u32) -> Cluster {
    Cluster {
        node: Some(node_type()),
        nodes: Some(count),
        ..Cluster::default()
    }
}

pub(crate) fn fabric_of(cluster: &Cluster, settings: &str) -> Result<Fabric, Error> {
    Fabric::new(Config::of_cluster(cluster, &[], &entries(settings))?, &[])
}

pub(crate) fn collective(pattern: Pattern, size: u64) -> Traffic {
    Traffic {
        pattern,
        size: Some(size),
        ..Traffic::default()
    }
}

pub(crate) fn run_by(method: Method, fabric: &Fabric, traffic: &Traffic) -> Report {
    Simulation::new(fabric, traffic, method)
        .unwrap()
        .run(NonZeroUsize::new(1), &|_| ControlFlow::Continue(()))
        .unwrap()
}

pub(crate) fn run_in(mode: Mode, fabric: &Fabric, traffic: &Traffic) -> Report {
    let method = Method {
        mode: Some(mode),
        ..Method::default()
    };
    run_by(method, fabric, traffic)
}

#[track_caller]
pub(crate) fn assert_near(value: f64, want: f64, share: f64) {
    assert!(
        (value - want).abs() <= want * share,
        "{value} is not within {share} of {want}"
    );
}
