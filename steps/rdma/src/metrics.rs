//! The figures that `rdma.check` measures.
//!
//! A baseline compares only those that are marked as better when higher. Error counts differ from
//! run to run on healthy links, so they are not marked.

use flow_checks::Metric;

use crate::port::check::{COUNTERS, DEVICES, PAIRING, PCIE, RATE};

pub(crate) const NIC_COUNT: Metric = Metric::new(DEVICES, "nic_count", "NICs").higher_is_better();

/// `skip` cannot leave its check out, so every NIC's GUID is in the report.
pub(crate) const PORT_RATE: Metric = Metric::new(RATE, "port_rate", "Gb/s").higher_is_better();

pub(crate) const PCIE_WIDTH: Metric =
    Metric::new(PCIE, "nic_pcie_width", "lanes").higher_is_better();
pub(crate) const PCIE_RATE: Metric = Metric::new(PCIE, "nic_pcie_rate", "Gb/s").unless_passing();

pub(crate) const BAD_PACKETS: Metric = Metric::new(COUNTERS, "nic_bad_packets", "packets");
pub(crate) const LINK_OUTAGES: Metric =
    Metric::new(COUNTERS, "nic_link_outages", "events").unless_zero();
pub(crate) const LOST_PACKETS: Metric =
    Metric::new(COUNTERS, "nic_lost_packets", "packets").unless_zero();
pub(crate) const STALLS: Metric = Metric::new(COUNTERS, "nic_stalls", "events").unless_zero();
pub(crate) const ERRORS_SINCE_RESET: Metric =
    Metric::new(COUNTERS, "nic_errors_since_reset", "errors").unless_passing();

pub(crate) const LOOPBACK: Metric =
    Metric::new(PAIRING, "loopback_bandwidth", "Gb/s").higher_is_better();
