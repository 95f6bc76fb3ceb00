//! `flow inspect`: recognises a tool's saved output by its content, and judges it.

mod node;
mod sacct;

use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit, Finding, Source, Status};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) use self::sacct::malformed;
use crate::failure::Failure;
use crate::global::Global;
use crate::render::{indent, paint, style_of};

/// The scheduler's tools. Every file is offered to those of `node` too.
const TOOLS: [Tool; 1] = [sacct::TOOL];

struct Tool {
    name: &'static str,
    recognises: fn(&str) -> bool,
    judge: fn(&str) -> Judgement,
}

#[derive(Serialize)]
struct Judgement {
    status: Status,
    /// One line on the whole file.
    summary: String,
    facts: Value,
    findings: Vec<Finding>,
    /// The facts, for a person.
    #[serde(skip)]
    text: String,
}

impl Judgement {
    /// A file that shows nothing to judge.
    fn nothing(status: Status, summary: impl Into<String>, facts: Value) -> Self {
        Self {
            status,
            summary: summary.into(),
            facts,
            findings: Vec::new(),
            text: String::new(),
        }
    }
}

#[derive(Serialize)]
struct Inspected {
    file: String,
    tool: Option<&'static str>,
    #[serde(flatten)]
    judgement: Judgement,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Saved output of nvidia-smi, dcgmi, amd-smi, dmesg, ibstat, perftest, iperf3, sacct or
    /// another tool, with its header; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How many RDMA ports should be up at the full rate [default: told from the ports]
    #[arg(long, value_name = "N")]
    rails: Option<NonZeroUsize>,
}

/// Reads a tool's output. Unlike a file of settings it may be large, and a job's name may be in
/// any encoding.
pub(super) fn read(path: &Path) -> Result<Arc<Source>, Diagnostic> {
    let path = if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    };
    if path.exists() && !path.is_file() && path != "/dev/stdin" && !path.starts_with("/dev/fd") {
        return Source::read(path);
    }
    let bytes = std::fs::read(path)
        .map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", path.display())))?;
    Ok(Source::new(
        path.display().to_string(),
        &flow_checks::text::decode(&bytes),
    ))
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let (mut files, mut rails_unused) = (Vec::new(), args.rails.is_some());
    for path in &args.files {
        let source = read(path)?;
        rails_unused = rails_unused && !node::lists_rails(source.text());
        files.push(inspect(path, source.text(), args));
    }
    if rails_unused {
        let mistake = Diagnostic::new("no file lists RDMA ports, so `--rails` cannot be checked");
        return Err(mistake
            .with_hint("save `ibstat` or `ibv_devinfo -v`")
            .into());
    }
    let status = files
        .iter()
        .map(|file| file.judgement.status)
        .max()
        .unwrap_or(Status::Unsupported);
    global.emit(&json!({ "status": status, "files": files }), || {
        files.iter().map(text).collect()
    })?;
    Ok(status.into())
}

fn inspect(path: &Path, text: &str, args: &Args) -> Inspected {
    let tool = TOOLS.iter().find(|tool| (tool.recognises)(text));
    let judged = tool.map(|tool| (tool.name, (tool.judge)(text)));
    let fails = |(_, judgement): &(&str, Judgement)| judgement.status == Status::Fail;
    let (tool, judgement) = match (judged, node::judge(text, args.rails)) {
        (Some(of_jobs), Some(of_node)) if fails(&of_node) && !fails(&of_jobs) => Some(of_node),
        (of_jobs, of_node) => of_jobs.or(of_node),
    }
    .unzip();
    let why = if text.trim().is_empty() {
        "the file is empty"
    } else if text.contains("busbw") || text.contains(" NCCL INFO ") {
        "this is a log of NCCL; judge it with `flow nccl`"
    } else {
        "not recognised as the output of a GPU, RDMA or network tool, the kernel or sacct; a table needs its header"
    };
    Inspected {
        file: path.display().to_string(),
        tool,
        judgement: judgement
            .unwrap_or_else(|| Judgement::nothing(Status::Unsupported, why, json!({}))),
    }
}

fn text(
    Inspected {
        file,
        tool,
        judgement,
    }: &Inspected,
) -> String {
    let status = paint(style_of(judgement.status), judgement.status.name());
    let tool = tool.map(|tool| format!(" ({tool})")).unwrap_or_default();
    let mut text = format!(
        "{status}  {}\n",
        printable(&format!("{file}{tool}: {}", judgement.summary))
    );
    text += &indent(&judgement.text, "  ");
    let mut fixes: Vec<&String> = judgement
        .findings
        .iter()
        .filter_map(|finding| finding.fix.as_ref())
        .collect();
    fixes.sort();
    fixes.dedup();
    for fix in fixes {
        let _ = writeln!(text, "  fix: {}", printable(fix));
    }
    text
}
