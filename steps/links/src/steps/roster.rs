//! `fabric.roster`: one list of good nodes and one of bad, from several checks.

use std::collections::HashSet;

use flow_cluster::Node;
use flow_engine::text::some_of;
use flow_engine::{
    Files, Invalid, Outcome, Plan, PlanContext, Problem, Status, StepContext, StepType,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) struct Roster;

/// Sorts nodes by what several checks found. A node is good only if every check that was asked
/// for has proved it so. The checks carry the verdict, not this step.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    /// `${{ steps.NAME.outputs.selected }}` of a `cluster.nodes` step.
    nodes: Vec<Node>,
    /// The `untested` nodes of that step, which are unproven.
    #[serde(default)]
    untested: Vec<String>,
    /// What each check found.
    checks: Vec<Checked>,
    /// The tests that were asked for, by name.
    #[serde(default)]
    tests: Vec<String>,
    /// For each test that can be left out, its thresholds by name. One that is given (not null or
    /// 0) for a test that is not in `tests` refuses the run, since nothing would be held against it.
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

impl StepType for Roster {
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

    async fn run(&self, params: Params, _: &StepContext) -> Result<Outcome<Outputs>, Problem> {
        let names = || params.nodes.iter().map(|node| &node.name);
        let is_idle = params
            .checks
            .iter()
            .all(|check| check.status == Status::Skipped);
        let mut proved: HashSet<&String> = names().filter(|_| !is_idle).collect();
        for check in params
            .checks
            .iter()
            .filter(|check| check.status != Status::Skipped)
        {
            match &check.good {
                Some(good) => proved = good.iter().filter(|name| proved.contains(name)).collect(),
                None if check.status.passed() => {}
                None => proved.clear(),
            }
        }
        let faulty: HashSet<&String> = params
            .checks
            .iter()
            .flat_map(|check| check.bad.iter().flatten())
            .collect();
        let (bad, others): (Vec<String>, Vec<String>) =
            names().cloned().partition(|name| faulty.contains(name));
        let (good, mut unproven): (Vec<String>, Vec<String>) =
            others.into_iter().partition(|name| proved.contains(name));
        // Nodes that `--expect-nodes` misses have only a stand-in for a name.
        let is_name = |name: &&String| {
            name.chars()
                .all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        unproven.extend(params.untested.iter().filter(is_name).cloned());
        let listed = |word: &str, names: &[String]| {
            (!names.is_empty()).then(|| format!("; {word}: {}", some_of(names, 6)))
        };
        let rest: String = [listed("bad", &bad), listed("unproven", &unproven)]
            .into_iter()
            .flatten()
            .collect();
        let message = format!(
            "{} of {} nodes are good{rest}",
            good.len(),
            params.nodes.len() + params.untested.len()
        );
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
