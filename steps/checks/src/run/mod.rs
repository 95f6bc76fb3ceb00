//! `cluster.run`: a user's own check, on every node.

mod expect;
mod node_result;
#[cfg(test)]
mod tests;

use flow_cluster::{Command, ImageChoice, Node, Site, Task, Volume, Work, is_variable_name};
use flow_engine::text::{count, some_of};
use flow_engine::{
    Duration, Files, Finding, Invalid, Load, NodeVerdicts, Outcome, Problem, Standing, Status,
    StepContext,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::expect::Expectation;
use self::node_result::NodeResult;
use crate::{NodeCheck, NodeLists, NodePlan, none_if_blank};

const COMMAND: &str = "check";

/// Keeps standard error out of the output that is parsed, and prints it after [`STDERR_HEADING`].
const SPLIT_STDERR: &str = r#"exec 3>&1; said=$("$0" "$@" 2>&1 >&3); code=$?; printf '\n--- standard error\n%s' "$said"; exit $code"#;
const STDERR_HEADING: &str = "--- standard error";

/// Runs a script in a shell in which a pipeline fails if any of its commands does.
pub(crate) const STRICT_SHELL: &str = include_str!("strict.sh");

/// Runs a command on every node at once, from an image or on the host, and judges each node
/// separately.
///
/// A node fails if the command exits with a code other than 0, or misses an `expect`. A node on
/// which it cannot start, or does not end in time, is an `error`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the step")]
pub(crate) struct Run {
    /// The nodes. By default, all that `cluster.nodes` chose. With `gpus`, the default leaves out the
    /// nodes that have failed, unless only their network did.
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
    #[serde(default, deserialize_with = "none_if_blank")]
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
    /// Conditions that each node's output must meet. One that compares a number is also recorded
    /// as a measurement of each node, under its `name`.
    #[serde(default)]
    expect: Vec<Expectation>,
    /// What the command prints in a rehearsal, which knows only the tools that `flow` itself runs.
    rehearsal: Option<String>,
}

/// Text, or a number or a boolean as it prints.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Word {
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
    /// For the `nodes` of later steps: the nodes that passed, unless an earlier step has ruled them
    /// out for GPU load.
    good_nodes: Vec<Node>,
}

impl Word {
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

impl Run {
    fn limit(&self) -> Duration {
        self.limit.unwrap_or(Duration::from_secs(300))
    }

    fn task(&self) -> Task {
        let image = self.image.clone();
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

    /// `earlier` holds the verdicts of the steps before this one.
    fn conclude(&self, results: Vec<NodeResult>, earlier: &NodeVerdicts) -> Outcome<Outputs> {
        let (mut rows, mut measurements) = (Vec::new(), Vec::new());
        for (index, expectation) in self.expect.iter().enumerate() {
            let values = || {
                let all = results.iter();
                all.filter_map(|result| Some((&result.node, result.values.get(index)?)))
            };
            rows.extend(expectation.worst_row(values().map(|(_, value)| value)));
            measurements.extend(
                values().filter_map(|(node, value)| {
                    Some(expectation.measurement(value)?.on_node(node))
                }),
            );
        }
        let findings: Vec<Finding> = results.iter().filter_map(NodeResult::finding).collect();
        let mut verdicts = NodeVerdicts::from_findings(&findings);
        let passed = results.iter().filter(|result| result.problem.is_none());
        verdicts.prove(passed.map(|result| &result.node));
        let lists = NodeLists::new(&self.nodes, &verdicts, |node| {
            verdicts.standing(node) == Standing::Good && earlier.can_take(node, Load::Gpus)
        });
        let summary = summary(&results);
        Outcome::new(Outputs::new(results, lists), summary)
            .with_checks(rows)
            .with_findings(findings)
            .with_measurements(measurements)
            .with_verdicts(&verdicts)
    }
}

impl NodeCheck for Run {
    const NAME: &'static str = "cluster.run";
    const TAKES: Load = Load::Inspection;
    const LITERAL: &'static [(&'static str, &'static str)] = &[(
        "script",
        "the value would be run as code: put it in `env`, and write \"$NAME\" here",
    )];
    type Outputs = Outputs;

    fn load(with: &Value) -> Load {
        if with["gpus"] == true {
            Load::Gpus
        } else if with["rdma"] == true {
            Load::Network
        } else {
            Load::Inspection
        }
    }

    fn images(with: &Value) -> Vec<ImageChoice> {
        vec![ImageChoice::new("probe").unless_given(&with["image"])]
    }

    fn validate(&self) -> Result<(), Invalid> {
        match (&self.argv, &self.script) {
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
        self.volume
            .iter()
            .try_for_each(|volume| volume.source().map(drop))?;
        if let Some(name) = self.env.keys().find(|name| !is_variable_name(name)) {
            return Err(Invalid::new(
                "env",
                format!("`{name}` cannot name an environment variable"),
            ));
        }
        self.expect
            .iter()
            .try_for_each(|expectation| expectation.validate(self.parse.is_some()))
            .map_err(|why| Invalid::new("expect", why))
    }

    fn plan(&self, _: &Site, _: &Files) -> Result<NodePlan<'_, Outputs>, Problem> {
        let results = self.nodes.iter().map(NodeResult::placeholder).collect();
        Ok(NodePlan {
            tasks: vec![(self.task(), self.work())],
            actions: Vec::new(),
            outputs: Outputs::new(results, NodeLists::all_good(&self.nodes)),
        })
    }

    async fn run(&self, site: &Site, context: &StepContext) -> Result<Outcome<Outputs>, Problem> {
        let answers = site.run_task(&self.task(), &self.work(), context).await?;
        let results: Vec<NodeResult> = (self.nodes.iter().zip(answers))
            .map(|(node, answer)| NodeResult::new(self, node, answer))
            .collect();
        for result in &results {
            match &result.problem {
                Some(problem) if problem.status != Status::Fail => {
                    context.untested_node(&result.node, &problem.reason);
                }
                _ => context.tested_nodes([&result.node]),
            }
        }
        Ok(self.conclude(results, context.roster()))
    }
}

impl Outputs {
    fn new(results: Vec<NodeResult>, lists: NodeLists) -> Self {
        Self {
            results,
            good: lists.good,
            bad: lists.bad,
            good_nodes: lists.good_nodes,
        }
    }
}

/// The step's message, or its worst problem with the messages of the first few nodes that have one.
fn summary(results: &[NodeResult]) -> Result<String, Problem> {
    let problems = || {
        results
            .iter()
            .filter_map(|result| Some((&result.node, result.problem.as_ref()?)))
    };
    match problems().max_by_key(|(_, problem)| problem.status) {
        None if results.is_empty() => {
            Err(Problem::unsupported("too_few_nodes", "`nodes` is empty"))
        }
        None => Ok(format!("passed on {}", count(results.len(), "node"))),
        Some((_, worst)) => {
            let each = problems().map(|(node, problem)| format!("on {node}, {problem}"));
            Err(Problem {
                message: some_of(each, 3),
                ..worst.clone()
            })
        }
    }
}
