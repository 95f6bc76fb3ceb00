//! The flags of `flow sim`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use flow_engine::Diagnostics;
use flow_sim::{Cluster, Entry, Job, Layout, Method, Mode, Pattern, Traffic, parse_bytes};

const MOST_LOADS: usize = 1000;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The fabric: a CODES config, or its settings as YAML or TOML
    #[arg(value_name = "CONF", required_unless_present_any = ["set", "hardware", "cabling", "nodes"])]
    pub(super) config: Option<PathBuf>,
    /// Threads to use; the result is the same on any number [default: every core]
    #[arg(long, value_name = "N")]
    pub(super) threads: Option<NonZeroUsize>,
    /// packet follows every packet; fluid shares links among flows, and is far quicker [default: packet, or fluid for a large collective on GPU nodes]
    #[arg(long, value_name = "MODE")]
    mode: Option<Mode>,
    /// List the switches and links by what losing each would cost
    #[arg(long, conflicts_with = "loads")]
    rank_failures: bool,
    #[command(flatten)]
    pub(super) fabric: FabricArgs,
    #[command(flatten)]
    pub(super) traffic: TrafficArgs,
    #[command(flatten)]
    pub(super) sweep: SweepArgs,
    #[command(flatten)]
    pub(super) export: ExportArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Fabric")]
pub(super) struct FabricArgs {
    /// A cluster of nodes of this type, such as hgx-h100-ib, with one rank for each GPU
    #[arg(long, value_name = "TYPE")]
    hardware: Option<String>,
    /// How many such nodes [default with --fabric: all that it lists]
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    /// rail puts each NIC of a node on its own rail's leaf, and flat puts all on one leaf [default: rail]
    #[arg(long, value_name = "LAYOUT")]
    layout: Option<Layout>,
    /// A leaf's bandwidth to its nodes over that to the spines, such as 2 or 3:2 [default: 1]
    #[arg(long, value_name = "RATIO", value_parser = ratio, allow_negative_numbers = true)]
    oversubscription: Option<f64>,
    /// The real cabling: output of ibnetdiscover, Slurm's topology.conf, or a list of leaves
    #[arg(long = "fabric", value_name = "FILE")]
    pub(super) cabling: Option<PathBuf>,
    /// Change a setting of the config, such as tapering=2
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<Entry>,
    /// adaptive, ecmp, dmodk, updown, or static for the config's tables
    #[arg(long, value_name = "RULE", conflicts_with = "tables")]
    routing: Option<String>,
    /// With ECMP, the flows (queue pairs) between two NICs [default: 1]
    #[arg(long, value_name = "N")]
    qps: Option<u32>,
    /// Route by opensm-lfts.dump, the output of dump_fts, or a folder of .lft files
    #[arg(long, value_name = "PATH")]
    pub(super) tables: Option<String>,
    /// Fail a switch (S_1_12), a link (S_0_0:5 or S_0_0-S_1_12) or a terminal's link (H_3); with --fabric, use the site's own names
    #[arg(long, value_name = "PART")]
    fail: Vec<String>,
    /// Slow such a part, as in S_1_12=0.5
    #[arg(long, value_name = "PART=FACTOR")]
    slow: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Traffic", allow_negative_numbers = true)]
pub(super) struct TrafficArgs {
    /// uniform, bisection, permutation, incast, matrix, allreduce, ring-allreduce, tree-allreduce, allgather, reduce-scatter or alltoall [default: uniform; allreduce with --hardware; alltoall with --rank-failures]
    #[arg(long, value_name = "PATTERN")]
    traffic: Option<Pattern>,
    /// Bytes in a message [default: 512]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    payload: Option<u64>,
    /// Mean gap between one server's messages [default: 1000]
    #[arg(long, value_name = "NS")]
    arrival_ns: Option<f64>,
    /// In place of --arrival-ns: what a terminal offers, as a share of its links' bandwidth
    #[arg(long, value_name = "SHARE")]
    load: Option<f64>,
    /// Stop at this simulated time [default: the config's end_time, or 100000]
    #[arg(long, value_name = "NS")]
    end_ns: Option<f64>,
    /// Send this many messages from each server, and run until all have arrived
    #[arg(long, value_name = "N")]
    messages: Option<u64>,
    /// Seed of every random draw [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The server that an incast is aimed at [default: 0]
    #[arg(long, value_name = "SERVER")]
    receiver: Option<u32>,
    /// Send the messages of this file: rows of source, destination and bytes, or a square of byte counts; 256 MiB at most
    #[arg(long, value_name = "FILE")]
    matrix: Option<PathBuf>,
    /// A collective's buffer, as nccl-tests counts it, such as 1G [default: 16M, or 1G with --hardware or --rank-failures]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    size: Option<u64>,
    /// Ranks in a collective, one to a GPU or else to a terminal [default: all]
    #[arg(long, value_name = "N")]
    ranks: Option<u32>,
    /// Where the ranks are: linear (the default), spread, random, or a file of nodes or terminals
    #[arg(long, value_name = "RULE")]
    placement: Option<String>,
    /// Simulate this many steps of a ring, and extend their steady rate to the rest
    #[arg(long, value_name = "N")]
    sample_steps: Option<u32>,
    /// Run another collective at the same time, on other nodes: alltoall, or alltoall,ranks=256,size=1G
    #[arg(long, value_name = "JOB")]
    job: Vec<Job>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Load sweep")]
pub(super) struct SweepArgs {
    /// Run at each of these loads: 0.2,0.5,0.9 or FROM:TO:STEP [default: 0.1:1:0.1]
    #[arg(long = "sweep", value_name = "LOADS", num_args = 0..=1, default_missing_value = "0.1:1:0.1", value_parser = loads)]
    pub(super) loads: Option<Loads>,
    /// Write the curve as CSV; - is standard output
    #[arg(long, value_name = "FILE", requires = "loads")]
    pub(super) csv: Option<PathBuf>,
    /// Draw the curve as SVG; - is standard output
    #[arg(long, value_name = "FILE", requires = "loads")]
    pub(super) svg: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Export (without a traffic flag, nothing is simulated)")]
pub(super) struct ExportArgs {
    /// Write the topology for Graphviz; - is standard output
    #[arg(long, value_name = "FILE")]
    pub(super) dot: Option<PathBuf>,
    /// Write the topology as a net file for ibsim; - is standard output
    #[arg(long, value_name = "FILE")]
    pub(super) ibsim: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(super) struct Loads(pub(super) Vec<f64>);

impl Args {
    pub(super) fn method(&self) -> Method {
        Method {
            mode: self.mode,
            rank_failures: self.rank_failures,
            quick: false,
        }
    }
}

impl FabricArgs {
    /// Reads the type of the nodes and their cabling, as far as the flags name them.
    pub(super) fn cluster(&self, warn: impl FnOnce(String)) -> Result<Cluster, Diagnostics> {
        let node_type = |name| flow_fattree::node_type(&crate::embedded::files_for(None), name);
        let cabling = (self.cabling.as_deref()).map(|path| flow_fattree::read_cabling(path, warn));
        Ok(Cluster {
            node: self.hardware.as_deref().map(node_type).transpose()?,
            nodes: self.nodes,
            layout: self.layout,
            cabling: cabling.transpose()?,
        })
    }

