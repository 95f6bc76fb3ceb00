//! Tasks and drains on a described cluster with `scheduler: slurm`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use flow_cluster::{
    Answer, CordonedBy, Cordons, Node, Pair, PairOutput, Part, SERVER_GRACE, Script, Task,
    TaskOutput, Work,
};
use flow_engine::{Problem, StepContext};
use flow_model::Obstacle;
use flow_rehearsal::Shell;
use futures::future::{join, join_all};
use tokio::time::{sleep, timeout};

use super::rehearsed::{Rehearsed, STEP_START};
use super::tasks::{NODES_A_STEP, START};

/// How long Slurm is taken to need to give up on a node.
const NODE_TIMEOUT: Duration = Duration::from_mins(1);

impl Rehearsed {
    pub(super) async fn task(
        &self,
        task: &Task,
        work: &[Work<'_>],
        context: &StepContext,
    ) -> Result<Vec<Result<TaskOutput, Problem>>, Problem> {
        super::srun::volume(task.volume.as_ref())?;
        self.start_steps(work.iter().map(|work| work.node), context)
            .await?;
        Ok(join_all(
            work.iter()
                .map(|work| self.run_to_end(task, work, Part::Alone, context)),
        )
        .await)
    }

    pub(super) async fn pairs(
        &self,
        task: &Task,
        pairs: &[Pair<'_>],
        context: &StepContext,
    ) -> Result<Vec<PairOutput>, Problem> {
        self.start_steps(pairs.iter().map(|pair| pair.server.node), context)
            .await?;
        context.count_tasks(pairs.len().div_ceil(NODES_A_STEP));
        Ok(join_all(pairs.iter().map(|pair| self.meet(task, pair, context))).await)
    }

    async fn start_steps(
        &self,
        nodes: impl Iterator<Item = &Node>,
        context: &StepContext,
    ) -> Result<(), Problem> {
        let nodes: Vec<Node> = nodes.cloned().collect();
        let steps = nodes
            .chunks(NODES_A_STEP)
            .map(|nodes| self.start_step(nodes, context));
        join_all(steps)
            .await
            .into_iter()
            .try_for_each(|started| started.map(drop))
    }

    async fn meet(&self, task: &Task, pair: &Pair<'_>, context: &StepContext) -> PairOutput {
        let serving = pair.server.serving(&pair.client, START);
        let address = match self.reach(task, serving.node).await {
            Ok(server) => server.address(),
            Err(problem) => return PairOutput::without_server(serving.node, problem),
        };
        let text = RefCell::new(String::new());
        let (done, client_ended) = futures::channel::oneshot::channel::<()>();
        let serve = async {
            let stop = async {
                let _ = client_ended.await;
                sleep(SERVER_GRACE).await;
            };
            tokio::select! {
                biased;
                _ = self.play(task, &serving, &text) => {}
                () = stop => {}
            }
        };
        let call = async {
            sleep(STEP_START).await;
            let output = self
                .run_to_end(task, &pair.client.calling(&address), Part::Client, context)
                .await;
            drop(done);
            output
        };
        let ((), client) = join(serve, call).await;
        PairOutput {
            server: TaskOutput::store(
                &text.take(),
                Part::Server,
                task.evidence(serving.node, Part::Server),
                context,
            ),
            client,
        }
    }

    async fn run_to_end(
        &self,
        task: &Task,
        work: &Work<'_>,
        part: Part,
        context: &StepContext,
    ) -> Result<TaskOutput, Problem> {
        let text = RefCell::new(String::new());
        self.play(task, work, &text).await?;
        TaskOutput::store(&text.take(), part, task.evidence(work.node, part), context)
    }

    async fn reach(&self, task: &Task, node: &Node) -> Result<&flow_model::Node, Problem> {
        let lost = || {
            Problem::error(
                "node_lost",
                format!("{} is lost: Slurm no longer hears from it", node.name),
            )
        };
        let described = self.model.node(&node.name).ok_or_else(lost)?;
        if self.model.loses(described) {
            sleep(NODE_TIMEOUT).await;
            return Err(
                lost().with_fix("check the node's power, network and slurmd, then test it again")
            );
        }
        if task.container && self.model.obstacle(described, false) == Some(Obstacle::ImagePull) {
            return Err(Problem::error(
                "image_pull",
                format!("the image cannot be pulled on {}", node.name),
            ));
        }
        Ok(described)
    }

    async fn play(
        &self,
        task: &Task,
        work: &Work<'_>,
        text: &RefCell<String>,
    ) -> Result<(), Problem> {
        let node = self.reach(task, work.node).await?;
        let nics = node.hardware.nics.count.get().into();
        let shell = Shell {
            model: &self.model,
            node,
            env: &task.env,
            gpus: true,
            nics,
            epoch: *self.epoch.get_or_init(tokio::time::Instant::now),
            factor: 1.0,
            on_host: &str::to_owned,
        };
        let script = Script::of(work, false, str::to_owned);
        // What did not end in time is refused as incomplete.
        let _ = timeout(
            script.limit + START,
            shell.play(&script.lines, |piece| text.borrow_mut().push_str(piece)),
        )
        .await;
        Ok(())
    }
}

impl Cordons for Rehearsed {
    fn states(&self) -> Answer<'_, BTreeMap<String, CordonedBy>> {
        let hold = |node: &flow_model::Node| match (
            node.cordoned,
            self.drained.borrow().contains(&node.name),
        ) {
            (true, _) => CordonedBy::SomeoneElse,
            (_, true) => CordonedBy::Flow,
            _ => CordonedBy::Nobody,
        };
        let holds = self
            .model
            .nodes()
            .iter()
            .map(|node| (node.name.clone(), hold(node)))
            .collect();
        Box::pin(async { Ok(holds) })
    }

    fn cordon<'a>(&'a self, node: &'a str, _: &'a str) -> Answer<'a, ()> {
        self.drained.borrow_mut().insert(node.to_owned());
        Box::pin(async { Ok(()) })
    }

    fn uncordon<'a>(&'a self, node: &'a str) -> Answer<'a, ()> {
        self.drained.borrow_mut().remove(node);
        Box::pin(async { Ok(()) })
    }
}
