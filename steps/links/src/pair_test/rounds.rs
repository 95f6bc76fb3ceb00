//! Runs a group's rounds as pairs of pods or job steps, and reads what they printed.

use flow_cluster::{Command, CommandOutput, Pair, PairOutput, Site, Task, TaskOutput, Work};
use flow_engine::text::count;
use flow_engine::{Plan, PlanContext, PlannedOutputs, Problem, Status, StepContext};
use flow_rdma::pair::{Cause, Trouble};

use super::{Details, Group, Member, PairTestRun, Sample};
use crate::locator::{Direction, Test};

/// A tool that measures between a client, which sends, and a server.
pub(crate) trait PairTool {
    /// Where the commands run.
    fn task(&self) -> Task;

    /// The commands that measure these lanes.
    fn scripts(&self, client: &Member, server: &Member, lanes: &[usize]) -> Scripts;

    /// What they measured. `Err` names an end that cannot measure at all.
    fn read(
        &self,
        transcript: &Transcript,
        lanes: &[usize],
    ) -> Result<Vec<Sample>, (Direction, Problem)>;

    /// Is called after each round, and may change the limits or drop a kind of test.
    fn review(&mut self, _run: &mut PairTestRun) {}
}

/// The commands of a test's two ends.
#[derive(Debug, Default)]
pub(crate) struct Scripts {
    server: Vec<Command>,
    client: Vec<Command>,
}

/// What a test's two ends printed.
pub(crate) struct Transcript<'a> {
    pub(crate) client: &'a TaskOutput,
    server: &'a TaskOutput,
}

impl Scripts {
    /// Adds a server, and the client that calls it under the same name.
    pub(crate) fn add(&mut self, name: &str, server: Vec<String>, client: Command) {
        self.server.push(Command::new(name, server));
        self.client.push(client);
    }
}

impl Transcript<'_> {
    /// The result of the command `name`. `parse` finds the figure and the error in an output.
    pub(crate) fn sample(
        &self,
        name: &str,
        lane: usize,
        parse: impl Fn(&str) -> (Option<f64>, Option<Trouble>),
    ) -> Result<Sample, (Direction, Problem)> {
        let Some(client) = self.client.of(name) else {
            return Err((
                Direction::Out,
                Problem::error(
                    "incomplete_log",
                    format!("{} lacks the test {name}", self.client.evidence),
                ),
            ));
        };
        let (value, trouble) = parse(&client.text);
        let value = value.filter(|_| client.code == 0);
        let mut details = Details {
            evidence: self.client.evidence.clone(),
            ..Details::default()
        };
        let mut own_fault = None;
        if value.is_none() {
            // A client only sees that its server has gone. The cause is in the server's output.
            let server = self
                .server
                .of(name)
                .map(|server| (Direction::In, server, parse(&server.text).1));
            let is_unexplained = trouble.is_none() && !client.timed_out();
            let ends = [Some((Direction::Out, client, trouble)), server];
            let mut troubles = Vec::new();
            for (direction, output, trouble) in ends.into_iter().flatten() {
                require_tool(output, trouble.as_ref()).map_err(|problem| (direction, problem))?;
                troubles.extend(trouble.map(|trouble| (direction, trouble)));
            }
            let (direction, trouble) = troubles
                .into_iter()
                // A server that only saw its client go does not say why the client ended.
                .filter(|(_, trouble)| !(is_unexplained && trouble.cause == Cause::Peer))
                .min_by_key(|(_, trouble)| trouble.cause)
                .unwrap_or_else(|| (Direction::Out, unexplained_failure(client)));
            own_fault = matches!(trouble.cause, Cause::Tool | Cause::Device | Cause::Memory)
                .then_some(direction);
            if direction == Direction::In {
                details.evidence.clone_from(&self.server.evidence);
            }
            details.trouble = Some(trouble);
        }
        Ok(Sample {
            lane,
            value,
            status: value.map_or(Status::Fail, |_| Status::Pass),
            own_fault,
            details,
        })
    }
}

/// Refuses a result whose tool is missing or lacks a feature, since that says nothing about a link.
fn require_tool(output: &CommandOutput, trouble: Option<&Trouble>) -> Result<(), Problem> {
    match trouble {
        Some(trouble) if trouble.cause == Cause::Tool => Err(Problem::error(
            "tool_unfit",
            format!("the tool cannot run this test: {}", trouble.line),
        )
        .with_fix(trouble.fix())),
        _ if output.not_found() || output.code == 126 => {
            let message = format!("the tool is missing: {}", output.text.trim());
            Err(Problem::error("tool_missing", message)
                .with_fix("choose an image that holds it or, on Slurm, install it on the nodes"))
        }
        _ => Ok(()),
    }
}

