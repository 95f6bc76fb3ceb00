//! Runs a campaign's rounds as pairs of pods or job steps.

use flow_cluster::{Command, CommandOutput, Pair, PairOutput, Site, Task, TaskOutput, Work};
use flow_engine::text::count;
use flow_engine::{Plan, PlanContext, PlannedOutputs, Problem, StepContext};
use flow_rdma::pair::{Cause, Trouble};
use futures::future::join_all;

use super::{Member, Note, PairTestRun, Sample};
use crate::locator::{Test, Way};

/// A tool that measures between a client, which sends, and a server.
pub(crate) trait PairTool {
    /// Where the commands run.
    fn task(&self) -> Task;

    /// The commands that measure these lanes.
    fn scripts(&self, client: &Member, server: &Member, lanes: &[usize]) -> Scripts;

    /// What they measured. `Err` names an end that cannot measure at all.
    fn read(&self, transcript: &Transcript, lanes: &[usize])
    -> Result<Vec<Sample>, (Way, Problem)>;

    /// May change a campaign's course after its first round.
    fn review(&mut self, _campaign: &mut PairTestRun) {}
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
    /// The result of the command `name`. `parse` gives an output's figure and its failure, and
    /// `judge` the figure's status.
    pub(crate) fn sample(
        &self,
        name: &str,
        lane: usize,
        parse: impl Fn(&str) -> (Option<f64>, Option<Trouble>),
        judge: impl Fn(Option<f64>) -> flow_engine::Status,
    ) -> Result<Sample, (Way, Problem)> {
        let Some(client) = self.client.of(name) else {
            return Err((
                Way::Out,
                Problem::error(
                    "incomplete_log",
                    format!("{} lacks the test {name}", self.client.evidence),
                ),
            ));
        };
        let (value, trouble) = parse(&client.text);
        let value = value.filter(|_| client.code == 0);
        let mut note = Note {
            evidence: self.client.evidence.clone(),
            ..Note::default()
        };
        let mut confessed = None;
        if value.is_none() {
            // A client only sees that its server has gone. The cause is in the server's output.
            let server = self
                .server
                .of(name)
                .map(|server| (Way::In, server, parse(&server.text).1));
            let is_unexplained = trouble.is_none() && !client.timed_out();
            let ends = [Some((Way::Out, client, trouble)), server];
            let mut troubles = Vec::new();
            for (way, output, trouble) in ends.into_iter().flatten() {
                require_tool(output, trouble.as_ref()).map_err(|problem| (way, problem))?;
                troubles.extend(trouble.map(|trouble| (way, trouble)));
            }
            let (way, trouble) = troubles
                .into_iter()
                // A server that only saw its client go does not say why the client ended.
                .filter(|(_, trouble)| !(is_unexplained && trouble.cause == Cause::Peer))
                .min_by_key(|(_, trouble)| trouble.cause)
                .unwrap_or_else(|| (Way::Out, silence(client)));
            confessed =
                matches!(trouble.cause, Cause::Tool | Cause::Device | Cause::Memory).then_some(way);
            if way == Way::In {
                note.evidence.clone_from(&self.server.evidence);
            }
            note.trouble = Some(trouble);
        }
        Ok(Sample {
            lane,
            value,
            status: judge(value),
            confessed,
            note,
        })
    }
}

/// A tool that is missing or unfit says nothing of a link.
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

/// A path that drops its packets makes a tool wait. One that ends with no known message has
/// crashed, or refused something.
fn silence(output: &CommandOutput) -> Trouble {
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

/// Runs the campaigns side by side, since no node is in two.
pub(crate) async fn run_all<M: PairTool>(
    site: &Site,
    campaigns: &mut [(PairTestRun<'_>, M)],
    context: &StepContext,
) {
    let runs = campaigns
        .iter_mut()
        .enumerate()
        .map(|(group, (campaign, method))| run(site, campaign, method, group, context));
    join_all(runs).await;
}

async fn run(
    site: &Site,
    campaign: &mut PairTestRun<'_>,
    method: &mut impl PairTool,
    group: usize,
    context: &StepContext,
) {
    while let Some(tests) = campaign.next_round() {
        if campaign.survey.is_retesting() {
            context.note(format!(
                "round {}: {}, to clear or confirm what is in doubt",
                campaign.rounds,
                count(tests.len(), "pair")
            ));
        }
        let outputs = site
            .run_pairs(
                &campaign.task(method, group),
                &campaign.pairs(method, &tests),
                context,
            )
            .await;
        match outputs {
            Ok(outputs) => tests
                .iter()
                .zip(outputs)
                .for_each(|(test, output)| campaign.take(method, test, output)),
            Err(problem) => campaign.stopped = Some(problem),
        }
        if campaign.rounds == 1 {
            method.review(campaign);
        }
    }
}

/// Plans each campaign's first round. The later ones differ only in who meets whom.
pub(crate) fn plan<M: PairTool, O>(
    site: &Site,
    campaigns: &mut [(PairTestRun<'_>, M)],
    action: String,
    context: &PlanContext<'_>,
) -> Result<Plan<O>, Problem> {
    let mut plan = Plan {
        outputs: PlannedOutputs::Unknown,
        ..Plan::action(action)
    };
    for (group, (campaign, method)) in campaigns.iter_mut().enumerate() {
        let tests = campaign.next_round().unwrap_or_default();
        let pairs = campaign.pairs(method, &tests);
        let work: Vec<Work> = pairs
            .into_iter()
            .flat_map(|pair| [pair.server, pair.client])
            .collect();
        let round = site.plan_task(&campaign.task(method, group), &work, context)?;
        plan.actions.extend(
            round
                .actions
                .into_iter()
                .map(|action| format!("in the first round, {action}")),
        );
        plan.manifests.extend(round.manifests);
    }
    Ok(plan)
}

impl<'a> PairTestRun<'a> {
    fn task(&self, method: &impl PairTool, group: usize) -> Task {
        let task = method.task();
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

    fn pairs(&self, method: &impl PairTool, tests: &[Test]) -> Vec<Pair<'a>> {
        let pair = |test: &Test| {
            let (client, server) = (&self.members[test.from], &self.members[test.to]);
            let scripts = method.scripts(client, server, &test.lanes);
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

    /// A pair that lost an end gives no result: the other end's failures are not its own.
    fn take(&mut self, method: &impl PairTool, test: &Test, output: PairOutput) {
        match (output.client, output.server) {
            (Ok(client), Ok(server)) => match method.read(
                &Transcript {
                    client: &client,
                    server: &server,
                },
                &test.lanes,
            ) {
                Ok(samples) => samples
                    .into_iter()
                    .for_each(|sample| self.record(test.from, test.to, sample)),
                Err((Way::Out, problem)) => self.withdraw(test.from, problem),
                Err((Way::In, problem)) => self.withdraw(test.to, problem),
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
