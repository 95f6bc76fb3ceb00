//! What an all-to-all loses because a link gives each NIC an equal turn, and a NIC each peer.
//!
//! The loads alone assume that whoever has more to send also gets more of a link. But say a NIC
//! stands in for a dead one, under full uplinks. It gets no more of them than its neighbours, so it
//! still has half of its bytes when they are done.

use rustc_hash::FxHashMap;

use crate::fabric::Fabric;
use crate::traffic::Collective;

/// What one NIC sends, and how fast it can, in GB/s.
pub(super) struct Nic {
    /// The rail and the number of its leaf.
    pub(super) leaf: (usize, u32),
    pub(super) bytes: f64,
    pub(super) rate: f64,
}

/// What one all-to-all puts on a fabric.
#[derive(Default)]
pub(super) struct Loads {
    pub(super) nics: Vec<Nic>,
    /// How long it keeps the busiest link between switches busy.
    pub(super) fabric_ns: f64,
}

impl Loads {
    /// How long the `job` takes at least.
    pub(super) fn least_ns(&self, fabric: &Fabric, job: &Collective) -> f64 {
        let usual = job.most_on_a_rail();
        let nic_rate = self.nics.iter().map(|nic| nic.rate).fold(0.0, f64::max);
        // How long each NIC takes for the bytes of one rail, while they all send.
        let usual_ns = (usual / nic_rate).max(self.fabric_ns * (1.0 - self.extra_share(usual)));
        let extra_ns = self.nics.iter().map(|nic| (nic.bytes - usual) / nic.rate);
        let with_extra_ns = usual_ns + extra_ns.fold(0.0, f64::max);

        // The smallest member has the fewest NICs. It sets the pace until its messages are whole.
        let least = job.least_weight();
        let first = least * job.piece as f64 * f64::from(job.count() - 1);
        let smallest = job.members.iter().min_by_key(|member| member.gpus);
        let nics = smallest.map_or(1, |member| member.terminals.len() as u32);
        let rails_on_one = f64::from(job.rails.div_ceil(nics * fabric.graph().rails));
        let first_ns = (first * rails_on_one / nic_rate).max(usual_ns * first / usual);
        with_extra_ns.max(first_ns + usual_ns * (1.0 - first / usual))
    }

    /// The largest share of a leaf's bytes that its NICs send beyond the `usual` ones.
    fn extra_share(&self, usual: f64) -> f64 {
        let mut leaves: FxHashMap<_, (f64, f64)> = FxHashMap::default();
        for nic in &self.nics {
            let (extra, all) = leaves.entry(nic.leaf).or_default();
            *extra += (nic.bytes - usual).max(0.0);
            *all += nic.bytes;
        }
        let shares = leaves.values().map(|(extra, all)| extra / all);
        shares.fold(0.0, f64::max)
    }
}
