//! The files that hold forwarding tables: CODES's folder, OpenSM's dump, and what `dump_fts` prints.

use std::path::Path;

use super::Tables;
use crate::error::Error;
use crate::text::read_text;
use crate::topology::{FIRST_TERMINAL_GUID, IBSIM_GUID_STEP, Shape};

/// OpenSM's port for a destination that it cannot reach.
const NO_PATH: u32 = 255;

pub(super) fn read(path: &Path, shape: &Shape, tables: &mut Tables) -> Result<(), Error> {
    if !path.exists() {
        let error = Error::new(format!(
            "the routing tables `{}` do not exist",
            path.display()
        ));
        return Err(error.hint("`routing` set to `dmodk` or `updown` needs no files"));
    }
    if !path.is_dir() {
        return read_dump(path, shape, tables);
    }
    let files =
        (0..shape.switches()).map(|id| (id, path.join(format!("{:#018x}.lft", shape.guid(id)))));
    let files: Vec<_> = files.filter(|(_, file)| file.exists()).collect();
    if !files.is_empty() {
        return files
            .iter()
            .try_for_each(|(id, file)| read_lft(file, *id, shape, tables));
    }
    let dump = path.join("opensm-lfts.dump");
    if !dump.exists() {
        return Err(Error::new(format!(
            "`{}` holds neither the `0x<GUID>.lft` files of this fabric nor `opensm-lfts.dump`",
            path.display()
        )));
    }
    read_dump(&dump, shape, tables)
}

/// Room for that many switches' tables, with 256 bytes for each destination in each.
fn largest_mib(shape: &Shape, tables: u32) -> u64 {
    let destinations = u64::from(shape.terminals() + shape.switches());
    256 + ((u64::from(tables) * destinations * 256) >> 20)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok()
}

/// Records a port as the files count them, from 1.
fn enter(
    tables: &mut Tables,
    shape: &Shape,
    id: u32,
    terminal: u32,
    port: u32,
) -> Result<(), String> {
    let cabled = shape.ports(id).end;
    if (1..=cabled).contains(&port) {
        tables.enter(id, terminal, port - 1);
    } else if port != NO_PATH {
        return Err(format!(
            "{} sends H_{terminal} to port {port}, but only its ports 1 to {cabled} have cables",
            shape.name(id)
        ));
    }
    Ok(())
}

fn read_lft(file: &Path, id: u32, shape: &Shape, tables: &mut Tables) -> Result<(), Error> {
    for (index, line) in read_text(file, largest_mib(shape, 1))?.lines().enumerate() {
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
        match guid.checked_sub(FIRST_TERMINAL_GUID) {
            None => {}
            Some(terminal) if terminal < shape.terminals().into() => {
                enter(tables, shape, id, terminal as u32, port).map_err(error)?;
            }
            Some(_) => return Err(error(format!("{guid:#018x} is no terminal of this fabric"))),
        }
    }
    Ok(())
}

fn read_dump(file: &Path, shape: &Shape, tables: &mut Tables) -> Result<(), Error> {
    let mut switch = None;
    for (index, line) in read_text(file, largest_mib(shape, shape.switches()))?
        .lines()
        .enumerate()
    {
        let error = |message| {
            Error::on_line(file, index + 1, message)
                .hint("the tables must be for the fabric that `flow sim --ibsim` exports")
        };
        let line = line.trim();
        if line.starts_with("Unicast lids") {
            switch = Some(
                dumped_switch(line, shape)
                    .ok_or_else(|| error("this switch is not in the fabric".to_owned()))?,
            );
        } else if let (Some(id), true) = (
            switch,
            line.starts_with("0x") && line.contains("Channel Adapter"),
        ) {
            let terminal = dumped_terminal(line, shape)
                .ok_or_else(|| error("this terminal is not in the fabric".to_owned()))?;
            let port = line
                .split_whitespace()
                .nth(1)
                .and_then(|port| port.parse().ok());
            let port = port.ok_or_else(|| error("expected a LID and a port".to_owned()))?;
            enter(tables, shape, id, terminal, port).map_err(error)?;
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

/// By its name, or else by its GUID.
fn dumped_switch(line: &str, shape: &Shape) -> Option<u32> {
    let name = line.rsplit('(').next()?.trim_matches(['\'', ')', ':']);
    shape.switch_named(name).or_else(|| {
        let guid = guid_in(line)?;
        Some(guid as u32).filter(|&id| id < shape.switches() && shape.guid(id) == guid)
    })
}

/// By its name. Failing that, by the GUID that `ibsim` gives its port.
fn dumped_terminal(line: &str, shape: &Shape) -> Option<u32> {
    if let Some(name) = line
        .split('\'')
        .nth(1)
        .filter(|name| name.starts_with("H_"))
    {
        return shape.terminal_named(name.split(' ').next()?);
    }
    let terminal = guid_in(line)?.checked_sub(FIRST_TERMINAL_GUID)? / IBSIM_GUID_STEP;
    (terminal < shape.terminals().into()).then_some(terminal as u32)
}
