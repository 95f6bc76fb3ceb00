//! `cluster.run`: a user's own check, on every node.

mod expect;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use flow_cluster::{
    Command, CommandOutput, ImageChoice, Node, Requirement, Site, Task, TaskOutput, Volume, Work,
    is_variable_name,
};
use flow_engine::text::{count, shorten, some_of};
use flow_engine::{
    Component, Duration, Files, Finding, Invalid, Outcome, Plan, PlanContext, PlannedOutputs,
    Problem, Requirements, Status, StepContext, StepType,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::expect::Expectation;

const COMMAND: &str = "check";

/// Keeps errors out of the output that is parsed, and prints them after a line of their own.
const SPLIT_STDERR: &str = r#"exec 3>&1; said=$("$0" "$@" 2>&1 >&3); code=$?; printf '\n--- standard error\n%s' "$said"; exit $code"#;
const ERRORS: &str = "--- standard error";

/// Runs a script in a shell that fails a failed pipeline.
const STRICT_SHELL: &str = include_str!("strict.sh");

/// The code of a command that was ended by SIGPIPE.
const BROKEN_PIPE: i32 = 141;

/// How much of each node's output goes into the report.
const KEPT: usize = 16 << 10;

pub(crate) struct Run(pub(crate) Rc<Site>);

/// Runs a command on every node at once, from an image or on the host, and judges each node apart.
///
/// A node fails if the command exits with a code other than 0, or misses an `expect`. A node on
/// which it cannot start, or does not end in time, is an `error`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the step")]
pub(crate) struct Params {
    /// The nodes: `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// The program and its arguments. No shell reads them.
    argv: Option<Vec<Word>>,
    /// In place of `argv`: a script for `sh -e -o pipefail`. Where `sh` lacks `pipefail`, bash or
    /// busybox runs it. Pass values to it through `env`.
    script: Option<String>,
    /// Environment variables to add. On Kubernetes, whoever may read pods can read them.
    #[serde(default)]
    env: IndexMap<String, Word>,
    /// The image to run in; on Slurm it needs pyxis. It must hold `sh` and coreutils or busybox.
    /// Without one, Kubernetes uses busybox, and Slurm the host.
    image: Option<String>,
    /// Runs the node's own programs, in the node's root. On Kubernetes this takes a privileged pod.
    #[serde(default)]
    host: bool,
    /// Asks for all of the node's GPUs.
    #[serde(default)]
    gpus: bool,
    /// Asks for the node's RDMA devices.
    #[serde(default)]
    rdma: bool,
    /// Makes the pod privileged.
    #[serde(default)]
    privileged: bool,
    /// A folder that the command may write to, such as `{ host: /scratch }` or `{ claim: data }`.
    volume: Option<Volume>,
    /// How long the command may take on a node. Default: 5m.
    limit: Option<Duration>,
    /// Reads standard output as this format, into each result's `json`.
    parse: Option<Format>,
    /// What must hold on each node.
    #[serde(default)]
    expect: Vec<Expectation>,
    /// What the command prints in a rehearsal, which knows only the tools that `flow` itself runs.
    rehearsal: Option<String>,
}

/// Text, or a number or a boolean as it prints.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Word {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
}

/// What each node answered.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// One result for each node, in their order.
    results: Vec<NodeResult>,
    /// The names of the nodes that passed.
    good: Vec<String>,
    /// The names of those that failed or were lost. One that could not be measured is in neither list.
    bad: Vec<String>,
    /// The nodes that passed, for the `nodes` of later steps.
    good_nodes: Vec<Node>,
}

/// One node's answer.
#[derive(Serialize, JsonSchema)]
struct NodeResult {
    /// The node's name.
    node: String,
    /// Its verdict.
    status: Status,
    /// The exit code; null if the command did not end.
    code: Option<i32>,
    /// Standard output; null if there is none, or more than 16 KiB. All of it is in the evidence.
    stdout: Option<String>,
    /// With `parse: json`, standard output as a value.
    json: Value,
    #[serde(skip)]
    problem: Option<Problem>,
    #[serde(skip)]
    evidence: Vec<String>,
    /// The value that each `expect` read.
    #[serde(skip)]
    values: Vec<Value>,
}

impl Word {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

impl Params {
    fn limit(&self) -> Duration {
        self.limit.unwrap_or(Duration::from_secs(300))
    }

