//! The rules that a fat tree's sizes must keep, and the nearest sizes that keep them.

use super::keys::Keys;
use crate::cluster::{Design, plain_tree};
use crate::error::Error;
use crate::graph::{Graph, MAX_RADIX, Shape};

/// The most terminal links, over all rails. That many take about 10 GiB.
pub(crate) const MAX_TERMINAL_LINKS: u32 = 2_000_000;
const MAX_SERVERS: u32 = 1 << 25;
const MAX_RAILS: u32 = 64;

/// The switches, and what hangs from each leaf.
pub(super) struct Layout {
    pub(super) graph: Graph,
    pub(super) nics_per_leaf: u32,
    pub(super) ports_per_nic: u32,
    pub(super) servers_per_leaf: u32,
    pub(super) rails_from_terminal_radix: bool,
}

impl Layout {
    /// A fabric whose leaves may differ, with one server on each NIC.
    pub(super) fn irregular(graph: Graph, ports_per_nic: u32) -> Self {
        let nics = graph.rails / ports_per_nic;
        Self {
            graph,
            nics_per_leaf: nics,
            ports_per_nic,
            servers_per_leaf: nics,
            rails_from_terminal_radix: false,
        }
    }
}

pub(super) fn read(keys: &mut Keys) -> Result<Layout, Error> {
    let ft_type = keys.count("ft_type", 0..=2)?.unwrap_or(0);
    let radix = keys
        .first_count("switch_radix", 2..=MAX_RADIX)?
        .ok_or_else(|| missing("switch_radix", "the ports of a switch"))?;
    let rate = super::bandwidth(keys, "link_bandwidth")?;
    let fixes_the_leaves = ["switch_count", "nw-lp", "server", "modelnet_fattree"]
        .iter()
        .any(|key| keys.has(key));
    let uplinks = match uplinks(keys, radix) {
        Err(_) if keys.has("terminals") && !fixes_the_leaves && radix % 2 == 0 => {
            return with_empty_ports(keys, radix, rate, ft_type);
        }
        uplinks => uplinks?,
    };
    let (levels, leaves) = levels_and_leaves(keys, radix, radix - uplinks, ft_type)?;
    let (rails, rails_from_terminal_radix) = rails(keys, levels)?;
    let links =
        u64::from(leaves) * u64::from(radix - uplinks).max(uplinks.into()) * u64::from(rails);
    if links > MAX_TERMINAL_LINKS.into() {
        let message = format!(
            "the leaves of this fabric have {links} links on one side, and at most {MAX_TERMINAL_LINKS} can be simulated"
        );
        return Err(keys.error("switch_count", message));
    }
    let shape = Shape::new(levels, radix, uplinks, leaves, rails);
    let ports_per_nic = if ft_type == 2 { 1 } else { rails };
    let nics_per_leaf = shape.terminals_per_leaf * rails / ports_per_nic;
    check_counts(keys, &shape, nics_per_leaf)?;
    let servers = if keys.has("nw-lp") { "nw-lp" } else { "server" };
    let servers_per_leaf = keys
        .count(servers, 1..=MAX_SERVERS / leaves)?
        .unwrap_or(nics_per_leaf);
    Ok(Layout {
        graph: Graph::of_shape(shape, rate),
        nics_per_leaf,
        ports_per_nic,
        servers_per_leaf,
        rails_from_terminal_radix,
    })
}

