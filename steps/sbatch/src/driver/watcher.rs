//! Keeps a chain going after the user's `flow` has exited.
//!
//! A small job waits behind each hop with `--dependency=afterany`. It runs `flow` on a compute
//! node, which judges the hop, submits the next one and queues its own successor. Between those
//! few seconds of work nothing runs at all.

use std::path::Path;
use std::time::Duration;

use flow_slurm_client::{Minutes, Sbatch, Script, Tried, quote};
use tokio::time::Instant;

use super::Driver;
use super::job_poller::{JobPoller, Polled};
use crate::chain::{Chain, Ledger, Watcher};
use crate::{Error, age};
use flow_slurm_client::Options;

/// The longest that one watcher waits for accounting. After that it queues another watcher, and
/// exits.
const SHIFT: Duration = Duration::from_mins(5);

const DEFAULTS: [(&str, &str); 5] = [
    ("job-name", "flow-watch"),
    ("nodes", "1"),
    ("ntasks", "1"),
    ("time", "10"),
    ("mem", "256M"),
];

/// Options without which a site may refuse any job. The watcher takes them from its job.
const INHERITED: [&str; 5] = ["clusters", "partition", "account", "qos", "wckey"];

impl Chain {
    /// The watcher job, before it is told what to wait for. `state_dir` is the cluster's.
    pub fn watcher_job(&self, state_dir: &Path) -> Result<Sbatch, Error> {
        let watcher = self
            .watcher
            .as_ref()
            .ok_or_else(|| Error::Invalid(format!("chain {} has no watcher", self.id)))?;
        let mut options = Options::default();
        let inherited = INHERITED
            .iter()
            .filter_map(|name| Some((*name, self.job.option(name)?)));
        for (name, value) in DEFAULTS.into_iter().chain(inherited) {
            options.add(name, Some(value.to_owned()));
        }
        let log = Ledger::of(state_dir).watcher_log(&self.id)?;
        options.add("output", Some(log.to_string_lossy().replace('%', "%%")));
        options.add("open-mode", Some("append".into()));
        options.add("export", Some("ALL".into()));
        options.add("requeue", None);
        let command = [
            &watcher.flow,
            "submit",
            "--state-dir",
            &state_dir.to_string_lossy(),
            "--carry",
            &self.id,
        ]
        .map(quote);
        Ok(Sbatch {
            flags: options.under(&watcher.options).flags(),
            script: Script::Text(format!("#!/bin/sh\nexec {}\n", command.join(" "))),
            dir: Some(self.job.dir.clone()),
            token: self.watcher_tag(),
            ..Sbatch::default()
        })
    }

    /// How long one watcher may wait for accounting. It must be well inside the watcher's own time
    /// limit.
    fn shift(&self) -> Duration {
        let limit = |watcher: &Watcher| watcher.options.get("time")?.parse::<Minutes>().ok();
        self.watcher
            .as_ref()
            .and_then(limit)
            .map_or(SHIFT, |limit| {
                SHIFT.min(Duration::from_secs(limit.0.saturating_mul(30)))
            })
    }
}

impl Driver<'_> {
    /// Does what is due, and returns once the chain has ended or a watcher is queued behind its
    /// job. `own_job` is the watcher job that this process runs in, if any.
    pub async fn carry(&mut self, state_dir: &Path, own_job: Option<u64>) -> Result<(), Error> {
        loop {
            self.submit().await?;
            if self.chain.progress.end.is_some() {
                return Ok(());
            }
            if !self.hop().released {
                // Queued while the job is still held, so that the job cannot end unwatched. If the
                // site refuses a watcher, the job itself must still run.
                let queued = self.queue_watcher(state_dir, own_job).await;
                self.release().await?;
                return queued;
            }
            let mut poller = JobPoller::new(true);
            let earlier_shifts = self.hop().watchers.len().saturating_sub(1);
            let shift = self.chain.shift();
            poller.waited = shift * u32::try_from(earlier_shifts).unwrap_or(0);
            let (started, mut backoff) = (Instant::now(), self.slurm.backoff());
            let finished = loop {
                match poller.poll(&self.slurm, self.chain).await {
                    Ok(Polled::Finished(finished)) => break finished,
                    // A job that is only clearing up would start the next watcher at once.
                    Ok(Polled::Alive(rows))
                        if rows.iter().any(|row| {
                            !row.state.has_ended() && row.state.word() != "COMPLETING"
                        }) =>
                    {
                        return self.queue_watcher(state_dir, own_job).await;
                    }
                    _ if own_job.is_none() || started.elapsed() > shift => {
                        return self.queue_watcher(state_dir, own_job).await;
                    }
                    _ => backoff.pause().await,
                }
            };
            self.conclude(finished).await?;
        }
    }

    /// Makes sure that exactly one watcher, other than this one, is queued behind the current hop.
    async fn queue_watcher(&mut self, state_dir: &Path, own_job: Option<u64>) -> Result<(), Error> {
        let tried = match self.hop().watchers.last().copied() {
            Some(None) => Tried::Perhaps(age(self.hop().created)),
            Some(Some(last)) if Some(last) != own_job && self.is_queued(last).await? => {
                return Ok(self.slurm.release(last).await?);
            }
            _ => {
                self.hop().watchers.push(None);
                self.host.save(self.chain)?;
                Tried::Never
            }
        };
        let mut watcher = self.chain.watcher_job(state_dir)?;
        let hop = &self.chain.progress.current;
        watcher.token = format!("{}.h{}.w{}", watcher.token, hop.number, hop.watchers.len());
        watcher
            .flags
            .extend(hop.job.map(|job| format!("--dependency=afterany:{job}")));
        let job = self.slurm.submit_held(&watcher, tried).await?;
        self.hop().watchers.pop();
        self.hop().watchers.push(Some(job));
        self.host.save(self.chain)?;
        if let Ok(queue) = self.slurm.queue().await {
            let _ = self.slurm.cancel_twins(&queue, &watcher.token, job).await;
        }
        Ok(self.slurm.release(job).await?)
    }

    async fn is_queued(&self, job: u64) -> Result<bool, Error> {
        let queue = flow_slurm_client::Slurm::retry(SHIFT / 5, || self.slurm.queue()).await?;
        Ok(queue
            .iter()
            .any(|row| row.id.job() == job && !row.state.has_ended()))
    }
}
