//! `--snapshot`: every hop runs the tracked files as they were submitted. `snapshot.sh` does the
//! work, on the login node and inside the job.

mod gaps;

use std::time::Duration;

use flow_slurm_client::{Slurm, quote};
use gaps::Gaps;
use serde::{Deserialize, Serialize};

use super::{Code, bash, read};
use crate::{Chain, Error, Job, Workplace};

pub(super) const SCRIPT: &str = include_str!("snapshot.sh");

/// Copying a repository, or moving a job's results, may take this long.
pub(super) const COPY_LIMIT: Duration = Duration::from_mins(30);

/// Reads pairs of a repository and a chain's folder from standard input. It moves the results that
/// are left in each folder to the repository, and removes the folder. It prints the folders that it
/// had to keep.
const REMOVE: &str = r#"
while IFS= read -r top && IFS= read -r folder; do
    { [[ ! -d $folder/work ]] || bash "$folder/snapshot.sh" deliver "$folder" "$top" </dev/null; } && rm -rf -- "$folder" ||
        printf '%s\0' "$folder"
done
"#;

/// A chain's copy of its tracked files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// A commit that holds those files.
    pub commit: String,
    /// The ways in which the job may reach the user's own files all the same, in words.
    pub leaks: Vec<String>,
}

impl Code {
    /// Arranges for the job to run from a snapshot, which is made when it is submitted. Gives a
    /// note for each way in which later edits could still reach the job.
    pub async fn plan_snapshot(
        &mut self,
        slurm: &Slurm,
        job: &Job,
        place: &Workplace,
    ) -> Result<Vec<String>, Error> {
        let Gaps { leaks, untracked } = Gaps::find(slurm, &self.top, job, place).await?;
        let notes = [&leaks[..], &untracked].concat();
        let commit = self.exact_commit(slurm).await?;
        self.snapshot = Some(Snapshot { commit, leaks });
        Ok(notes)
    }

    /// The start of a shell command that calls `snapshot.sh` for a chain.
    pub(super) fn snapshot_command(&self, chain: &str, action: &str) -> String {
        let folder = self.folder(chain);
        let script = format!("{folder}/snapshot.sh");
        ["bash", &script, action, &folder, &self.top]
            .map(quote)
            .join(" ")
    }
}

impl Chain {
    /// The folder with its copy of the tracked files, if it runs from one.
    pub fn snapshot_folder(&self) -> Option<String> {
        let code = self.code.as_ref().filter(|code| code.snapshot.is_some())?;
        Some(code.folder(&self.id))
    }

    /// Moves a killed job's results out of the snapshot and into the user's folder. All of the
    /// chain's jobs must have ended. The inner error says what is still in the snapshot.
    pub async fn deliver(&self, slurm: &Slurm) -> Result<Result<(), String>, Error> {
        let Some(code) = self
            .code
            .as_ref()
            .filter(|code| code.snapshot.is_some() && code.has_folder)
        else {
            return Ok(Ok(()));
        };
        let deliver = bash(&code.snapshot_command(&self.id, "deliver")).limit(COPY_LIMIT);
        match read(slurm, &deliver).await {
            Err(flow_slurm_client::Error::Failed { message, .. }) => Ok(Err(message)),
            answer => Ok(answer.map(|_| Ok(()))?),
        }
    }

    /// Removes all that `chains`, which have ended, keep on the cluster. Gives the ids of those
    /// whose results could not be moved out first, and which therefore keep their folders.
    pub async fn remove_folders(slurm: &Slurm, chains: &[&Self]) -> Result<Vec<String>, Error> {
        let folders = || {
            chains
                .iter()
                .filter_map(|chain| Some((&chain.id, chain.code.as_ref()?)))
        };
        let list: String = folders()
            .flat_map(|(id, code)| [code.top.clone(), code.folder(id)].map(|path| path + "\n"))
            .collect();
        if list.is_empty() {
            return Ok(Vec::new());
        }
        let kept = slurm
            .read(&bash(REMOVE).stdin(list).limit(COPY_LIMIT))
            .await?;
        let was_kept =
            |(id, code): &(&String, &Code)| kept.split('\0').any(|kept| kept == code.folder(id));
        Ok(folders()
            .filter(was_kept)
            .map(|(id, _)| id.clone())
            .collect())
    }
}

#[cfg(test)]
mod tests;
