//! The files that hold forwarding tables: CODES's folder, OpenSM's dump, and what `dump_fts` prints.

use std::path::Path;

use super::Tables;
use crate::error::Error;
use crate::graph::{FIRST_TERMINAL_GUID, Graph, IBSIM_GUID_STEP};
use crate::text::read_text;

/// OpenSM's port for a destination that it cannot reach.
const NO_PATH: u32 = 255;

pub(super) fn read(path: &Path, graph: &Graph, tables: &mut Tables) -> Result<(), Error> {
    if !path.exists() {
        let error = Error::new(format!(
            "the routing tables `{}` do not exist",
            path.display()
        ));
        return Err(error.hint("`routing` set to `dmodk` or `updown` needs no files"));
    }
    if !path.is_dir() {
        return read_dump(path, graph, tables);
    }
    let files = graph
        .ids()
        .map(|id| (id, path.join(format!("{:#018x}.lft", graph.guid(id)))));
    let files: Vec<_> = files.filter(|(_, file)| file.exists()).collect();
    if !files.is_empty() {
        return files
            .iter()
            .try_for_each(|(id, file)| read_lft(file, *id, graph, tables));
    }
    let dump = path.join("opensm-lfts.dump");
    if !dump.exists() {
        return Err(Error::new(format!(
            "`{}` holds neither the `0x<GUID>.lft` files of this fabric nor `opensm-lfts.dump`",
            path.display()
        )));
    }
    read_dump(&dump, graph, tables)
}

/// Room for that many switches' tables, with 256 bytes for each destination in each.
fn largest_mib(graph: &Graph, tables: u32) -> u64 {
    let destinations = u64::from(graph.terminals() + graph.ids().end);
    256 + ((u64::from(tables) * destinations * 256) >> 20)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Records a port as the files count them, from 1.
fn enter(
    tables: &mut Tables,
    graph: &Graph,
    id: u32,
    terminal: u32,
    port: u32,
) -> Result<(), String> {
    if let Some(port) = graph.port_numbered(id, port) {
        tables.enter(id, terminal, port);
    } else if port != NO_PATH {
        let cabled = if graph.has_own_names() {
            "the cabling has no cable there".to_owned()
        } else {
            format!("only its ports 1 to {} have cables", graph.switch(id).ports)
        };
        return Err(format!(
            "{} sends {} to port {port}, but {cabled}",
            graph.name(id),
            graph.terminal_name(terminal)
        ));
    }
    Ok(())
}

fn read_lft(file: &Path, id: u32, graph: &Graph, tables: &mut Tables) -> Result<(), Error> {
    for (index, line) in read_text(file, largest_mib(graph, 1))?.lines().enumerate() {
        let error = |message| Error::on_line(file, index + 1, message);
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let Some(guid) = words.next() else { continue };
        let (Some(guid), Some(Ok(port)), None) =
            (hex(guid), words.next().map(str::parse), words.next())
        else {
            return Err(error("expected a GUID in hex and a port".to_owned()));
        };
        let own = graph.terminal_with_guid(guid).map(u64::from);
        match own.or(guid.checked_sub(FIRST_TERMINAL_GUID)) {
            _ if own.is_none() && graph.has_own_names() => {}
            None => {}
            Some(terminal) if terminal < graph.terminals().into() => {
                enter(tables, graph, id, terminal as u32, port).map_err(error)?;
            }
            Some(_) => return Err(error(format!("{guid:#018x} is no terminal of this fabric"))),
        }
    }
    Ok(())
}

fn read_dump(file: &Path, graph: &Graph, tables: &mut Tables) -> Result<(), Error> {
    let mut switch = None;
    for (index, line) in read_text(file, largest_mib(graph, graph.ids().end))?
        .lines()
        .enumerate()
    {
        let error = |message| {
            Error::on_line(file, index + 1, message).hint(if graph.has_own_names() {
                "save the tables and the output of `ibnetdiscover` at the same time"
            } else {
                "the tables must be for the fabric that `flow sim --ibsim` exports"
            })
        };
        let line = line.trim();
        if line.starts_with("Unicast lids") {
            switch = Some(
                dumped_switch(line, graph)
                    .ok_or_else(|| error("this switch is not in the fabric".to_owned()))?,
            );
        } else if let (Some(id), true) = (
            switch,
            line.starts_with("0x") && line.contains("Channel Adapter"),
        ) {
            let terminal = match dumped_terminal(line, graph) {
                Some(terminal) => terminal,
                // A real fabric also has routes to hosts that are not simulated.
                None if graph.has_own_names() => continue,
                None => return Err(error("this terminal is not in the fabric".to_owned())),
            };
            let port = line
                .split_whitespace()
                .nth(1)
                .and_then(|port| port.parse().ok());
            let port = port.ok_or_else(|| error("expected a LID and a port".to_owned()))?;
            enter(tables, graph, id, terminal, port).map_err(error)?;
        }
    }
    if switch.is_none() {
        let error = Error::new(format!("`{}` holds no forwarding table", file.display()));
        return Err(error.hint(
            "give `opensm-lfts.dump`, the output of `dump_fts`, or a folder of `.lft` files",
        ));
    }
    Ok(())
}

fn guid_in(line: &str) -> Option<u64> {
    hex(line.split_once("guid ")?.1.split([' ', ':']).next()?)
}

/// By its name, or by its GUID. Real switches may share a name, so for them the GUID comes first.
fn dumped_switch(line: &str, graph: &Graph) -> Option<u32> {
    let name = line.rsplit('(').next()?.trim_matches(['\'', ')', ':']);
    let by_guid = guid_in(line).and_then(|guid| graph.switch_with_guid(guid));
    if graph.has_own_names() {
        by_guid.or_else(|| graph.switch_named(name))
    } else {
        graph.switch_named(name).or(by_guid)
    }
}

/// By the GUID of its port, by its name, or by the GUID that `ibsim` gives its port.
fn dumped_terminal(line: &str, graph: &Graph) -> Option<u32> {
    let (name, guid) = (line.split('\'').nth(1).unwrap_or_default(), guid_in(line));
    let known = guid.and_then(|guid| graph.terminal_with_guid(guid));
    let known = known.or_else(|| graph.terminal_named(name));
    if known.is_some() || graph.has_own_names() {
        return known;
    }
    if name.starts_with("H_") {
        return graph.terminal_named(name.split(' ').next()?);
    }
    let terminal = guid?.checked_sub(FIRST_TERMINAL_GUID)? / IBSIM_GUID_STEP;
    (terminal < graph.terminals().into()).then_some(terminal as u32)
}
