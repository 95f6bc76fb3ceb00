//! `fabric.roster`: lists the good, the bad and the unproven nodes.

use flow_cluster::Node;
use flow_engine::text::some_of;
use flow_engine::{
    Component, Files, Invalid, NodeVerdicts, Outcome, Plan, PlanContext, Problem, Roster, Status,
    StepContext, StepType,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) struct ListRoster;

/// Lists the good, the bad and the unproven nodes, as the steps that it waits for found them. A
/// node is good only if it passed every check that was asked for. This step passes whatever they
/// found, since those steps carry the verdict.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// The nodes to sort. Default: all nodes of the run.
    nodes: Option<Vec<Node>>,
    /// The names of more nodes, which are unproven.
    #[serde(default)]
    untested: Vec<String>,
    /// What each check found, in place of what the run itself knows.
    checks: Option<Vec<Checked>>,
    /// The tests that were asked for, by name.
    #[serde(default)]
    tests: Vec<String>,
    /// For each test that can be left out, its thresholds by name. One that is given (not null or
    /// 0) for a test that is not in `tests` refuses the run, since no result would be compared with it.
    #[serde(default)]
    thresholds: IndexMap<String, IndexMap<String, Option<f64>>>,
}

/// What one check found.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Checked {
    /// `${{ steps.NAME.status }}`. A check that was skipped does not count.
    status: Status,
    /// The nodes that it proved good. Without this, all are if it passed, and none otherwise.
    good: Option<Vec<String>>,
    /// The nodes in which it found a fault.
    bad: Option<Vec<String>>,
}

/// The nodes, sorted.
#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Outputs {
    /// The nodes that every check proved good.
    good: Vec<String>,
    /// The nodes that have a fault of their own.
    bad: Vec<String>,
    /// The others: behind a bad switch, at a link that the evidence cannot place, or not tested.
    unproven: Vec<String>,
    /// `good`, joined by commas, for `--nodes`.
    good_list: String,
    /// `bad`, joined by commas, for `--nodes` or Slurm's `--exclude`.
    bad_list: String,
    /// `bad` and `unproven`, joined by commas.
    exclude_list: String,
}

/// What `checks` say of `nodes`. A node that any check did not prove is in doubt.
fn verdicts_of(checks: &[Checked], nodes: &[String]) -> NodeVerdicts {
    let mut all = NodeVerdicts::default();
    for check in checks {
        for node in check.bad.iter().flatten() {
            all.fail(node, Component::Node, None);
        }
        if check.status != Status::Skipped {
            let by_default = if check.status.passed() { nodes } else { &[] };
            let mut own = NodeVerdicts::default();
            own.prove(check.good.as_deref().unwrap_or(by_default));
            all.doubt(own.sort(nodes).unproven);
            all.add(&own);
        }
    }
    all
}

impl StepType for ListRoster {
    const NAME: &'static str = "fabric.roster";
    const VALIDATES_EARLY: bool = true;
    const MEASURES_NODES: bool = false;
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        let left_out = |(test, _): &(&String, _)| !params.tests.contains(test);
        for (test, thresholds) in params.thresholds.iter().filter(left_out) {
            let is_given = |(_, value): &(_, &Option<f64>)| value.is_some_and(|value| value != 0.0);
            if let Some((name, _)) = thresholds.iter().find(is_given) {
                let message = format!(
                    "`{name}` is a threshold of the test `{test}`, which `tests` leaves out"
                );
                let hint = format!("add {test} to `tests`, or give no `{name}`");
                return Err(
                    Invalid::new(&format!("thresholds.{test}.{name}"), message).with_hint(hint)
                );
            }
        }
        Ok(())
    }

    fn plan(&self, _: Params, _: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        Ok(Plan::action("list the good and the bad nodes"))
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let names: Option<Vec<String>> =
            (params.nodes).map(|nodes| nodes.into_iter().map(|node| node.name).collect());
        let of_run = context.roster_lists();
        let chosen = flow_cluster::chosen_nodes(context);
        if chosen.is_empty() && names.is_none() && of_run == Roster::default() {
            let message = "no step that it waits for has chosen or tested any nodes";
            return Err(Problem::new(Status::Blocked, "no_nodes_chosen", message));
        }
        let is_idle = match &params.checks {
            Some(checks) => checks.iter().all(|check| check.status == Status::Skipped),
            None if chosen.is_empty() => of_run.good.is_empty() && of_run.bad.is_empty(),
            None => !chosen
                .iter()
                .any(|node| context.roster().mentions(&node.name)),
        };
        let Roster {
            good,
            bad,
            mut unproven,
        } = match (&params.checks, names) {
            (None, None) => of_run,
            (None, Some(names)) => context.roster().sort(names),
            (Some(checks), names) => {
                let all = || [of_run.good, of_run.bad, of_run.unproven].concat();
                let names = names.unwrap_or_else(all);
                verdicts_of(checks, &names).sort(names)
            }
        };
        let total = good.len() + bad.len() + unproven.len() + params.untested.len();
        // The nodes that `--expect-nodes` misses have a description in place of a name.
        let is_name = |name: &String| {
            name.chars()
                .all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        unproven.extend(params.untested.into_iter().filter(is_name));
        let listed = |word: &str, names: &[String]| {
            (!names.is_empty()).then(|| format!("; {word}: {}", some_of(names, 6)))
        };
        let rest: String = [listed("bad", &bad), listed("unproven", &unproven)]
            .into_iter()
            .flatten()
            .collect();
        let message = format!("{} of {total} nodes are good{rest}", good.len());
        let outputs = Outputs {
            good_list: good.join(","),
            bad_list: bad.join(","),
            exclude_list: [bad.as_slice(), &unproven].concat().join(","),
            good,
            bad,
            unproven,
        };
        // A pass here would turn a run in which every check was skipped into one that passed.
        if is_idle {
            return Ok(Outcome::problem(
                outputs,
                Problem::unsupported("nothing_checked", "every check was skipped"),
            ));
        }
        Ok(Outcome::pass(outputs, message))
    }
}
