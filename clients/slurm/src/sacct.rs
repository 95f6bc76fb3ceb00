//! `sacct`, which says how a job ended and what it used.
//!
//! Text becomes a table, a table becomes [`Record`]s, and a record gives a [`Verdict`] and a
//! [`Usage`]. Live answers and saved files take the same path.

mod record;
mod table;
mod usage;
mod verdict;

use std::time::Duration;

pub use record::{Record, Report, parse};
pub use table::Malformed;
pub use usage::Usage;
pub use verdict::{Outcome, Verdict};

use crate::{Command, DELIMITER, Error, Slurm};

/// What sacct says on a site without slurmdbd.
pub const DISABLED: &str = "accounting storage is disabled";

/// The columns that a verdict and a peak need.
pub const COLUMNS: &str = "JobID,JobIDRaw,State,ExitCode,DerivedExitCode,ReqMem,MaxRSS,AllocTRES,NNodes,NTasks,\
NodeList,Partition,ElapsedRaw,TimelimitRaw,Submit,Start,End,TRESUsageInTot";

/// sacct has hung on large sites when asked for more ids at once.
const IDS_PER_CALL: usize = 100;

/// Added to every window, since the clocks here and on the cluster may differ.
const CLOCK_SLACK: Duration = Duration::from_mins(10);

/// Whether `text` has the header of sacct's output.
pub fn has_header(text: &str) -> bool {
    table::has_header(text)
}

impl Slurm {
    /// The latest attempt of each job, with its steps. Ids are reused, so only those that were
    /// alive in the last `age` count.
    pub async fn account(&self, jobs: &[u64], age: Duration) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for batch in jobs.chunks(IDS_PER_CALL) {
            let ids: Vec<String> = batch.iter().map(u64::to_string).collect();
            records.extend(
                self.sacct(self.window(age).args(["-j", &ids.join(","), "-o", COLUMNS]))
                    .await?,
            );
        }
        Ok(records)
    }

    /// Like [`Self::account`], in one call however many the jobs are. Many are picked from all the
    /// user's jobs of the last `age`, since it is a long list of ids that makes sacct hang.
    pub async fn account_at_once(&self, jobs: &[u64], age: Duration) -> Result<Vec<Record>, Error> {
        if jobs.len() <= IDS_PER_CALL {
            return self.account(jobs, age).await;
        }
        let wanted: std::collections::HashSet<&u64> = jobs.iter().collect();
        let mut records = self.sacct(self.window(age).args(["-o", COLUMNS])).await?;
        records.retain(|record| wanted.contains(&record.id.job()));
        Ok(records)
    }

    /// The user's jobs of the last `age`, with only their id, state and label.
    pub async fn labels(&self, age: Duration) -> Result<Vec<Record>, Error> {
        self.sacct(
            self.window(age)
                .args(["-X", "-o", "JobID,State,Comment,SubmitLine"]),
        )
        .await
    }

    fn window(&self, age: Duration) -> Command {
        let start = format!("now-{}", (age + CLOCK_SLACK).as_secs());
        self.query("sacct")
            .args(["-P", &format!("--delimiter={DELIMITER}"), "-S", &start])
    }

    async fn sacct(&self, command: Command) -> Result<Vec<Record>, Error> {
        match self.read(&command).await {
            Ok(text) if text.trim().is_empty() => Ok(Vec::new()),
            Ok(text) => parse(&text)
                .map(|report| report.records)
                .map_err(|error| Error::Failed {
                    program: "sacct".into(),
                    message: error.to_string(),
                }),
            Err(Error::Failed { message, .. }) if message.contains(DISABLED) => {
                Err(Error::NoAccounting)
            }
            Err(error) => Err(error),
        }
    }
}
