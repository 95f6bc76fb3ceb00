//! `flow logs`.

use std::collections::HashMap;
use std::io::Write;

use flow_engine::Exit;
use flow_engine::text::printable;
use flow_sbatch::Log;
use flow_sbatch::submit::{LogSink, find_for_logs, read_logs};
use serde_json::{Value, json};

use super::terminal::context;
use crate::failure::Failure;
use crate::global::{Format, Global, print_json, say};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A chain's id, the Slurm id of any of its jobs or tasks, a script's name, or `last`
    #[arg(default_value = "last", value_name = "CHAIN")]
    name: String,
    /// Go on printing, from hop to hop, until the chain has ended
    #[arg(long, short)]
    follow: bool,
}

/// Prints the logs as they are read.
#[derive(Default)]
struct Printed {
    /// Whether the reader of standard output has gone.
    is_closed: bool,
}

impl LogSink for Printed {
    fn switch_to(&mut self, Log { hop, job, path }: &Log) {
        say(&printable(&format!("==> hop {hop}, job {job}: {path} <==")));
    }

    fn write(&mut self, _: &Log, text: &str) {
        let mut stdout = std::io::stdout();
        let written = stdout
            .write_all(text.as_bytes())
            .and_then(|()| stdout.flush());
        self.is_closed |= written.is_err();
    }

    fn is_closed(&self) -> bool {
        self.is_closed
    }
}

/// Keeps the text of each log by its path, for `-o json`.
#[derive(Default)]
struct Collected(HashMap<String, String>);

impl LogSink for Collected {
    fn switch_to(&mut self, _: &Log) {}

    fn write(&mut self, log: &Log, text: &str) {
        self.0.entry(log.path.clone()).or_default().push_str(text);
    }

    fn is_closed(&self) -> bool {
        false
    }
}

pub(super) async fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let context = context(global)?;
    let (job, task) = (args.name.split_once('_'))
        .filter(|(job, task)| job.parse::<u64>().is_ok() && task.parse::<u32>().is_ok())
        .unzip();
    let chain = find_for_logs(job.unwrap_or(&args.name), &context).await?;
    if global.format == Format::Text {
        read_logs(chain, task, args.follow, &mut Printed::default(), &context).await?;
        return Ok(Exit::Success);
    }
    let (id, mut texts) = (chain.id.clone(), Collected::default());
    let logs = read_logs(chain, task, args.follow, &mut texts, &context).await?;
    let with_text = |Log { hop, job, path }| {
        let text = texts.0.remove(&path).unwrap_or_default();
        json!({ "hop": hop, "job": job, "path": path, "text": text })
    };
    let logs: Vec<Value> = logs.into_iter().map(with_text).collect();
    print_json(&json!({ "chain": id, "logs": logs }))?;
    Ok(Exit::Success)
}
