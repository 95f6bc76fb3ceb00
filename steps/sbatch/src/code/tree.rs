//! The state of a repository's tracked files at one moment, as `tree.sh` prints it.

use std::collections::BTreeMap;

use flow_slurm_client::{Command, Error, Slurm};

pub(super) const SCRIPT: &str = include_str!("tree.sh");

/// A tracked file that differs from the commit at which the job was submitted.
#[derive(Clone, Debug)]
pub(super) struct File {
    /// Whether that commit lacks it.
    pub(super) is_added: bool,
    pub(super) written: i64,
    /// When it last changed in any way, which includes being moved into place.
    pub(super) touched: i64,
    pub(super) checksum: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tree {
    /// The chain and the hop that it was recorded for, as `CHAIN.HOP`.
    pub(super) label: String,
    pub(super) head: String,
    /// When it was read, by the cluster's clock.
    pub(super) read_at: i64,
    /// The files that differ from `head`.
    pub(super) edits: Vec<String>,
    pub(super) files: BTreeMap<String, File>,
}

impl Tree {
    /// The repository at `top` as it is now, beside the commit `base`.
    pub(super) async fn read(slurm: &Slurm, top: &str, base: &str) -> Result<Self, Error> {
        let text = super::read(slurm, &super::bash(SCRIPT).args([top, base, "now"])).await?;
        Ok(Self::parse_all(&text).pop().unwrap_or_default())
    }

    /// Reads any number of descriptions, one after another.
    pub(super) fn parse_all(text: &str) -> Vec<Self> {
        let mut trees: Vec<Self> = Vec::new();
        for (kind, rest) in text.split('\0').filter_map(|line| line.split_once(' ')) {
            let words: Vec<&str> = rest.splitn(5, ' ').collect();
            match (kind, &words[..], trees.last_mut()) {
                ("tree", &[label, head, now], _) => trees.push(Self {
                    label: label.to_owned(),
                    head: head.to_owned(),
                    read_at: now.parse().unwrap_or(0),
                    ..Self::default()
                }),
                ("edit", _, Some(tree)) => tree.edits.push(rest.to_owned()),
                ("file", &[status, written, touched, checksum, path], Some(tree)) => {
                    let file = File {
                        is_added: status == "A",
                        written: written.parse().unwrap_or(0),
                        touched: touched.parse().unwrap_or(0),
                        checksum: checksum.to_owned(),
                    };
                    tree.files.insert(path.to_owned(), file);
                }
                _ => {}
            }
        }
        trees
    }
}

/// A command that runs git in the repository at `top`.
pub(super) fn git(top: &str) -> Command {
    Command::new("git").args(["-C", top])
}
