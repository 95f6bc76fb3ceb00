//! What a scheduler has written on its nodes.

use std::collections::BTreeMap;

use flow_engine::{Problem, StepContext};
use flow_slurm_client::Slurm;

use crate::Site;

/// The label that names a node's leaf switch. On Slurm, the topology gives it.
pub const LEAF_LABEL: &str = "flow/leaf";

impl Site {
    /// The labels of every GPU node.
    pub async fn labels(
        &self,
        context: &StepContext,
    ) -> Result<BTreeMap<String, BTreeMap<String, String>>, Problem> {
        let mut candidates = self.cluster()?.nodes(context).await?;
        if self.is_slurm() && self.rehearsal().is_none() {
            // A site without a topology is tested all the same.
            let switches = Slurm::at(self.target().ssh.as_deref())
                .topology()
                .await
                .unwrap_or_default();
            let leaves = switches.iter().filter(|switch| switch.level == 0);
            let leaves: BTreeMap<_, _> = leaves
                .flat_map(|leaf| leaf.nodes.iter().map(|node| (node, &leaf.name)))
                .collect();
            for candidate in &mut candidates {
                // A block is an NVLink domain, and no switch.
                let leaf = leaves
                    .get(&candidate.node.name)
                    .filter(|leaf| candidate.node.clique.as_ref() != Some(leaf));
                candidate
                    .labels
                    .extend(leaf.map(|leaf| (LEAF_LABEL.to_owned(), (*leaf).clone())));
            }
        }
        Ok(candidates
            .into_iter()
            .map(|candidate| (candidate.node.name, candidate.labels))
            .collect())
    }
}
