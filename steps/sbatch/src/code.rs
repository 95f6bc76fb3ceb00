//! Which code a job runs.
//!
//! Slurm copies the batch script and nothing else, so a job runs whatever is in its folder when it
//! starts. No `flow` may be running at that moment. The job itself therefore records the state of
//! its repository as it starts, and `flow` later compares that record with what was submitted.

mod launch;
mod snapshot;
mod starts;
mod tree;
mod untracked;

use std::collections::BTreeMap;
use std::time::Duration;

use flow_slurm_client::{Command, Slurm};
use serde::{Deserialize, Serialize};

pub use snapshot::Snapshot;
pub use starts::CodeAtStart;
pub(crate) use starts::{Starts, discard};
use tree::{Tree, git};
pub use untracked::Untracked;

use crate::{Error, Workplace};

/// Commits the tracked files as they are, on no branch. The user's index is not touched, and the
/// same files always give the same commit.
const COMMIT_ASIDE: &str = r#"
set -e
cd -- "$1"
index=$(mktemp)
trap 'rm -f "$index"' EXIT
cp -p "$(git rev-parse --git-path index)" "$index"
date=$(git log -1 --no-show-signature --format=%cI)
export GIT_INDEX_FILE=$index GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=flow GIT_{AUTHOR,COMMITTER}_DATE="$date"
git add -u
git commit-tree --no-gpg-sign -p HEAD -m 'Uncommitted edits of a submitted job' "$(git write-tree)"
"#;

/// The tracked files of a job's repository when it was submitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    /// The top of the repository.
    pub top: String,
    /// The commit that was checked out.
    pub commit: String,
    /// Each file that differed from that commit, with a checksum.
    pub edits: BTreeMap<String, String>,
    /// When the files were read, in seconds since 1970 by the cluster's clock.
    read_at: i64,
    /// The repository's git folder. A chain keeps its files in there, because the compute nodes
    /// see it if they see the code, and `git clean` leaves it alone.
    git_dir: String,
    /// The user's own `BASH_ENV`, as module systems set it.
    bash_env: Option<String>,
    /// Whether the chain's folder in `git_dir` could be made.
    has_folder: bool,
    /// Set if every hop runs a copy of these files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
}

impl Code {
    /// Reads the state of the repository that the job is in. `None` if it is in none.
    pub async fn read(slurm: &Slurm, place: &Workplace) -> Result<Option<Self>, Error> {
        let Some((commit, top)) = place.repository.clone().filter(|(_, top)| !top.is_empty())
        else {
            return Ok(None);
        };
        let tree = Tree::read(slurm, &top, &commit).await?;
        let git_dir = read(slurm, &git(&top).args(["rev-parse", "--absolute-git-dir"])).await?;
        // Lists of these folders are sent by line.
        if top.contains('\n') || git_dir.trim_end().contains('\n') {
            return Ok(None);
        }
        let checksums = tree.files.into_iter();
        Ok(Some(Self {
            top,
            commit,
            edits: checksums
                .map(|(path, file)| (path, file.checksum))
                .collect(),
            read_at: tree.read_at,
            git_dir: git_dir.trim_end_matches('\n').to_owned(),
            bash_env: place.env.get("BASH_ENV").cloned(),
            has_folder: false,
            snapshot: None,
        }))
    }

    /// A commit that holds exactly this code. If there are edits, a new one is made, on no branch.
    pub async fn exact_commit(&self, slurm: &Slurm) -> Result<String, Error> {
        if self.edits.is_empty() {
            return Ok(self.commit.clone());
        }
        let commit = read(slurm, &bash(COMMIT_ASIDE).arg(&self.top)).await?;
        Ok(commit.trim().to_owned())
    }

    /// Commits the edits on the current branch.
    pub async fn commit_edits(&self, slurm: &Slurm, message: &str) -> Result<(), Error> {
        let commit = git(&self.top).args(["commit", "--all", "--quiet", "--message", message]);
        Ok(slurm.read(&commit).await.map(drop)?)
    }

    fn folder(&self, chain: &str) -> String {
        format!("{}/flow/{chain}", self.git_dir)
    }
}

/// A command that runs `script`, whose arguments follow.
fn bash(script: &str) -> Command {
    Command::new("bash")
        .args(["-c", script, "flow"])
        .without("BASH_ENV")
}

/// Runs a command that is safe to repeat, and tries again if the connection drops.
async fn read(slurm: &Slurm, command: &Command) -> Result<String, flow_slurm_client::Error> {
    Slurm::retry(Duration::from_secs(10), || slurm.read(command)).await
}
