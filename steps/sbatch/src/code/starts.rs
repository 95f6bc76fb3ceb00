//! Compares the code that each job found when it started with the code that was submitted.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use flow_engine::text::some_of;
use flow_slurm_client::{Command, Slurm};
use serde::{Deserialize, Serialize};

use super::tree::Tree;
use super::{Code, bash, read};
use crate::{Chain, Error};

/// Prints the descriptions in each folder that standard input names, and `work FOLDER` for each
/// that still holds a job's copy of a snapshot.
const READ_ALL: &str = r#"
shopt -s nullglob
mapfile -t folders
for folder in "${folders[@]}"; do
    for _ in "$folder"/work/*; do printf 'work %s\0' "$folder"; break; done
done
for folder in "${folders[@]}"; do
    for file in "$folder"/start.*; do printf '%s\0' "$file"; done
done | xargs -0r cat --
"#;

/// Takes the place of the hop's number in the record that is written when a snapshot is made.
pub(super) const FROZEN: &str = "frozen";

/// The most files that one message names.
const MOST_NAMES: usize = 10;

/// The code that a hop found when it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeAtStart {
    /// The commit that was checked out.
    pub commit: String,
    /// The tracked files that differed from that commit.
    pub edits: Vec<String>,
    /// The tracked files that were not as at submission.
    pub changed: BTreeSet<String>,
    /// Whether the job recorded this itself. If not, a file may have changed only after the job
    /// started.
    pub certain: bool,
}

/// The descriptions that the jobs of some chains wrote.
pub(crate) struct Starts {
    by_hop: HashMap<String, Vec<Tree>>,
    /// The folders in which a job left files behind.
    undelivered: HashSet<String>,
    /// Repositories as they are now, by their top and the commit that they are compared with.
    now: RefCell<HashMap<(String, String), Option<Tree>>>,
}

fn folders<'a>(chains: impl IntoIterator<Item = &'a Chain>) -> String {
    let folder = |chain: &Chain| {
        let code = chain.code.as_ref().filter(|code| code.has_folder)?;
        Some(code.folder(&chain.id) + "\n")
    };
    chains.into_iter().filter_map(folder).collect()
}

impl Starts {
    /// Reads them all in one call.
    pub(crate) async fn read(slurm: &Slurm, chains: &[&Chain]) -> Result<Self, Error> {
        let mut by_hop: HashMap<String, Vec<Tree>> = HashMap::new();
        let folders = folders(chains.iter().copied());
        let mut undelivered = HashSet::new();
        if !folders.is_empty() {
            let text = read(slurm, &bash(READ_ALL).stdin(folders)).await?;
            let records = text
                .split('\0')
                .filter_map(|record| record.strip_prefix("work "));
            undelivered.extend(records.map(str::to_owned));
            for tree in Tree::parse_all(&text) {
                by_hop.entry(tree.label.clone()).or_default().push(tree);
            }
        }
        Ok(Self {
            by_hop,
            undelivered,
            now: RefCell::default(),
        })
    }

    /// Whether a job of the chain was killed before it had moved its results out of the snapshot.
    pub(crate) fn has_undelivered(&self, chain: &Chain) -> bool {
        chain
            .snapshot_folder()
            .is_some_and(|folder| self.undelivered.contains(&folder))
    }

    /// The code that the chain's current hop ran. The hop must have ended. `None` if it never
    /// started.
    pub(crate) async fn of(&self, slurm: &Slurm, chain: &Chain) -> Option<CodeAtStart> {
        let (code, hop) = (chain.code.as_ref()?, &chain.progress.current);
        // Every hop runs the batch script as it was submitted, so an edit to that changes nothing.
        let script = (chain.job.path.as_deref())
            .and_then(|path| path.strip_prefix(&code.top)?.strip_prefix('/'));
        let changes = |tree: &Tree| {
            let mut changed = code.changes_in(tree);
            changed.retain(|path| Some(path.as_str()) != script);
            changed
        };
        let label = match &code.snapshot {
            Some(snapshot) if snapshot.leaks.is_empty() => format!("{}.{FROZEN}", chain.id),
            _ => format!("{}.{}", chain.id, hop.number),
        };
        if let Some(trees) = self.by_hop.get(&label) {
            let last = trees.iter().max_by_key(|tree| tree.read_at)?;
            return Some(CodeAtStart {
                commit: last.head.clone(),
                edits: last.edits.clone(),
                changed: trees.iter().flat_map(changes).collect(),
                certain: true,
            });
        }
        let started = hop.results.iter().filter_map(|ended| ended.started).max()?;
        let tree = self.now(slurm, code).await?;
        let changed = changes(&tree);
        let is_older = |path| {
            tree.files
                .get(path)
                .is_some_and(|file| file.touched < started)
        };
        Some(CodeAtStart {
            certain: changed.iter().all(is_older),
            commit: tree.head.clone(),
            edits: tree.edits.clone(),
            changed,
        })
    }

    async fn now(&self, slurm: &Slurm, code: &Code) -> Option<Tree> {
        let key = (code.top.clone(), code.commit.clone());
        if let Some(known) = self.now.borrow().get(&key) {
            return known.clone();
        }
        let tree = Tree::read(slurm, &code.top, &code.commit).await.ok();
        self.now.borrow_mut().insert(key, tree.clone());
        tree
    }
}

impl Code {
    /// The tracked files whose content in `tree` is not what was submitted.
    fn changes_in(&self, tree: &Tree) -> BTreeSet<String> {
        let differs = |path: &&String| match (self.edits.get(*path), tree.files.get(*path)) {
            // It was there all along, and has only been added to git since.
            (None, Some(file)) if file.is_added && file.written < self.read_at => false,
            (then, now) => then != now.map(|file| &file.checksum),
        };
        let paths = self.edits.keys().chain(tree.files.keys());
        paths.filter(differs).cloned().collect()
    }
}

impl Chain {
    /// Says which tracked files changed before a hop started, if any did.
    pub(crate) fn code_warning(&self) -> Option<String> {
        let (hops, starts): (Vec<u32>, Vec<&CodeAtStart>) = self
            .hops()
            .filter_map(|hop| Some((hop.number, hop.code.as_ref()?)))
            .filter(|(_, start)| !start.changed.is_empty())
            .unzip();
        let files: BTreeSet<&String> = starts.iter().flat_map(|start| &start.changed).collect();
        let perhaps = if starts.iter().all(|start| start.certain) {
            ""
        } else {
            "perhaps "
        };
        let first = hops.first()?;
        Some(format!(
            "tracked files changed after submission and {perhaps}before hop {first} started: {}",
            some_of(files, MOST_NAMES)
        ))
    }
}

/// Removes the chains' folders on the cluster, once their records hold all that was in them. A
/// folder with a snapshot is kept.
pub(crate) async fn discard(slurm: &Slurm, chains: &[&Chain]) -> Result<(), Error> {
    let folders = folders(
        chains
            .iter()
            .copied()
            .filter(|chain| chain.snapshot_folder().is_none()),
    );
    if !folders.is_empty() {
        let remove = Command::new("xargs").args(["-d", "\n", "rm", "-rf", "--"]);
        read(slurm, &remove.stdin(folders)).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_other_content_is_a_change() {
        let code = Code {
            top: "/w".into(),
            commit: "c1".into(),
            edits: [("kept.py", "k"), ("reverted.py", "r"), ("again.py", "a")]
                .map(|(path, sum)| (path.to_owned(), sum.to_owned()))
                .into(),
            read_at: 100,
            git_dir: "/w/.git".into(),
            bash_env: None,
            has_folder: true,
            snapshot: None,
        };
        let trees = Tree::parse_all(
            "tree j-1.0 c2 200\0file M 50 50 k kept.py\0file M 150 150 b again.py\0\
             file A 50 50 o only added.py\0file A 150 150 n a new.py\0file D 0 200 deleted gone.py\0",
        );
        assert_eq!(
            Vec::from_iter(code.changes_in(&trees[0])),
            ["a new.py", "again.py", "gone.py", "reverted.py"]
        );
    }
}
