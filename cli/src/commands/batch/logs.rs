//! `flow logs`.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit, Problem};
use flow_sbatch::{Chain, Error, Ledger, Log, UNREACHABLE_FOR};
use flow_slurm_client::{Backoff, Command, Slurm, Stream};
use serde_json::json;

use super::catch_up::{Seen, catch_up_on};
use super::setup::note;
use crate::failure::Failure;
use crate::global::{Format, Global, print_json, say};

/// How often the files are looked at. Slurm is asked less and less often.
const BETWEEN_READS: Duration = Duration::from_secs(2);

/// Prints the size and the name of each file that standard input names and that exists.
const SIZES: &str = r"xargs -rd '\n' stat -L --printf '%s %n\0' -- 2>/dev/null; true";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A chain's id, the Slurm id of any of its jobs or tasks, a script's name, or `last`
    #[arg(default_value = "last", value_name = "CHAIN")]
    name: String,
    /// Go on printing, from hop to hop, until the chain has ended
    #[arg(long, short)]
    follow: bool,
}

/// Prints each log from where it was left.
struct Printer {
    slurm: Slurm,
    /// Bytes that have been printed, by path.
    printed: HashMap<String, u64>,
    latest: Option<String>,
    /// Under `-o json`, the text by path.
    kept: Option<HashMap<String, String>>,
    /// Whether the reader of standard output has gone.
    is_closed: bool,
}

impl Printer {
    async fn print(&mut self, logs: &[Log]) -> Result<(), Error> {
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
            let printed = *self.printed.entry(log.path.clone()).or_default();
            // A file that has shrunk was begun again.
            let from = if size < printed { 0 } else { printed };
            if size > from && !self.is_closed {
                if logs.len() > 1 && self.kept.is_none() && self.latest.as_ref() != Some(&log.path)
                {
                    say(&printable(&format!(
                        "==> hop {}, job {}: {} <==",
                        log.hop, log.job, log.path
                    )));
                }
                self.latest = Some(log.path.clone());
                self.copy(&log.path, from, size - from).await?;
                self.printed.insert(log.path.clone(), size);
            }
        }
        Ok(())
    }

    async fn copy(&mut self, path: &str, from: u64, bytes: u64) -> Result<(), Error> {
        let part = Command::new("dd")
            .args(["bs=1M", "iflag=skip_bytes,count_bytes", "status=none"])
            .args([
                format!("if={path}"),
                format!("skip={from}"),
                format!("count={bytes}"),
            ])
            .limit(UNREACHABLE_FOR);
        let mut complaint = String::new();
        let mut take = |stream, text: &str| match (stream, &mut self.kept) {
            (Stream::Stderr, _) => complaint.push_str(text),
            (Stream::Stdout, Some(kept)) => kept.entry(path.to_owned()).or_default().push_str(text),
            (Stream::Stdout, None) => {
                let mut stdout = std::io::stdout();
                self.is_closed |= stdout
                    .write_all(text.as_bytes())
                    .and_then(|()| stdout.flush())
                    .is_err();
            }
        };
        match self.slurm.stream(&part, &mut take).await? {
            0 => Ok(()),
            _ => Err(Error::Invalid(complaint.trim().to_owned())),
        }
    }
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let state_dir = global.state_dir()?;
    let task = (args.name.split_once('_'))
        .filter(|(job, task)| job.parse::<u64>().is_ok() && task.parse::<u32>().is_ok());
    let name = task.map_or(args.name.as_str(), |(job, _)| job);
    let of_script = || {
        super::names::of_script(&Ledger::of(&state_dir).all(), name)
            .pop()
            .cloned()
    };
    let mut chain = super::search(name, global)
        .await?
        .or_else(of_script)
        .ok_or_else(|| {
            Diagnostic::new(format!("`{name}` is no job of `flow submit`"))
                .with_hint("`flow runs` lists them")
        })?;
    let mut printer = Printer {
        slurm: Slurm::at(chain.job.host.as_deref()),
        printed: HashMap::new(),
        latest: None,
        kept: (global.format == Format::Json).then(HashMap::new),
        is_closed: false,
    };
    let (mut backoff, mut answered) = (Backoff::default(), Instant::now());
    let mut logs = Vec::new();
    loop {
        let seen = catch_up_on(chain, &state_dir).await;
        let goes_on = args.follow && goes_on(&seen, &state_dir);
        chain = seen.chain;
        let look = async {
            let mut found = chain.logs(&printer.slurm).await?;
            found.retain(|log| task.is_none_or(|(_, task)| log.job.ends_with(&format!("_{task}"))));
            if found != logs {
                backoff.reset();
                logs = found;
            }
            printer.print(&logs).await?;
            let mut until_next_look = std::pin::pin!(backoff.pause());
            while goes_on
                && tokio::time::timeout(BETWEEN_READS, &mut until_next_look)
                    .await
                    .is_err()
            {
                printer.print(&logs).await?;
            }
            Ok(())
        };
        match look.await {
            Ok(()) => answered = Instant::now(),
            Err(Error::Slurm(error))
                if goes_on && error.is_transient() && answered.elapsed() < UNREACHABLE_FOR =>
            {
                backoff.pause().await;
            }
            Err(error) => return Err(error.into()),
        }
        if !goes_on || printer.is_closed {
            return finish(&chain, &logs, printer);
        }
    }
}

/// Whether more may be written.
fn goes_on(seen: &Seen, state_dir: &Path) -> bool {
    let is_stalled = super::listing::is_stalled(seen, &Ledger::of(state_dir));
    if is_stalled {
        note(&format!(
            "nothing carries the chain on; `flow resume {}` does",
            seen.chain.id
        ));
    }
    seen.chain.status().is_none() && !is_stalled
}

fn finish(chain: &Chain, logs: &[Log], printer: Printer) -> Result<Exit, Failure> {
    let missing: Vec<&Log> = logs
        .iter()
        .filter(|log| !printer.printed.contains_key(&log.path))
        .collect();
    match missing.first() {
        Some(Log { path, .. }) if missing.len() == logs.len() && chain.status().is_some() => {
            return Err(Problem::error("no_log", format!("the log {path} does not exist")).into());
        }
        Some(_) => missing
            .iter()
            .for_each(|log| note(&format!("the log {} does not exist", log.path))),
        None if logs.is_empty() => note(&format!(
            "no job of chain {} has started, so there is no log",
            chain.id
        )),
        None => {}
    }
    if let Some(kept) = printer.kept {
        let with_text = |log: &Log| json!({ "hop": log.hop, "job": log.job, "path": log.path, "text": kept.get(&log.path).map_or("", String::as_str) });
        print_json(
            &json!({ "chain": chain.id, "logs": logs.iter().map(with_text).collect::<Vec<_>>() }),
        )?;
    }
    Ok(Exit::Success)
}