/// Why a tool gave neither a figure nor a known error. If it ran out of time, the path probably
/// drops its packets. Otherwise the tool crashed or refused something.
fn unexplained_failure(output: &CommandOutput) -> Trouble {
    let last_line = output
        .text
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or_default();
    if output.timed_out() {
        return Trouble::new(Cause::Path, "no result within the time limit");
    }
    let words = format!("no result, and exit code {}: {last_line}", output.code);
    Trouble::new(Cause::Tool, &words)
}

/// Runs all rounds of a group. `number` tells its tasks from those of the step's other groups.
pub(super) async fn run(
    site: &Site,
    Group { run, tool }: &mut Group<'_, impl PairTool>,
    number: usize,
    context: &StepContext,
) {
    while let Some(tests) = run.next_round() {
        if run.locator.is_retesting() {
            context.note(format!(
                "round {}: {}, to clear or confirm what is in doubt",
                run.rounds,
                count(tests.len(), "pair")
            ));
        }
        let (task, pairs) = (run.task(tool, number), run.pairs(tool, &tests));
        match site.run_pairs(&task, &pairs, context).await {
            Ok(outputs) => {
                for (test, output) in tests.iter().zip(outputs) {
                    run.take(tool, test, output);
                }
            }
            Err(problem) => run.stopped = Some(problem),
        }
        tool.review(run);
    }
}

/// Plans each group's first round. Later rounds differ only in which nodes are paired.
pub(super) fn plan<O>(
    site: &Site,
    groups: Vec<Group<'_, impl PairTool>>,
    action: String,
    context: &PlanContext<'_>,
) -> Result<Plan<O>, Problem> {
    let mut plan = Plan {
        outputs: PlannedOutputs::Unknown,
        ..Plan::action(action)
    };
    for (number, Group { mut run, tool }) in groups.into_iter().enumerate() {
        let Some(tests) = run.next_round() else {
            continue;
        };
        let pairs = run.pairs(&tool, &tests).into_iter();
        let work: Vec<Work> = pairs.flat_map(|pair| [pair.server, pair.client]).collect();
        let round = site.plan_task(&run.task(&tool, number), &work, context)?;
        let actions = round.actions.into_iter();
        plan.actions
            .extend(actions.map(|action| format!("in the first round, {action}")));
        plan.manifests.extend(round.manifests);
    }
    if plan.actions.len() == 1 {
        let why =
            "no test can be shown: as far as a plan can tell, no two of these nodes can run it";
        plan.actions.push(why.to_owned());
    }
    Ok(plan)
}

impl<'a> PairTestRun<'a> {
    fn task(&self, tool: &impl PairTool, group: usize) -> Task {
        let task = tool.task();
        let group = if group == 0 {
            String::new()
        } else {
            (group + 1).to_string()
        };
        Task {
            name: format!("{}{group}-{}", task.name, self.rounds),
            ..task
        }
    }

    fn pairs(&self, tool: &impl PairTool, tests: &[Test]) -> Vec<Pair<'a>> {
        let pair = |test: &Test| {
            let (client, server) = (&self.members[test.from], &self.members[test.to]);
            let scripts = tool.scripts(client, server, &test.lanes);
            Pair {
                server: Work {
                    node: server.node,
                    commands: scripts.server,
                },
                client: Work {
                    node: client.node,
                    commands: scripts.client,
                },
            }
        };
        tests.iter().map(pair).collect()
    }

    /// Records a pair's results. If one end could not run, the other end's errors are ignored.
    fn take(&mut self, tool: &impl PairTool, test: &Test, output: PairOutput) {
        match (output.client, output.server) {
            (Ok(client), Ok(server)) => match tool.read(
                &Transcript {
                    client: &client,
                    server: &server,
                },
                &test.lanes,
            ) {
                Ok(samples) => samples
                    .into_iter()
                    .for_each(|sample| self.record(test.from, test.to, sample)),
                Err((Direction::Out, problem)) => self.withdraw(test.from, problem),
                Err((Direction::In, problem)) => self.withdraw(test.to, problem),
            },
            (client, server) => {
                for (node, end) in [(test.from, client), (test.to, server)] {
                    if let Some(problem) = end
                        .err()
                        .filter(|problem| problem.reason != "peer_not_started")
                    {
                        self.withdraw(node, problem);
                    }
                }
            }
        }
    }
}
