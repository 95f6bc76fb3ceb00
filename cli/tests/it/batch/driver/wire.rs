//! A simulated cluster behind a wire on which calls can be lost or answered falsely.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow_rehearsal::{SimulatedSlurm, SlurmNode};
use flow_sbatch::{Chain, ChainHost, Driver, Error, Event, Policy, Request, Rules, Workplace};
use flow_slurm_client::{Command, Mib, Options, Sink, Slurm, Stream, Transport, Workload};
use futures::future::BoxFuture;

/// Whether a node survives the job that it is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Good,
    Fails,
}

/// What happens to a call.
pub(super) enum Fate {
    Answered,
    /// It has its effect, and the answer is lost.
    AnswerLost,
    NeverArrives,
    /// This is printed in place of the answer, with `|` for the delimiter.
    Says(i32, &'static str),
    /// It has its effect, and the caller is killed.
    CallerKilled,
}

type Faults = Box<dyn FnMut(&str) -> Fate + Send>;

struct Wire {
    cluster: SimulatedSlurm,
    faults: Mutex<Faults>,
    calls: Mutex<Vec<String>>,
}

impl Transport for Wire {
    fn run<'a>(
        &'a self,
        command: &'a Command,
        sink: Sink<'a>,
    ) -> BoxFuture<'a, Result<i32, flow_slurm_client::Error>> {
        let line = format!("{} {}", command.program, command.args.join(" "));
        let fate = self.faults.lock().unwrap()(&line);
        self.calls.lock().unwrap().push(line);
        Box::pin(async move {
            let dropped = Err(flow_slurm_client::Error::Ssh {
                host: "login".into(),
                cause: "Broken pipe".into(),
            });
            match fate {
                Fate::Answered => self.cluster.run(command, sink).await,
                Fate::AnswerLost => self.cluster.run(command, &mut |_, _| {}).await.and(dropped),
                Fate::NeverArrives => dropped,
                Fate::Says(code, text) => {
                    sink(
                        if code == 0 {
                            Stream::Stdout
                        } else {
                            Stream::Stderr
                        },
                        &text.replace('|', "\x1f"),
                    );
                    Ok(code)
                }
                Fate::CallerKilled => {
                    self.cluster.run(command, &mut |_, _| {}).await?;
                    std::future::pending().await
                }
            }
        })
    }
}

pub(super) struct Lab {
    wire: Arc<Wire>,
    pub(super) slurm: Slurm,
    pub(super) saved: RefCell<Option<Chain>>,
}

impl ChainHost for Lab {
    fn save(&self, chain: &Chain) -> Result<(), Error> {
        self.saved
            .replace(Some(Chain::from_json(&chain.to_json()).unwrap()));
        Ok(())
    }

    fn cancel_requested(&self) -> bool {
        false
    }

    fn tell(&self, _: Event<'_>) {}
}

pub(super) fn needing(mib: u64) -> Workload {
    Workload {
        needs: Some(Mib(mib)),
        runs_for: Duration::from_mins(30),
        exit_code: 0,
        stdout: String::new(),
    }
}

pub(super) fn chain(flags: &str) -> Chain {
    let request = Request {
        flags: Options::parse(flags.split_whitespace().chain(["--wrap=true"])).unwrap(),
        ..Request::default()
    };
    let job = request.resolve(&Workplace::default()).unwrap().job;
    let policy = Policy {
        on_oom: Rules::parse(&["bump_mem(2x, max=16G)".into()]).unwrap(),
        on_timeout: Rules::parse(&["bump_time(2x, max=1:00:00)".into()]).unwrap(),
        on_node_fail: Rules::parse(&["exclude_node".into()]).unwrap(),
        max_hops: 5,
    };
    let memory = job.memory;
    Chain::new(Chain::fresh_id(), job, policy, memory)
}

impl Lab {
    pub(super) fn new(
        nodes: &[(u64, Health)],
        workload: impl Fn(Option<u32>) -> Workload + Send + Sync + 'static,
    ) -> Self {
        let node = |(index, &(mib, health)): (usize, &(u64, Health))| SlurmNode {
            name: format!("n{index}"),
            memory: Mib(mib),
            gpus: 8,
            fails_under_load: health == Health::Fails,
            ..SlurmNode::default()
        };
        let cluster = SimulatedSlurm::for_batch_jobs(nodes.iter().enumerate().map(node), workload);
        let wire = Arc::new(Wire {
            cluster,
            faults: Mutex::new(Box::new(|_| Fate::Answered)),
            calls: Mutex::default(),
        });
        Self {
            slurm: Slurm::through(wire.clone()),
            wire,
            saved: RefCell::default(),
        }
    }

    pub(super) fn needing(mib: u64) -> Self {
        Self::new(&[(64_000, Health::Good)], move |_| needing(mib))
    }

    pub(super) fn with(self, faults: impl FnMut(&str) -> Fate + Send + 'static) -> Self {
        *self.wire.faults.lock().unwrap() = Box::new(faults);
        self
    }

    pub(super) async fn follow(&self, mut chain: Chain) -> Chain {
        Driver::new(&self.slurm, &mut chain, self, None)
            .follow()
            .await
            .unwrap();
        chain
    }

    pub(super) fn calls(&self, containing: &str) -> Vec<String> {
        self.wire
            .calls
            .lock()
            .unwrap()
            .iter()
            .filter(|call| call.contains(containing))
            .cloned()
            .collect()
    }

    /// The state of every job that the cluster has ever had.
    pub(super) async fn jobs(&self) -> Vec<String> {
        *self.wire.faults.lock().unwrap() = Box::new(|_| Fate::Answered);
        self.slurm
            .labels(Duration::ZERO)
            .await
            .unwrap()
            .iter()
            .map(|job| job.state.as_ref().unwrap().to_string())
            .collect()
    }
}