    pub(super) fn overrides(&self) -> Vec<Entry> {
        let mut entries = self.set.clone();
        let tapering = self.oversubscription.map(|ratio| ratio.to_string());
        entries.extend(tapering.map(|ratio| Entry::text("tapering", ratio)));
        entries.extend(self.qps.map(|qps| Entry::text("qps", qps.to_string())));
        entries.extend(self.routing.iter().map(|rule| Entry::text("routing", rule)));
        entries.extend(self.tables.iter().flat_map(|path| {
            [
                Entry::text("routing", "static"),
                Entry::text("routing_folder", path),
            ]
        }));
        entries.extend(self.fail.iter().map(|part| Entry::text("failed", part)));
        entries.extend(self.slow.iter().map(|part| Entry::text("slowed", part)));
        entries
    }
}

impl TrafficArgs {
    /// Whether the flags leave the pattern to the config.
    pub(super) fn names_no_pattern(&self) -> bool {
        self.traffic.is_none() && self.matrix.is_none()
    }

    /// The files that the traffic is read from.
    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        let placement = self.placement.as_deref().map(Path::new);
        self.matrix.as_deref().into_iter().chain(placement)
    }

    /// The traffic, if any flag describes it.
    pub(super) fn given(&self) -> Option<Traffic> {
        let traffic = Traffic {
            pattern: self
                .traffic
                .or(self.matrix.as_ref().map(|_| Pattern::Matrix))
                .unwrap_or_default(),
            payload: self.payload,
            arrival_ns: self.arrival_ns,
            load: self.load,
            end_ns: self.end_ns,
            messages: self.messages,
            receiver: self.receiver,
            matrix: self.matrix.clone(),
            size: self.size,
            ranks: self.ranks,
            placement: self.placement.clone(),
            hosts: None,
            jobs: self.job.clone(),
            sample_steps: self.sample_steps,
            seed: self.seed.unwrap_or_default(),
        };
        (self.traffic.is_some() || self.seed.is_some() || traffic != Traffic::default())
            .then_some(traffic)
    }
}

fn setting(text: &str) -> Result<Entry, &'static str> {
    text.split_once('=')
        .map(|(key, value)| Entry::text(key.trim(), value))
        .ok_or("expected KEY=VALUE")
}

/// Reads `2`, `2:1` or `3:2`.
fn ratio(text: &str) -> Result<f64, &'static str> {
    let (down, up) = text.split_once(':').unwrap_or((text, "1"));
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|&n| n > 0.0);
    let ratio = number(down).zip(number(up)).map(|(down, up)| down / up);
    ratio
        .filter(|ratio| (0.001..=1024.0).contains(ratio))
        .ok_or("expected a ratio from 0.001 to 1024, such as 2 or 3:2")
}

fn loads(text: &str) -> Result<Loads, String> {
    let separator = if text.contains(':') { ':' } else { ',' };
    let numbers: Option<Vec<f64>> = text
        .split(separator)
        .map(|number| number.trim().parse().ok())
        .collect();
    let loads = match (separator, numbers.as_deref()) {
        (',', Some(loads)) => loads.to_vec(),
        // Rounded, so that the third of 0.1:1:0.1 is 0.3.
        (_, Some(&[from, to, step])) if step > 0.0 && from <= to => (0_u32..)
            .map(|steps| ((from + f64::from(steps) * step) * 1e9).round() / 1e9)
            .take_while(|&load| load <= to)
            .take(MOST_LOADS + 1)
            .collect(),
        _ => return Err("expected loads such as 0.2,0.5,0.9, or a rising FROM:TO:STEP".to_owned()),
    };
    if !(1..=MOST_LOADS).contains(&loads.len()) {
        return Err(format!("a sweep takes 1 to {MOST_LOADS} loads"));
    }
    Ok(Loads(loads))
}