/// A tapering that does not divide the radix leaves some ports of each leaf empty.
fn with_empty_ports(keys: &mut Keys, radix: u32, rate: f64, ft_type: u32) -> Result<Layout, Error> {
    let rails = keys.count("num_rails", 1..=MAX_RAILS)?.unwrap_or(1);
    let terminals = keys.count("terminals", 1..=MAX_TERMINAL_LINKS / rails)?;
    let design = Design {
        radix: Some(radix),
        tapering: keys.number("tapering", 0.001..=MAX_RADIX.into())?,
        rate: Some(rate),
    };
    let graph = plain_tree(terminals.unwrap_or(1), rails, design, &mut keys.notes)
        .map_err(|error| error.at(keys.span("terminals")))?;
    let levels = graph.levels().len();
    if (keys.choice("num_levels", &[("2", 2), ("3", 3)])?).is_some_and(|asked| asked != levels) {
        let message = format!("with this `tapering`, these terminals take {levels} levels");
        return Err(keys.error("num_levels", message));
    }
    let ports_per_nic = if ft_type == 2 { 1 } else { rails };
    Ok(Layout::irregular(graph, ports_per_nic))
}

fn missing(key: &str, meaning: &str) -> Error {
    Error::new(format!("`{key}` is missing: {meaning}")).at(0..0)
}

fn uplinks(keys: &Keys, radix: u32) -> Result<u32, Error> {
    if radix % 2 == 1 {
        let message = format!(
            "`switch_radix` must be even, since half of a switch's ports face up, but it is {radix}"
        );
        return Err(keys.error("switch_radix", message).hint(format!(
            "the nearest sizes that work are {} and {}",
            radix - 1,
            radix + 1
        )));
    }
    let tapering = keys
        .number("tapering", 0.001..=MAX_RADIX.into())?
        .unwrap_or(1.0);
    let exact = f64::from(radix) / (tapering + 1.0);
    let tapering_of = |uplinks: u32| f64::from(radix - uplinks) / f64::from(uplinks);
    let [fewer, more] =
        [exact.floor(), exact.ceil()].map(|uplinks| (uplinks as u32).clamp(1, radix - 1));
    // A ratio such as 5/3 can only be written roughly.
    if let Some(uplinks) = [fewer, more]
        .into_iter()
        .find(|&uplinks| (tapering_of(uplinks) - tapering).abs() < 0.0006)
    {
        return Ok(uplinks);
    }
    let mut near = [more, fewer]
        .map(|uplinks| (tapering_of(uplinks) * 1000.0).round() / 1000.0)
        .to_vec();
    near.dedup();
    let near: Vec<_> = near.iter().map(f64::to_string).collect();
    let message = format!(
        "`tapering` + 1 must divide `switch_radix`, but {radix} / ({tapering} + 1) gives a leaf {exact:.2} uplinks"
    );
    Err(keys.error("tapering", message).hint(format!(
        "the nearest that work: `tapering` {}; with `terminals` in place of `switch_count`, any does",
        near.join(" or ")
    )))
}

/// Every number of leaves that can be wired, rising.
fn leaf_counts(levels: u32, radix: u32, ft_type: u32) -> Vec<u32> {
    let half = radix / 2;
    match (levels, ft_type) {
        (2, _) => (1..=radix).collect(),
        (_, 1) => vec![half * half, radix * half],
        _ => (1..=radix).map(|pods| pods * half).collect(),
    }
}

