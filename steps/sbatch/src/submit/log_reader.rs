//! Reads a chain's logs from the cluster, hop after hop, and perhaps as they grow.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use flow_slurm_client::{Command, Slurm, Stream};

use super::catch_up::{Checked, catch_up_on};
use super::context::Context;
use super::phase::is_stalled;
use crate::{Chain, Error, Log, UNREACHABLE_FOR};

/// How often the files are read. Slurm itself is asked less and less often.
const BETWEEN_READS: Duration = Duration::from_secs(2);

/// Prints the size and the name of each file that standard input names and that exists.
const SIZES: &str = r"xargs -rd '\n' stat -L --printf '%s %n\0' -- 2>/dev/null; true";

/// Takes the text of logs as it is read.
pub trait LogSink: Send {
    /// Says that the text which follows is from `log`. It is called only if there are several logs.
    fn switch_to(&mut self, log: &Log);
    /// Takes more text of `log`.
    fn write(&mut self, log: &Log, text: &str);
    /// Whether nobody reads the text any more.
    fn is_closed(&self) -> bool;
}

/// Reads each log from where it was left.
struct Reader<'a> {
    slurm: Slurm,
    sink: &'a mut dyn LogSink,
    /// How many bytes have been read of each log that exists, by path.
    read: HashMap<String, u64>,
    /// The path of the log that was read last.
    latest: Option<String>,
}

impl Reader<'_> {
    async fn read_new_text(&mut self, logs: &[Log]) -> Result<(), Error> {
        if logs.is_empty() {
            return Ok(());
        }
        let paths: String = logs.iter().map(|log| log.path.clone() + "\n").collect();
        let sizes = Command::new("sh").args(["-c", SIZES]).stdin(paths);
        let sizes = self.slurm.read(&sizes).await?;
        let sizes: HashMap<&str, u64> = (sizes.split('\0'))
            .filter_map(|row| row.split_once(' '))
            .filter_map(|(size, path)| Some((path, size.parse().ok()?)))
            .collect();
        for log in logs {
            let Some(&size) = sizes.get(log.path.as_str()) else {
                continue;
            };
            let read = *self.read.entry(log.path.clone()).or_default();
            // A file that has shrunk was begun again.
            let from = if size < read { 0 } else { read };
            if size > from && !self.sink.is_closed() {
                if logs.len() > 1 && self.latest.as_ref() != Some(&log.path) {
                    self.sink.switch_to(log);
                }
                self.latest = Some(log.path.clone());
                self.copy(log, from, size - from).await?;
                self.read.insert(log.path.clone(), size);
            }
        }
        Ok(())
    }

    async fn copy(&mut self, log: &Log, from: u64, bytes: u64) -> Result<(), Error> {
        let part = Command::new("dd")
            .args(["bs=1M", "iflag=skip_bytes,count_bytes", "status=none"])
            .args([
                format!("if={}", log.path),
                format!("skip={from}"),
                format!("count={bytes}"),
            ])
            .limit(UNREACHABLE_FOR);
        let mut complaint = String::new();
        let mut take = |stream, text: &str| match stream {
            Stream::Stderr => complaint.push_str(text),
            Stream::Stdout => self.sink.write(log, text),
        };
        match self.slurm.stream(&part, &mut take).await? {
            0 => Ok(()),
            _ => Err(Error::Invalid(complaint.trim().to_owned())),
        }
    }
}

/// Copies the chain's logs to `sink`, and gives their names. `task` picks one task of an array. With
/// `follow` it goes on until the chain has ended or stalled.
pub async fn read_logs(
    mut chain: Chain,
    task: Option<&str>,
    follow: bool,
    sink: &mut dyn LogSink,
    context: &Context<'_>,
) -> Result<Vec<Log>, Error> {
    let mut reader = Reader {
        slurm: Slurm::at(chain.job.host.as_deref()),
        sink,
        read: HashMap::new(),
        latest: None,
    };
    let (mut backoff, mut answered) = (reader.slurm.backoff(), Instant::now());
    let mut logs = Vec::new();
    loop {
        let checked = catch_up_on(chain, context).await;
        let goes_on = follow && may_write_more(&checked, context);
        chain = checked.chain;
        let read = async {
            let mut found = chain.logs(&reader.slurm).await?;
            found.retain(|log| task.is_none_or(|task| log.job.ends_with(&format!("_{task}"))));
            if found != logs {
                backoff.reset();
                logs = found;
            }
            reader.read_new_text(&logs).await?;
            let mut until_next_check = std::pin::pin!(backoff.pause());
            while goes_on
                && (tokio::time::timeout(BETWEEN_READS, &mut until_next_check).await).is_err()
            {
                reader.read_new_text(&logs).await?;
            }
            Ok(())
        };
        match read.await {
            Ok(()) => answered = Instant::now(),
            Err(Error::Slurm(error))
                if goes_on && error.is_transient() && answered.elapsed() < UNREACHABLE_FOR =>
            {
                backoff.pause().await;
            }
            Err(error) => return Err(error),
        }
        if !goes_on || reader.sink.is_closed() {
            report_missing(&chain, &logs, &reader, context)?;
            return Ok(logs);
        }
    }
}

fn may_write_more(checked: &Checked, context: &Context<'_>) -> bool {
    let is_stalled = is_stalled(checked, &context.ledger());
    if is_stalled {
        let id = &checked.chain.id;
        context.note(format!(
            "the chain has stalled; `flow resume {id}` goes on with it"
        ));
    }
    checked.chain.status().is_none() && !is_stalled
}

/// Names the logs that do not exist. It is an error if a chain that has ended has none at all.
fn report_missing(
    chain: &Chain,
    logs: &[Log],
    reader: &Reader<'_>,
    context: &Context<'_>,
) -> Result<(), Error> {
    let paths = logs.iter().map(|log| &log.path);
    let missing: Vec<&String> = paths
        .filter(|path| !reader.read.contains_key(*path))
        .collect();
    let errors = missing.iter().map(|path| Error::NoLog((*path).clone()));
    if logs.is_empty() {
        let id = &chain.id;
        context.note(format!(
            "no job of chain {id} has started, so there is no log"
        ));
    } else if missing.len() == logs.len() && chain.status().is_some() {
        return Err(Error::NoLog(logs[0].path.clone()));
    }
    context.notes(errors.map(|error| error.to_string()));
    Ok(())
}
