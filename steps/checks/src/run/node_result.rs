//! Judges what the command of a `cluster.run` step did on one node.

use flow_cluster::{CommandOutput, Node, TaskOutput};
use flow_engine::text::shorten;
use flow_engine::{Component, Finding, Problem, Status};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{COMMAND, Run, STDERR_HEADING};

/// The exit code of a command that was ended by SIGPIPE.
const BROKEN_PIPE: i32 = 141;

/// The longest standard output that goes into the report, in bytes.
const LONGEST_STDOUT: usize = 16 << 10;

/// One node's answer.
#[derive(Serialize, JsonSchema)]
pub(super) struct NodeResult {
    /// The node's name.
    pub(super) node: String,
    /// Its verdict.
    status: Status,
    /// The exit code; null if the command did not end.
    code: Option<i32>,
    /// Standard output; null if there is none, or more than 16 KiB. All of it is in the evidence.
    stdout: Option<String>,
    /// With `parse: json`, standard output as a value.
    json: Value,
    #[serde(skip)]
    pub(super) problem: Option<Problem>,
    #[serde(skip)]
    evidence: Option<String>,
    /// The value that each `expect` read.
    #[serde(skip)]
    pub(super) values: Vec<Value>,
}

impl NodeResult {
    fn empty(node: &Node) -> Self {
        Self {
            node: node.name.clone(),
            status: Status::Pass,
            code: None,
            stdout: None,
            json: Value::Null,
            problem: None,
            evidence: None,
            values: Vec::new(),
        }
    }

    /// What a plan assumes: the command passed.
    pub(super) fn placeholder(node: &Node) -> Self {
        Self {
            code: Some(0),
            stdout: Some("<stdout>".to_owned()),
            ..Self::empty(node)
        }
    }

    pub(super) fn new(step: &Run, node: &Node, answer: Result<TaskOutput, Problem>) -> Self {
        let mut result = Self::empty(node);
        let verdict = answer.and_then(|output| {
            result.evidence = Some(output.evidence.clone());
            let missing = || Problem::error("incomplete_log", "the command left no output");
            result.judge(step, output.of(COMMAND).ok_or_else(missing)?)
        });
        if let Err(problem) = verdict {
            (result.status, result.problem) = (problem.status, Some(problem));
        }
        result
    }

    /// A problem that is `unsupported` lies in the cluster or the rehearsal, so it blames no node.
    pub(super) fn finding(&self) -> Option<Finding> {
        let problem = self.problem.as_ref()?;
        (problem.status != Status::Unsupported).then(|| Finding {
            node: Some(self.node.clone()),
            evidence: self.evidence.iter().cloned().collect(),
            reason: Some(problem.reason.clone()),
            ..Finding::of(problem, Component::Node)
        })
    }

    /// Fills in the fields from what the command printed, and judges it.
    fn judge(&mut self, step: &Run, output: &CommandOutput) -> Result<(), Problem> {
        if output.timed_out() {
            let message = format!("the command did not end within {}", step.limit());
            return Err(Problem::error("timeout", message)
                .with_fix("raise `limit`, or look for what hangs on this node"));
        }
        let (stdout, stderr) = output
            .text
            .rsplit_once(&format!("\n{STDERR_HEADING}\n"))
            .unwrap_or((&output.text, ""));
        self.code = Some(output.code);
        self.stdout = (stdout.len() <= LONGEST_STDOUT).then(|| stdout.to_owned());
        judge_exit_code(output.code, stdout, stderr)?;
        let text = Value::from(stdout.trim());
        let output = if step.parse.is_some() {
            self.json = stdout.parse().map_err(|error| {
                Problem::error("not_json", format!("the output is not JSON: {error}"))
            })?;
            &self.json
        } else {
            &text
        };
        let expectations = step.expect.iter();
        self.values = expectations.clone().map(|one| one.read(output)).collect();
        expectations
            .zip(&self.values)
            .filter_map(|(expectation, value)| expectation.judge(value).err())
            .max_by_key(|problem| problem.status)
            .map_or(Ok(()), Err)
    }
}

fn judge_exit_code(code: i32, stdout: &str, stderr: &str) -> Result<(), Problem> {
    let last_line = [stderr, stdout]
        .iter()
        .find_map(|text| text.trim().lines().last())
        .map(|line| format!(": {}", shorten(line, 200)))
        .unwrap_or_default();
    match code {
        0 => Ok(()),
        126 | 127 => Err(Problem::error(
            "cannot_start",
            format!("the command cannot start{last_line}"),
        )),
        // The script itself causes this, so it says nothing about the node.
        BROKEN_PIPE => {
            let message = "a command of a pipeline was cut off, because the next one stopped reading (exit code 141)";
            Err(Problem::error("broken_pipe", message).with_fix(
                "read all of the input: write `sed -n 1p` for `head -n 1`, and `grep TEXT >/dev/null` for `grep -q TEXT`",
            ))
        }
        code => Err(Problem::fail(
            "exit_code",
            format!("the command exited with code {code}{last_line}"),
        )),
    }
}