fn levels_and_leaves(
    keys: &Keys,
    radix: u32,
    per_leaf: u32,
    ft_type: u32,
) -> Result<(u32, u32), Error> {
    let levels = keys.choice("num_levels", &[("2", 2), ("3", 3)])?;
    let leaves = keys.first_count("switch_count", 1..=u32::MAX)?;
    let terminals = keys.count("terminals", 1..=u32::MAX)?;
    let (levels, leaves) = match (leaves, terminals) {
        (Some(_), Some(_)) => {
            return Err(keys.error("terminals", "give `terminals` or `switch_count`, not both"));
        }
        (None, None) => {
            return Err(missing("switch_count", "the number of leaves")
                .hint("or give `terminals`, for the smallest tree that holds them"));
        }
        (Some(leaves), None) => (
            levels.ok_or_else(|| missing("num_levels", "2 or 3"))?,
            leaves,
        ),
        (None, Some(terminals)) => {
            let needed = terminals.div_ceil(per_leaf);
            let levels = levels.unwrap_or(if needed <= radix { 2 } else { 3 });
            let counts = leaf_counts(levels, radix, ft_type);
            let Some(&leaves) = counts.iter().find(|&&leaves| leaves >= needed) else {
                let most = counts[counts.len() - 1] * per_leaf;
                let message = format!(
                    "{levels} levels of {radix}-port switches hold at most {most} terminals, not {terminals}"
                );
                return Err(keys
                    .error("terminals", message)
                    .hint("raise `switch_radix`, `tapering` or `num_levels`"));
            };
            (levels, leaves)
        }
    };
    let counts = leaf_counts(levels, radix, ft_type);
    let Err(above) = counts.binary_search(&leaves) else {
        return Ok((levels, leaves));
    };
    let near = &counts[above.saturating_sub(1)..counts.len().min(above + 1)];
    let near: Vec<_> = near
        .iter()
        .map(|leaves| format!("{leaves} ({} terminals)", leaves * per_leaf))
        .collect();
    let message = format!(
        "`switch_count` is {leaves}, but {}",
        broken_rule(levels, radix, leaves)
    );
    Err(keys.error("switch_count", message).hint(format!(
        "the nearest sizes that work: `switch_count` {}",
        near.join(" or ")
    )))
}

fn broken_rule(levels: u32, radix: u32, leaves: u32) -> String {
    let half = radix / 2;
    if levels == 2 {
        format!("a spine needs a port for every leaf, so two levels hold at most {radix} leaves")
    } else if leaves > radix * half {
        format!(
            "a core needs a port for every pod, so there are at most {radix} pods of {half} leaves"
        )
    } else if leaves.is_multiple_of(half) {
        format!(
            "`ft_type` 1 needs {half} or {radix} pods of {half} leaves; `ft_type` 0 takes any number"
        )
    } else {
        format!("it must be a multiple of {half}, since a pod has `switch_radix` / 2 leaves")
    }
}

/// Today's CODES ignores `terminal_radix`, so it counts only where the file shows that it is meant.
fn rails(keys: &mut Keys, levels: u32) -> Result<(u32, bool), Error> {
    if let Some(rails) = keys.count("num_rails", 1..=MAX_RAILS)? {
        return Ok((rails, false));
    }
    let rails = keys.count("terminal_radix", 1..=MAX_RAILS)?.unwrap_or(1);
    let switches = keys.count("fattree_switch", 1..=u32::MAX)?;
    if rails > 1 && !keys.older_form && switches == Some(levels) {
        keys.note(
            "terminal_radix",
            "`terminal_radix` is ignored, as in CODES; set `num_rails` for more rails",
        );
        return Ok((1, false));
    }
    Ok((rails, keys.has("terminal_radix")))
}

/// The group's counts repeat what the shape says, and must agree with it.
fn check_counts(keys: &mut Keys, shape: &Shape, nics_per_leaf: u32) -> Result<(), Error> {
    for (key, want, meaning) in [
        (
            "repetitions",
            shape.leaves,
            "the number of leaves, `switch_count`",
        ),
        (
            "modelnet_fattree",
            nics_per_leaf,
            "the NICs of a leaf, which follow from `switch_radix` and `tapering`",
        ),
        (
            "fattree_switch",
            shape.levels * shape.rails,
            "levels times rails",
        ),
    ] {
        let Some(given) = keys
            .count(key, 0..=u32::MAX)?
            .filter(|&given| given != want)
        else {
            continue;
        };
        let as_on_the_wiki = keys.older_form
            && key == "fattree_switch"
            && [shape.levels, shape.radix / 2].contains(&given);
        if !as_on_the_wiki {
            let message = format!("`{key}` is {given}, but it must be {meaning}");
            return Err(keys.error(key, message).hint(format!("set it to {want}")));
        }
    }
    Ok(())
}
