//! Plays the script of a task on a described node. Both the simulated kubelet and the simulated
//! srun use it.

use std::collections::HashSet;
use std::future::pending;
use std::time::Duration;

use flow_model::{Call, Model, Node};
use tokio::time::{Instant, sleep_until};

/// Starts the lines that the script prints itself.
pub(crate) const MARK: &str = "--- flow ";

/// How often a command that asks for it is tried, a second apart.
const TRIES: u32 = 20;

/// The shell in which a task's script runs, and what it may use.
#[derive(Clone, Copy)]
pub struct Shell<'a> {
    /// The described cluster.
    pub model: &'a Model,
    /// Where it runs.
    pub node: &'a Node,
    /// Its environment.
    pub env: &'a [(String, String)],
    /// Whether it sees the GPUs.
    pub gpus: bool,
    /// How many of the fast NICs it sees.
    pub nics: u32,
    /// When the rehearsal began.
    pub epoch: Instant,
    /// What a program's own time is multiplied by.
    pub factor: f64,
    /// Translates a path in a command that runs inside the container to the same path on the host.
    pub on_host: &'a (dyn Fn(&str) -> String + Sync),
}

impl Shell<'_> {
    /// Prints what the script would for these arguments, each piece at its time. On a node that
    /// is lost it stops after the first line, and never ends.
    pub async fn play(&self, lines: &[String], mut print: impl FnMut(&str)) {
        print(&format!("{MARK}begin\n"));
        if self.model.loses(self.node) {
            pending::<()>().await;
        }
        let mut passed = HashSet::new();
        for together in lines.split(|line| line == "wait") {
            let start = Instant::now();
            let mut outputs: Vec<_> = together
                .iter()
                .filter_map(|line| self.run(line, &mut passed))
                .collect();
            outputs.sort_by_key(|(took, _)| *took);
            for (took, text) in outputs {
                sleep_until(start + took).await;
                print(&text);
            }
        }
        print(&format!("{MARK}end\n"));
    }

    /// How long one line takes, and what it prints. `None` if it is left out.
    fn run(&self, line: &str, passed: &mut HashSet<String>) -> Option<(Duration, String)> {
        let words = shlex::split(line)?;
        let [_, name, limit, place, retry_on, unless, argv @ ..] = words.as_slice() else {
            return None;
        };
        if passed.contains(unless) {
            passed.insert(name.clone());
            return None;
        }
        let limit = Duration::from_secs(limit.parse().ok()?);
        let argv: Vec<String> = argv
            .iter()
            .map(|word| {
                if place == "host" {
                    word.clone()
                } else {
                    (self.on_host)(word)
                }
            })
            .collect();
        let now = self.epoch.elapsed().div_f64(self.factor);
        let reply = self.model.run(&Call {
            node: self.node,
            argv: &argv,
            env: self.env,
            gpus: self.gpus,
            nics: self.nics,
            now,
        });
        let (took, code) = match reply.code.filter(|_| reply.took <= limit) {
            Some(code) if retry_on.lines().any(|text| reply.text.contains(text)) => {
                (TRIES * (reply.took + Duration::from_secs(1)), code)
            }
            Some(code) => (reply.took, code),
            // A command that hangs takes its full time limit, even when everything else is sped up,
            // so that it still ends after its peers.
            None => {
                return Some((
                    limit,
                    block(
                        name,
                        if reply.code.is_none() {
                            &reply.text
                        } else {
                            ""
                        },
                        124,
                    ),
                ));
            }
        };
        if code == 0 {
            passed.insert(name.clone());
        }
        Some((took.mul_f64(self.factor), block(name, &reply.text, code)))
    }
}

fn block(name: &str, text: &str, code: i32) -> String {
    format!("{MARK}run {name}\n{text}\n{MARK}exit {code}\n")
}
