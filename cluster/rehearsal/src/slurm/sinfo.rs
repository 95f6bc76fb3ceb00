//! `sinfo`, with one row for each node.

use std::fmt::Write;

use flow_slurm_client::hostlist;

use super::arguments::{Answer, Arguments, Reply, or_else, write_row};
use super::controller::Controller;
use super::node::{CPUS, Node};

pub(super) fn run(controller: &Controller, args: &[String]) -> Answer {
    let args = Arguments::parse("sinfo", args, &["--all", "-h", "-N"], &["-n", "-o", "-O"])?;
    // sinfo passes over the names that it does not know.
    let nodes: Vec<&Node> = match args.get("-n") {
        Some(list) => (hostlist::expand(list).unwrap_or_default().iter())
            .filter_map(|name| Some(&controller.nodes[controller.position(name)?]))
            .collect(),
        None => controller.nodes.iter().collect(),
    };
    let mut text = String::new();
    for node in nodes {
        let field = |letter| field(controller, node, letter);
        match args.get("-O") {
            Some(columns) => write_columns(&mut text, controller, node, columns)?,
            None => write_row(&mut text, "sinfo", args.get("-o").unwrap_or("%N"), field)?,
        }
    }
    Ok(text)
}

fn field(controller: &Controller, node: &Node, letter: char) -> Option<String> {
    let config = &node.config;
    Some(match letter {
        'N' | 'n' => config.name.clone(),
        'o' => or_else(&config.address, &config.name),
        'P' => format!("{}*", controller.partition),
        'T' => node.state(controller.now).to_owned(),
        'c' => CPUS.to_string(),
        'm' => config.memory.0.to_string(),
        'G' => gres(node, config.gpus),
        'f' => or_else(&config.features.join(","), "(null)"),
        'l' => "infinite".to_owned(),
        'E' => match &node.drain_reason {
            Some(reason) => reason,
            None if node.is_down => "Not responding",
            None => "none",
        }
        .to_owned(),
        _ => return None,
    })
}

fn gres(node: &Node, gpus: u64) -> String {
    match node.config.gpu_type.as_str() {
        _ if node.config.gpus == 0 => "(null)".to_owned(),
        "" => format!("gpu:{gpus}"),
        kind => format!("gpu:{kind}:{gpus}"),
    }
}

/// Appends a row for `-O`, whose columns are named as in `NodeList:|,GresUsed:|`.
fn write_columns(
    out: &mut String,
    controller: &Controller,
    node: &Node,
    columns: &str,
) -> Answer<()> {
    for column in columns.split(',') {
        let (name, suffix) = column.split_once(':').unwrap_or((column, " "));
        let value = match (name, node.allocated(controller.now).gpus) {
            ("NodeList", _) => node.config.name.clone(),
            ("GresUsed", 0) => format!("{}(IDX:N/A)", gres(node, 0)),
            ("GresUsed", used) => format!("{}(IDX:0-{})", gres(node, used), used - 1),
            _ => {
                return Err(Reply::error(format!(
                    "sinfo: error: Invalid format specification: {name}"
                )));
            }
        };
        let _ = write!(out, "{value}{suffix}");
    }
    out.push('\n');
    Ok(())
}
