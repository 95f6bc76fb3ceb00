//! `sinfo` and the switch tree.

use std::collections::HashMap;

use crate::{DELIMITER, Error, Fields, Mib, Minutes, Slurm, hostlist};

/// A node in one partition. A node in two partitions is listed twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its name in Slurm.
    pub name: String,
    /// The partition.
    pub partition: String,
    /// Whether that is the default partition.
    pub in_default_partition: bool,
    /// The partition's longest time limit, if it has one.
    pub max_time: Option<Minutes>,
    /// Its state without flag characters: `idle`, `mixed`, `allocated`, `drained`, `down`...
    pub state: String,
    /// Whether the controller hears from it.
    pub responding: bool,
    /// Its CPUs.
    pub cpus: u32,
    /// Its memory.
    pub memory: Mib,
    /// The GPUs that it is configured with, which proves nothing about its hardware.
    pub gpus: u32,
    /// Their type, such as `h100`, if the site names one.
    pub gpu_type: Option<String>,
    /// Its features.
    pub features: Vec<String>,
    /// Why it is down or drained.
    pub reason: Option<String>,
}

/// A switch of `topology/tree`, or a block of `topology/block`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    /// Its name.
    pub name: String,
    /// 0 for a leaf or a block.
    pub level: u32,
    /// The nodes beneath it.
    pub nodes: Vec<String>,
}

impl Slurm {
    /// Every node, once for each of its partitions.
    pub async fn nodes(&self) -> Result<Vec<Node>, Error> {
        let format =
            ["%N", "%P", "%T", "%c", "%m", "%G", "%f", "%l", "%E"].join(&DELIMITER.to_string());
        let text = self
            .read(
                &self
                    .query("sinfo")
                    .args(["--all", "-h", "-N", "-o", &format]),
            )
            .await?;
        Ok(text.lines().filter_map(parse_node).collect())
    }

    /// How many GPUs are allocated to jobs on each node.
    pub async fn gpus_in_use(&self) -> Result<HashMap<String, u32>, Error> {
        let text = self
            .read(
                &self
                    .query("sinfo")
                    .args(["--all", "-h", "-N", "-O", "NodeList:|,GresUsed:|"]),
            )
            .await?;
        let rows = text.lines().filter_map(|line| line.split_once('|'));
        Ok(rows
            .map(|(node, gres)| (node.trim().to_owned(), gpus(gres.trim_end_matches('|')).0))
            .collect())
    }

    /// The site's switches or blocks. Many sites describe neither.
    pub async fn topology(&self) -> Result<Vec<Switch>, Error> {
        match self
            .read(&self.query("scontrol").args(["show", "topology"]))
            .await
        {
            Ok(text) => Ok(text.lines().filter_map(parse_switch).collect()),
            Err(error @ Error::Failed { .. }) if !error.is_transient() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

fn parse_node(line: &str) -> Option<Node> {
    let [
        name,
        partition,
        state,
        cpus,
        memory,
        gres,
        features,
        max_time,
        reason,
    ] = line.splitn(9, DELIMITER).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (gpus, gpu_type) = gpus(gres);
    Some(Node {
        name: name.to_owned(),
        partition: partition.trim_end_matches('*').to_owned(),
        in_default_partition: partition.ends_with('*'),
        max_time: max_time.parse().ok(),
        state: state
            .trim_end_matches(['*', '~', '#', '!', '%', '$', '@', '^', '-'])
            .to_owned(),
        responding: !state.contains('*'),
        cpus: cpus.trim_end_matches('+').parse().unwrap_or_default(),
        memory: memory.trim_end_matches('+').parse().unwrap_or_default(),
        gpus,
        gpu_type,
        features: features
            .split(',')
            .filter(|name| !matches!(*name, "" | "(null)"))
            .map(str::to_owned)
            .collect(),
        reason: (!matches!(reason, "" | "none")).then(|| reason.to_owned()),
    })
}

/// The count and first type of GPUs in a list such as `gpu:a100:8(S:0,1),nic:2`.
fn gpus(gres: &str) -> (u32, Option<String>) {
    // What is in parentheses may hold commas and colons.
    let plain: String = gres.split(['(', ')']).step_by(2).collect();
    let mut found = (0_u32, None);
    for entry in plain
        .split(',')
        .filter_map(|entry| entry.trim().strip_prefix("gpu:"))
    {
        let (kind, count) = entry.rsplit_once(':').unwrap_or(("", entry));
        found.0 = found.0.saturating_add(count.parse().unwrap_or_default());
        found.1 = found
            .1
            .or_else(|| (!kind.is_empty()).then(|| kind.to_owned()));
    }
    found
}

fn parse_switch(line: &str) -> Option<Switch> {
    let fields = Fields::parse(line);
    Some(Switch {
        name: fields
            .get("SwitchName")
            .or_else(|| fields.get("BlockName"))?
            .to_owned(),
        level: fields
            .get("Level")
            .map_or(Some(0), |level| level.parse().ok())?,
        nodes: hostlist::expand(fields.get("Nodes").unwrap_or_default()).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_row_is_read() {
        let row = "n1|main*|down*|8|4000|gpu:h100:4|h100,ib|1-00:00:00|fan 3".replace('|', "\x1f");
        let node = parse_node(&row).unwrap();
        assert_eq!(
            (&*node.partition, node.in_default_partition),
            ("main", true)
        );
        assert_eq!((&*node.state, node.responding), ("down", false));
        assert_eq!(
            (node.memory, node.max_time),
            (Mib(4000), Some(Minutes(1440)))
        );
        assert_eq!(node.reason.as_deref(), Some("fan 3"));
    }

    #[test]
    fn gpus_are_counted_in_every_form_of_gres() {
        for (gres, count, kind) in [
            ("gpu:8", 8, None),
            ("nic:2,gpu:a100:8(S:0-1)", 8, Some("a100")),
            ("gpu:h100:2(IDX:0,3),gpu:l4:1(IDX:4)", 3, Some("h100")),
            ("gpu:(null):2(IDX:0-1)", 2, None),
            ("(null)", 0, None),
        ] {
            assert_eq!(gpus(gres), (count, kind.map(str::to_owned)), "{gres}");
        }
    }

    #[test]
    fn switches_and_blocks_are_read() {
        let spine =
            parse_switch("SwitchName=s Level=1 LinkSpeed=1 Nodes=n[1-2] Switches=l[1-2]").unwrap();
        assert_eq!((spine.level, spine.nodes.len()), (1, 2));
        assert_eq!(
            parse_switch("BlockName=b1 BlockIndex=0 Nodes=n[1-4] BlockSize=4")
                .unwrap()
                .name,
            "b1"
        );
    }
}
