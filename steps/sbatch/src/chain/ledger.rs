//! The folder of chain records: one JSON file a chain, with a lock that its owner holds.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Chain, VERSION};
use crate::files::{lock_file, replace_file};
use crate::{Error, Job, Policy};

/// The chains under one state folder.
#[derive(Clone, Debug)]
pub struct Ledger {
    dir: PathBuf,
}

/// The right to act for a chain and to write its record. It ends with the process.
#[derive(Debug)]
pub struct Claim {
    record: PathBuf,
    lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Closing is not enough: a child that is just being started still shares the file.
        let _ = self.lock.unlock();
    }
}

/// What is kept beside a record, for as long as the chain may be taken up again.
#[derive(Clone, Copy, Debug)]
pub enum Sidecar {
    /// The untracked files at submission.
    Untracked,
    /// The environment at submission, without its secrets.
    Environment,
}

impl Sidecar {
    fn extension(self) -> &'static str {
        match self {
            Self::Untracked => "files",
            Self::Environment => "env",
        }
    }
}

impl Chain {
    /// Reads a stored record.
    pub fn from_json(text: &str) -> Result<Self, String> {
        if let Ok(
            chain @ Self {
                version: VERSION, ..
            },
        ) = serde_json::from_str(text)
        {
            return Ok(chain);
        }
        let record: serde_json::Value =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        match record["chain"].as_u64() {
            Some(version) if version == u64::from(VERSION) => {
                serde_json::from_str(text).map_err(|error| error.to_string())
            }
            Some(version) => Err(format!(
                "it has version {version}, which only a newer flow can read"
            )),
            None => Err("this is not the record of a chain".into()),
        }
    }

    /// The record as it is stored, on one line.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Ledger {
    /// Nothing is made until a chain is claimed.
    pub fn of(state_dir: &Path) -> Self {
        Self {
            dir: state_dir.join("jobs"),
        }
    }

    fn file(&self, id: &str, extension: &str) -> Result<PathBuf, Error> {
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::Invalid(format!("`{id}` is not the name of a chain")));
        }
        Ok(self.dir.join(format!("{id}.{extension}")))
    }

    /// Where the chain's watcher jobs write.
    pub fn watcher_log(&self, id: &str) -> Result<PathBuf, Error> {
        self.file(id, "log")
    }

    /// The chain of that name, if there is one.
    pub fn load(&self, id: &str) -> Result<Option<Chain>, Error> {
        let path = self.file(id, "json")?;
        match fs::read_to_string(&path) {
            Ok(text) => Chain::from_json(&text)
                .map(Some)
                .map_err(|cause| Error::store(&path, cause)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::store(&path, error)),
        }
    }

    /// Every chain that can be read, oldest first.
    pub fn all(&self) -> Vec<Chain> {
        let files = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        let read = |file: fs::DirEntry| {
            self.load(file.file_name().to_str()?.strip_suffix(".json")?)
                .ok()?
        };
        let mut chains: Vec<Chain> = files.filter_map(read).collect();
        chains.sort_by_cached_key(|chain| self.began(chain));
        chains
    }

    /// When a chain was made. Its lock is never written to, and so tells that to less than a second.
    pub fn began(&self, chain: &Chain) -> Timestamp {
        let locked = || {
            Timestamp::try_from(
                fs::metadata(self.file(&chain.id, "lock").ok()?)
                    .ok()?
                    .modified()
                    .ok()?,
            )
            .ok()
        };
        let precise = locked().filter(|locked| (locked.as_second() - chain.created()).abs() < 300);
        precise
            .or_else(|| Timestamp::from_second(chain.created()).ok())
            .unwrap_or_default()
    }

    /// The chain named by its id, by the Slurm id of one of its jobs, or as `last`.
    pub fn find(&self, name: &str) -> Result<Option<Chain>, Error> {
        if name == "last" {
            return Ok(self.all().pop());
        }
        let Ok(job) = name.parse::<u64>() else {
            return if name.starts_with("j-") && !name.contains(['.', '/']) {
                self.load(name)
            } else {
                Ok(None)
            };
        };
        let mut chains = self.all();
        chains.retain(|chain| chain.hops().any(|hop| hop.job == Some(job)));
        if chains
            .windows(2)
            .any(|pair| pair[0].job.cluster != pair[1].job.cluster)
        {
            let names: Vec<String> = chains
                .iter()
                .map(|chain| format!("{} on {}", chain.id, chain.job.cluster))
                .collect();
            return Err(Error::Invalid(format!(
                "job {job} is in several chains; name one: {}",
                names.join(", ")
            )));
        }
        Ok(chains.pop())
    }

    /// Claims a chain, unless a live process has it.
    pub fn try_claim(&self, id: &str) -> Result<Option<Claim>, Error> {
        self.claim_or_not(id, false)
    }

    /// Claims a chain, waiting for the process that has it.
    pub fn claim(&self, id: &str) -> Result<Claim, Error> {
        self.claim_or_not(id, true)?
            .ok_or_else(|| Error::store(&self.dir, "the lock was refused"))
    }

    fn claim_or_not(&self, id: &str, wait: bool) -> Result<Option<Claim>, Error> {
        let (path, record) = (self.file(id, "lock")?, self.file(id, "json")?);
        let lock = lock_file(&path, wait).map_err(|error| Error::store(&path, error))?;
        Ok(lock.map(|lock| Claim { record, lock }))
    }

    /// Claims a chain of the same job and policy whose `flow` was cut off or interrupted before it
    /// ended.
    pub fn adopt(&self, job: &Job, policy: &Policy) -> Result<Option<(Claim, Chain)>, Error> {
        let cut_off = |chain: &Chain| {
            chain.progress.end.is_none()
                && (!chain.detached || chain.interrupted)
                && chain.job.is_same_as(job)
                && chain.policy == *policy
        };
        for chain in self.all().iter().rev().filter(|chain| cut_off(chain)) {
            // Read again under the lock: its owner may have finished since.
            if let Some(claim) = self.try_claim(&chain.id)?
                && let Some(chain) = self.load(&chain.id)?.filter(cut_off)
            {
                return Ok(Some((claim, chain)));
            }
        }
        Ok(None)
    }

    /// Reads a file that is kept beside a chain's record. None if it is missing or unreadable.
    pub fn sidecar<T: DeserializeOwned>(&self, id: &str, which: Sidecar) -> Option<T> {
        let text = fs::read_to_string(self.file(id, which.extension()).ok()?).ok()?;
        serde_json::from_str(&text).ok()
    }

    /// Deletes a chain's record and all beside it, unless a live process has the chain.
    pub fn delete(&self, id: &str) -> Result<bool, Error> {
        let Some(_claim) = self.try_claim(id)? else {
            return Ok(false);
        };
        let sidecars = [Sidecar::Untracked, Sidecar::Environment].map(Sidecar::extension);
        for extension in sidecars
            .into_iter()
            .chain(["log", "json", "cancel", "lock"])
        {
            let path = self.file(id, extension)?;
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Error::store(&path, error));
                }
                _ => {}
            }
        }
        Ok(true)
    }

    /// Whether `flow cancel` was called for the chain.
    pub fn cancel_requested(&self, id: &str) -> bool {
        self.file(id, "cancel").is_ok_and(|path| path.exists())
    }

    /// Tells whoever owns the chain, now or later, to submit nothing more.
    pub fn request_cancel(&self, id: &str) -> Result<(), Error> {
        let path = self.file(id, "cancel")?;
        fs::create_dir_all(&self.dir)
            .and_then(|()| fs::write(&path, ""))
            .map_err(|error| Error::store(&path, error))
    }
}