    fn task(&self) -> Task {
        let image = self.image.clone().filter(|image| !image.is_empty());
        Task {
            container: image.is_some() && !self.host,
            image,
            gpus: self.gpus,
            rdma: self.rdma,
            privileged: self.privileged,
            volume: self.volume.clone(),
            env: self
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.text()))
                .collect(),
            ..Task::new("run")
        }
    }

    fn work(&self) -> Vec<Work<'_>> {
        let own = match &self.script {
            // A script that went on after a failed command could pass without having measured.
            Some(script) => ["sh", "-c", STRICT_SHELL, "flow", script]
                .map(str::to_owned)
                .into(),
            None => self
                .argv
                .iter()
                .flatten()
                .map(Word::text)
                .collect::<Vec<_>>(),
        };
        let argv = ["sh", "-c", SPLIT_STDERR]
            .map(str::to_owned)
            .into_iter()
            .chain(own);
        let command = Command::new(COMMAND, argv)
            .within(self.limit().0)
            .rehearsed_as(self.rehearsal.clone());
        Work::everywhere(
            &self.nodes,
            &[if self.host {
                command.on_host()
            } else {
                command
            }],
        )
    }

    /// Fills in `result` from what the command printed, and judges it.
    fn judge(&self, output: &CommandOutput, result: &mut NodeResult) -> Result<(), Problem> {
        if output.timed_out() {
            return Err(Problem::error(
                "timeout",
                format!("the command did not end within {}", self.limit()),
            )
            .with_fix("raise `limit`, or look for what hangs on this node"));
        }
        let (stdout, stderr) = output
            .text
            .rsplit_once(&format!("\n{ERRORS}\n"))
            .unwrap_or((&output.text, ""));
        result.code = Some(output.code);
        result.stdout = (stdout.len() <= KEPT).then(|| stdout.to_owned());
        let last_words = [stderr, stdout]
            .iter()
            .find_map(|text| text.trim().lines().last())
            .map(|line| format!(": {}", shorten(line, 200)))
            .unwrap_or_default();
        match output.code {
            0 => {}
            126 | 127 => {
                return Err(Problem::error(
                    "cannot_start",
                    format!("the command cannot start{last_words}"),
                ));
            }
            // The script's own doing, which says nothing about the node.
            BROKEN_PIPE => {
                let message = "a command of a pipeline was cut off, because the next one stopped reading (exit code 141)";
                return Err(Problem::error("broken_pipe", message).with_fix(
                    "read all of the input: write `sed -n 1p` for `head -n 1`, and `grep TEXT >/dev/null` for `grep -q TEXT`",
                ));
            }
            code => {
                return Err(Problem::fail(
                    "exit_code",
                    format!("the command exited with code {code}{last_words}"),
                ));
            }
        }
        if self.parse.is_some() {
            result.json = stdout.parse().map_err(|error| {
                Problem::error("not_json", format!("the output is not JSON: {error}"))
            })?;
        }
        let whole = if self.parse.is_some() {
            result.json.clone()
        } else {
            stdout.trim().into()
        };
        result.values = self
            .expect
            .iter()
            .map(|expectation| expectation.read(&whole))
            .collect();
        let misses = self
            .expect
            .iter()
            .zip(&result.values)
            .filter_map(|(expectation, value)| expectation.judge(value).err());
        misses
            .max_by_key(|problem| problem.status)
            .map_or(Ok(()), Err)
    }
}

