//! Says which cluster a job is on, so that a later process can find the job and cancel it.

use serde::{Deserialize, Serialize};

use crate::Slurm;

/// Where a cluster is. It is part of the records in a run's journal, and so a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The login node, unless it is this machine.
    pub ssh: Option<String>,
    /// Whether the cluster was a rehearsal's, which exists only inside the process that ran it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    simulated: bool,
}

impl Location {
    /// Connects to the cluster. `current` is the one that this process runs on, if any.
    ///
    /// Gives `None` for the rehearsal of an earlier process. Its jobs ended with that process, and
    /// their ids must never be sent to a real cluster, where they name other jobs.
    pub fn connect(&self, current: Option<&Slurm>) -> Option<Slurm> {
        if self.simulated {
            current.filter(|slurm| slurm.is_simulated()).cloned()
        } else {
            Some(Slurm::at(self.ssh.as_deref()))
        }
    }
}

impl Slurm {
    /// Where this cluster is.
    pub fn location(&self) -> Location {
        Location {
            ssh: self.host().map(str::to_owned),
            simulated: self.is_simulated(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rehearsed_job_is_never_looked_for_on_a_real_cluster() {
        let rehearsed = Location {
            ssh: None,
            simulated: true,
        };
        assert!(rehearsed.connect(None).is_none());
        assert!(rehearsed.connect(Some(&Slurm::local())).is_none());
        let real = Slurm::at(Some("login")).location().connect(None).unwrap();
        assert_eq!(real.host(), Some("login"));
    }
}
