//! The nodes that the run has chosen, as a later step sees them.

use flow_engine::{Load, StepContext};

use crate::Node;

/// All nodes that earlier steps have chosen, whatever has been found in them since.
pub fn chosen_nodes(context: &StepContext) -> Vec<Node> {
    let chosen = context.provided("nodes").map(serde_json::from_value);
    chosen.and_then(Result::ok).unwrap_or_default()
}

/// The chosen nodes that a step was not `given` because they cannot take its `load`. There are
/// none if the workflow gave the step a list of its own.
pub fn withheld_nodes(context: &StepContext, given: &[Node], load: Load) -> Vec<Node> {
    let chosen = chosen_nodes(context).into_iter();
    let (offered, withheld): (Vec<Node>, Vec<Node>) =
        chosen.partition(|node| context.roster().can_take(&node.name, load));
    if offered == given {
        withheld
    } else {
        Vec::new()
    }
}