impl StepType for Run {
    const NAME: &'static str = "cluster.run";
    const VALIDATES_EARLY: bool = true;
    const LITERAL: &'static [(&'static str, &'static str)] = &[(
        "script",
        "the value would be run as code: put it in `env`, and write \"$NAME\" here",
    )];
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        match (&params.argv, &params.script) {
            (None, None) => return Err(Invalid::new("", "`cluster.run` needs `argv` or `script`")),
            (Some(_), Some(_)) => {
                return Err(Invalid::new(
                    "script",
                    "`cluster.run` takes `argv` or `script`, not both",
                ));
            }
            (_, Some(script)) if script.trim().is_empty() => {
                return Err(Invalid::new(
                    "script",
                    "the script is empty, so it could not fail",
                ));
            }
            (Some(argv), _)
                if argv
                    .first()
                    .map(Word::text)
                    .is_none_or(|program| program.is_empty()) =>
            {
                return Err(Invalid::new("argv", "`argv` names no program"));
            }
            _ => {}
        }
        params
            .volume
            .iter()
            .try_for_each(|volume| volume.source().map(drop))?;
        if let Some(name) = params.env.keys().find(|name| !is_variable_name(name)) {
            return Err(Invalid::new(
                "env",
                format!("`{name}` cannot name an environment variable"),
            ));
        }
        params
            .expect
            .iter()
            .try_for_each(|expectation| expectation.validate(params.parse.is_some()))
            .map_err(|why| Invalid::new("expect", why))
    }

    fn requirements(&self, with: &Value, _: &Files) -> Requirements {
        Requirement::tasks([ImageChoice::new("probe").unless_given(&with["image"])])
    }

    async fn prepare(&self) -> Result<(), Problem> {
        self.0.require_cluster()
    }

    fn plan(&self, params: Params, context: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let Plan {
            actions, manifests, ..
        } = self.0.plan_task(&params.task(), &params.work(), context)?;
        Ok(Plan {
            actions,
            manifests,
            outputs: PlannedOutputs::Unknown,
        })
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let answers = self
            .0
            .run_task(&params.task(), &params.work(), context)
            .await?;
        let results: Vec<NodeResult> = params
            .nodes
            .iter()
            .zip(answers)
            .map(|(node, answer)| Self::result(&params, node, answer))
            .collect();
        for result in &results {
            match &result.problem {
                Some(problem) if problem.status != Status::Fail => {
                    context.untested_node(&result.node, &problem.reason);
                }
                _ => context.tested_nodes([&result.node]),
            }
        }
        Ok(conclude(params, results))
    }
}

impl Run {
    fn result(params: &Params, node: &Node, answer: Result<TaskOutput, Problem>) -> NodeResult {
        let mut result = NodeResult {
            node: node.name.clone(),
            status: Status::Pass,
            code: None,
            stdout: None,
            json: Value::Null,
            problem: None,
            evidence: answer
                .iter()
                .map(|output| output.evidence.clone())
                .collect(),
            values: Vec::new(),
        };
        let verdict = answer.and_then(|output| {
            let missing = || Problem::error("incomplete_log", "the command left no output");
            params.judge(output.of(COMMAND).ok_or_else(missing)?, &mut result)
        });
        result.problem = verdict.err();
        result.status = result
            .problem
            .as_ref()
            .map_or(Status::Pass, |problem| problem.status);
        result
    }
}

fn conclude(params: Params, results: Vec<NodeResult>) -> Outcome<Outputs> {
    let problems = || {
        results
            .iter()
            .filter_map(|result| Some((result, result.problem.as_ref()?)))
    };
    let verdict = match problems()
        .map(|(_, problem)| problem)
        .max_by_key(|problem| problem.status)
    {
        None if results.is_empty() => {
            Err(Problem::unsupported("too_few_nodes", "`nodes` is empty"))
        }
        None => Ok(format!("passed on {}", count(results.len(), "node"))),
        Some(worst) => {
            let each = problems().map(|(result, problem)| format!("on {}, {problem}", result.node));
            Err(Problem {
                message: some_of(each, 3),
                ..worst.clone()
            })
        }
    };
    let values = |index| {
        results
            .iter()
            .filter_map(move |result| result.values.get(index))
    };
    let checks: Vec<_> = params
        .expect
        .iter()
        .enumerate()
        .filter_map(|(index, expectation)| expectation.worst_row(values(index)))
        .collect();
    let finding = |(result, problem): (&NodeResult, &Problem)| Finding {
        node: Some(result.node.clone()),
        evidence: result.evidence.clone(),
        ..Finding::of(problem, Component::Node)
    };
    let findings: Vec<Finding> = problems()
        .filter(|(_, problem)| problem.status != Status::Unsupported)
        .map(finding)
        .collect();
    let is_bad =
        |problem: &Problem| problem.status == Status::Fail || problem.reason == "node_lost";
    let bad = problems()
        .filter(|(_, problem)| is_bad(problem))
        .map(|(result, _)| result.node.clone())
        .collect();
    let good_nodes: Vec<Node> = params
        .nodes
        .into_iter()
        .zip(&results)
        .filter(|(_, result)| result.problem.is_none())
        .map(|(node, _)| node)
        .collect();
    let good = good_nodes.iter().map(|node| node.name.clone()).collect();
    Outcome::new(
        Outputs {
            results,
            good,
            bad,
            good_nodes,
        },
        verdict,
    )
    .with_checks(checks)
    .with_findings(findings)
}
