//! The handle through which every call to Slurm goes.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::queue::Listing;
use crate::{Backoff, Command, Error, Local, Output, Sink, Ssh, Stream, Transport};

/// One cluster. Clones share their latest `squeue`, so that one poll serves all their jobs.
#[derive(Clone)]
pub struct Slurm {
    transport: Arc<dyn Transport>,
    cluster: Option<String>,
    pub(crate) listing: Arc<Mutex<Option<Listing>>>,
    pub(crate) next_pulse: Arc<Mutex<Option<Instant>>>,
}

impl std::fmt::Debug for Slurm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Slurm")
            .field("host", &self.host())
            .finish_non_exhaustive()
    }
}

impl Slurm {
    /// The cluster that this machine belongs to.
    pub fn local() -> Self {
        Self::through(Arc::new(Local))
    }

    /// The cluster behind an ssh host or, with none, this machine's.
    pub fn at(ssh: Option<&str>) -> Self {
        ssh.map_or_else(Self::local, |host| Self::through(Arc::new(Ssh::new(host))))
    }

    /// The cluster behind any transport.
    pub fn through(transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            cluster: None,
            listing: Arc::default(),
            next_pulse: Arc::default(),
        }
    }

    /// Another cluster known to the same login node, as with `sbatch -M`.
    #[must_use]
    pub fn on_cluster(&self, cluster: Option<&str>) -> Self {
        if cluster == self.cluster.as_deref() {
            return self.clone();
        }
        Self {
            cluster: cluster.map(str::to_owned),
            ..Self::through(Arc::clone(&self.transport))
        }
    }

    /// The ssh host, if the login node is not this machine.
    pub fn host(&self) -> Option<&str> {
        self.transport.host()
    }

    /// Whether the cluster is a rehearsal's, which exists only inside this process.
    pub fn is_simulated(&self) -> bool {
        self.transport.is_simulated()
    }

    /// The pauses to make while polling this cluster. A simulated cluster gets no jitter, so that
    /// the same rehearsal always takes the same time.
    pub fn backoff(&self) -> Backoff {
        if self.is_simulated() {
            Backoff::new(0.0)
        } else {
            Backoff::default()
        }
    }

    /// Runs a command within its time limit, and passes each line to `sink` as it is printed.
    pub async fn stream(&self, command: &Command, sink: Sink<'_>) -> Result<i32, Error> {
        tracing::debug!(host = self.host(), program = command.program, "calling");
        let mut running = self.transport.run(command, sink);
        // A timer needs a runtime. A plan has none, and a simulated cluster answers it at once.
        if let Poll::Ready(answer) = futures::poll!(&mut running) {
            return answer;
        }
        let timed_out = |_| {
            Err(Error::TimedOut {
                program: command.program.clone(),
                limit: command.limit,
            })
        };
        (tokio::time::timeout(command.limit, running).await).unwrap_or_else(timed_out)
    }

    /// Runs a command within its time limit. Any exit code is an answer.
    pub async fn run(&self, command: &Command) -> Result<Output, Error> {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        let mut keep = |stream, line: &str| match stream {
            Stream::Stdout => stdout.push_str(line),
            Stream::Stderr => stderr.push_str(line),
        };
        let code = self.stream(command, &mut keep).await?;
        Ok(Output {
            code,
            stdout,
            stderr,
        })
    }

    /// Runs a command that must exit 0, and gives its standard output.
    pub async fn read(&self, command: &Command) -> Result<String, Error> {
        let output = self.run(command).await?;
        if output.code == 0 {
            Ok(output.stdout)
        } else {
            Err(Error::Failed {
                program: command.program.clone(),
                message: output.complaint(),
            })
        }
    }

    /// One of Slurm's commands, without the environment variables that would filter or reformat its
    /// output.
    pub fn query(&self, program: &str) -> Command {
        Command::new(program)
            .args(
                self.cluster
                    .iter()
                    .map(|cluster| format!("--clusters={cluster}")),
            )
            .without("SQUEUE_")
            .without("SACCT_")
            .without("SINFO_")
            .without("SCANCEL_")
            .env("SLURM_TIME_FORMAT", "%s")
            .env("SLURM_BITSTR_LEN", "0")
    }

    /// Tries a call again while it fails with a temporary error, for up to `patience`. The call
    /// must be safe to repeat.
    pub async fn retry<T, F>(patience: Duration, mut call: impl FnMut() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            match call().await {
                Err(error) if error.is_transient() && started.elapsed() < patience => {
                    tracing::debug!(%error, "asking again");
                    backoff.pause().await;
                }
                answer => return answer,
            }
        }
    }
}
