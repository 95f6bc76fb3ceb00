//! Which terminal each rank of a collective is on.

use std::path::Path;

use super::sheet::{lines, whole};
use super::{Traffic, within};
use crate::error::Error;
use crate::text::read_text;
use crate::topology::Shape;

const LARGEST_MIB: u64 = 32;

/// Any other placement is the name of a file.
pub(super) const RULES: [&str; 3] = ["linear", "spread", "random"];

pub(super) fn place(traffic: &Traffic, shape: &Shape) -> Result<Vec<u32>, Error> {
    let all = 0..shape.terminals();
    let mut terminals: Vec<_> = match traffic.placement.as_deref().unwrap_or("linear") {
        "linear" => all.collect(),
        "spread" => all
            .map(|rank| rank % shape.leaves * shape.terminals_per_leaf + rank / shape.leaves)
            .collect(),
        "random" => {
            let mut terminals: Vec<_> = all.collect();
            fastrand::Rng::with_seed(traffic.seed).shuffle(&mut terminals);
            terminals
        }
        file => read(Path::new(file), shape)?,
    };
    let available = terminals.len() as u32;
    if available < 2 {
        return Err(Error::new("a collective needs at least two terminals"));
    }
    terminals.truncate(within("ranks", traffic.ranks.unwrap_or(available), 2, available)? as usize);
    Ok(terminals)
}

fn read(file: &Path, shape: &Shape) -> Result<Vec<u32>, Error> {
    let text = read_text(file, LARGEST_MIB).map_err(|error| {
        let rules = RULES.join(", ");
        error.hint(format!(
            "a placement is {rules}, or a text file of up to {LARGEST_MIB} MiB"
        ))
    })?;
    let mut taken = vec![false; shape.terminals() as usize];
    let mut terminals = Vec::new();
    for row in lines(&text) {
        let line = row.number;
        for cell in row.cells() {
            let terminal = whole(
                "terminal",
                cell.strip_prefix("H_").unwrap_or(cell),
                None,
                (shape.terminals() - 1).into(),
            );
            let terminal = terminal.map_err(|message| Error::on_line(file, line, message))?;
            if std::mem::replace(&mut taken[terminal as usize], true) {
                return Err(Error::on_line(
                    file,
                    line,
                    format!("terminal {terminal} already has a rank"),
                ));
            }
            terminals.push(terminal as u32);
        }
    }
    Ok(terminals)
}