impl Claim {
    /// Writes the record durably.
    pub fn save(&self, chain: &Chain) -> Result<(), Error> {
        replace_file(&self.record, &(chain.to_json() + "\n"))
            .map_err(|error| Error::store(&self.record, error))?;
        let discard =
            |which: Sidecar| fs::remove_file(self.record.with_extension(which.extension()));
        if chain.progress.end.is_some() {
            let _ = discard(Sidecar::Environment);
        }
        if chain.progress.end.is_some() || chain.detached && !chain.interrupted {
            let _ = discard(Sidecar::Untracked);
        }
        Ok(())
    }

    /// Writes a file beside the record.
    pub fn keep(&self, which: Sidecar, value: &impl Serialize) -> Result<(), Error> {
        let path = self.record.with_extension(which.extension());
        let text = serde_json::to_string(value).map_err(|error| Error::store(&path, error))?;
        replace_file(&path, &text).map_err(|error| Error::store(&path, error))
    }

    /// Whether `flow cancel` was called for the chain.
    pub fn cancel_requested(&self) -> bool {
        self.record.with_extension("cancel").exists()
    }
}

#[cfg(test)]
mod tests {
    use flow_slurm_client::sacct::Outcome;

    use super::*;

    const V1: &str = include_str!("../../fixtures/chain-v1.json");

    #[test]
    fn version_1_is_read_and_can_be_carried_on() {
        let chain = Chain::from_json(V1).unwrap();
        assert_eq!(
            chain.progress.earlier[0].results[1].outcome,
            Some(Outcome::Oom)
        );
        assert_eq!(chain.watcher.as_ref().unwrap().flow, "/opt/flow");
        assert_eq!(
            chain.sbatch().flags,
            ["--array=1%2", "--mem=4096M", "--partition=main"]
        );
        assert_eq!(Chain::from_json(&chain.to_json()).unwrap(), chain);
        assert!(
            Chain::from_json(&V1.replace("\"chain\": 1", "\"chain\": 2"))
                .unwrap_err()
                .contains("newer flow")
        );
    }

    #[test]
    fn only_a_chain_that_was_cut_off_is_adopted() {
        let state = tempfile::tempdir().unwrap();
        let ledger = Ledger::of(state.path());
        let mut chain = Chain::from_json(V1).unwrap();
        let adopted = |chain: &Chain| ledger.adopt(&chain.job, &chain.policy).unwrap().is_some();
        ledger.claim(&chain.id).unwrap().save(&chain).unwrap();
        assert!(!adopted(&chain), "it was left on purpose");

        chain.detached = false;
        let owner = ledger.claim(&chain.id).unwrap();
        owner.save(&chain).unwrap();
        assert!(!adopted(&chain), "its owner lives");
        drop(owner);
        assert!(adopted(&chain));
        assert_eq!(ledger.find("41").unwrap().unwrap().id, chain.id);
        chain.job.args.clear();
        assert!(!adopted(&chain), "it is another job");
    }
}
