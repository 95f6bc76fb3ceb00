//! One rail's topology in other tools' formats, without its failed links.

use std::fmt::{self, Display};

use crate::config::Config;
use crate::graph::{FIRST_TERMINAL_GUID, Graph, IBSIM_GUID_STEP, Peer};

/// Neither format can hold a quote or a backslash in a name.
fn quotable(name: &str) -> String {
    name.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "_")
}

/// The working links of a switch on rail 0. Ports count from 1 in both formats.
fn links(config: &Config, id: u32) -> impl Iterator<Item = (u32, String, u32)> {
    let graph = &config.graph;
    (0..graph.switch(id).ports)
        .filter(move |&port| config.faults.works(0, graph.index(id, port)))
        .map(move |port| {
            let peer = graph.peer(id, port);
            let far_port = match peer {
                Peer::Terminal(_) => 1,
                Peer::Switch { id, port } => graph.port_number(id, port),
            };
            let name = quotable(&graph.peer_name(peer));
            (graph.port_number(id, port), name, far_port)
        })
}

/// The terminals whose link works, each with its name, and its leaf's name and port.
fn terminals(config: &Config) -> impl Iterator<Item = (u32, String, String, u32)> {
    let graph = &config.graph;
    (0..graph.terminals())
        .filter(|&terminal| config.faults.works(0, graph.home_index(terminal)))
        .map(|terminal| {
            let (leaf, port) = graph.home(terminal);
            let [name, leaf_name] =
                [graph.terminal_name(terminal), graph.name(leaf)].map(|name| quotable(&name));
            (terminal, name, leaf_name, graph.port_number(leaf, port))
        })
}

/// The ports of a switch, with those that are empty as far as they are known.
fn radix(graph: &Graph, id: u32) -> u32 {
    let numbers = (0..graph.switch(id).ports).map(|port| graph.port_number(id, port));
    numbers.fold(
        graph.shape.as_ref().map_or(1, |shape| shape.radix),
        u32::max,
    )
}

/// A Graphviz graph with the names, GUIDs and comments of CODES's own dump.
pub fn dot(config: &Config) -> impl Display {
    let graph = &config.graph;
    fmt::from_fn(move |out| {
        writeln!(out, "digraph fattree {{")?;
        for (terminal, name, leaf, port) in terminals(config) {
            let guid = FIRST_TERMINAL_GUID + u64::from(terminal);
            writeln!(out, "\t\"{name}\" [comment=\"{guid:#018x}\"];")?;
            writeln!(out, "\t\"{name}\" -> \"{leaf}\" [comment=\"P1->P{port}\"];")?;
        }
        let top = graph.switches.last().map(|switch| switch.level);
        for id in graph.ids() {
            let (name, guid, radix) = (quotable(&graph.name(id)), graph.guid(id), radix(graph, id));
            let root = if Some(graph.switch(id).level) == top {
                ",root_switch"
            } else {
                ""
            };
            writeln!(
                out,
                "\t\"{name}\" [comment=\"{guid:#018x},radix={radix}{root}\"];"
            )?;
            for (port, peer, far_port) in links(config, id) {
                writeln!(
                    out,
                    "\t\"{name}\" -> \"{peer}\" [comment=\"P{port}->P{far_port}\"];"
                )?;
            }
        }
        writeln!(out, "}}")
    })
}

/// A net file for `ibsim`, on which OpenSM can compute routing tables.
pub fn ibsim(config: &Config) -> impl Display {
    let graph = &config.graph;
    fmt::from_fn(move |out| {
        for id in graph.ids().filter(|&id| links(config, id).next().is_some()) {
            writeln!(
                out,
                "switchguid={:#x}\nSwitch\t{} \"{}\"",
                graph.guid(id),
                radix(graph, id),
                quotable(&graph.name(id))
            )?;
            for (port, peer, far_port) in links(config, id) {
                writeln!(out, "[{port}]\t\"{peer}\"[{far_port}]")?;
            }
            writeln!(out)?;
        }
        for (terminal, name, leaf, port) in terminals(config) {
            let guid = FIRST_TERMINAL_GUID + u64::from(terminal) * IBSIM_GUID_STEP;
            writeln!(
                out,
                "caguid={guid:#x}\nCa\t1 \"{name}\"\n[1]\t\"{leaf}\"[{port}]\n"
            )?;
        }
        Ok(())
    })
}
