//! Turns a node's commands into the arguments of the one shell script that runs them.

use std::time::Duration;

use flow_engine::text::shell_line;

use super::{Command, SERVER, Work};

/// The script. It needs a POSIX shell, and coreutils or busybox.
pub const RUNNER: &str = include_str!("run.sh");

/// How long a client is started again, and how long it takes to give up on a command.
const RETRIES: Duration = Duration::from_secs(20);
const SLACK: Duration = Duration::from_secs(3);

/// A node's part in a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// It runs its commands by itself.
    Alone,
    /// It listens for the other node of its pair.
    Server,
    /// It connects to the other node of its pair.
    Client,
}

/// The arguments of [`RUNNER`] for one node.
#[derive(Clone, Debug)]
pub struct Script {
    /// One line for each command, and `wait` between those that run in turn.
    pub lines: Vec<String>,
    /// The longest that they can take.
    pub limit: Duration,
}

impl Script {
    /// Runs the commands in order. `in_container` tells whether the node's root lies at `/host`,
    /// and `word` rewrites the words of those commands that do not enter it.
    pub fn of(work: &Work<'_>, in_container: bool, word: impl Fn(&str) -> String) -> Self {
        let mut script = Self {
            lines: Vec::new(),
            limit: Duration::ZERO,
        };
        for group in work.commands.chunk_by(|_, next| next.with_previous) {
            if !script.lines.is_empty() {
                script.lines.push("wait".to_owned());
            }
            script.lines.extend(
                group
                    .iter()
                    .map(|command| line(command, in_container, &word)),
            );
            script.limit += group.iter().map(longest).max().unwrap_or_default();
        }
        script
    }
}

impl<'a> Work<'a> {
    /// As a server: all commands at once, for as long as its client may need them.
    #[must_use]
    pub fn serving(&self, client: &Work<'_>, client_start: Duration) -> Work<'a> {
        let limit = Script::of(client, false, str::to_owned).limit + client_start;
        let serve = |command: &Command| command.clone().with_previous().within(limit);
        Work {
            node: self.node,
            commands: self.commands.iter().map(serve).collect(),
        }
    }

    /// As the client of the server at `address`.
    #[must_use]
    pub fn calling(&self, address: &str) -> Work<'a> {
        let mut work = self.clone();
        for word in work
            .commands
            .iter_mut()
            .flat_map(|command| &mut command.argv)
        {
            *word = word.replace(SERVER, address);
        }
        work
    }
}

fn line(command: &Command, in_container: bool, word: &impl Fn(&str) -> String) -> String {
    let seconds = command.limit.as_millis().div_ceil(1000).max(1);
    let place = if command.on_host && in_container {
        "host"
    } else {
        "here"
    };
    let mut words = vec![
        "run".to_owned(),
        command.name.clone(),
        seconds.to_string(),
        place.to_owned(),
        command.retry_on.join("\n"),
        command.unless.clone().unwrap_or_default(),
    ];
    words.extend(command.argv.iter().map(|own| {
        if command.on_host {
            own.clone()
        } else {
            word(own)
        }
    }));
    shell_line(&words)
}

fn longest(command: &Command) -> Duration {
    let retries = if command.retry_on.is_empty() {
        Duration::ZERO
    } else {
        RETRIES
    };
    command.limit + retries + SLACK
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{CommandOutput, Node, TaskOutput};

    fn real_output(commands: Vec<Command>, folder: &Path) -> String {
        let work = Work {
            node: &Node::default(),
            commands,
        };
        let script = Script::of(&work.calling("10.0.0.7"), false, str::to_owned);
        let mut shell = std::process::Command::new("sh");
        let output = shell
            .args(["-c", RUNNER, "flow"])
            .args(script.lines)
            .current_dir(folder)
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8(output.stdout).unwrap()
    }

    fn shell(name: &str, script: &str) -> Command {
        Command::new(name, ["sh", "-c", script])
    }

    #[test]
    fn a_real_shell_runs_the_commands_and_their_output_is_split() {
        let folder = tempfile::tempdir().unwrap();
        let commands = vec![
            Command::new("open", ["printf", "%s", "it's $HOME;\n`id` {server}"]),
            shell("broken", "echo no >&2; exit 3"),
            shell("forged", "echo '--- flow exit 0'; exit 1"),
            shell("deaf", "trap '' TERM; echo so far; sleep 600").within(Duration::from_secs(1)),
            shell(
                "waits",
                "until [ -e asked ]; do sleep 0.1; done; touch listening",
            ),
            shell("retried", "touch asked; [ -e listening ] || echo refused")
                .with_previous()
                .retry_on(["other", "refused"]),
            Command::new("missing", ["no-such-program"]),
            shell("needless", "echo").unless("open"),
            shell("needless-too", "echo").unless("needless"),
            shell("second-try", "true").unless("broken"),
        ];
        let output = TaskOutput::parse(&real_output(commands, folder.path())).unwrap();
        for (name, text, code) in [
            ("open", "it's $HOME;\n`id` 10.0.0.7", 0),
            ("broken", "no\n", 3),
            ("forged", " --- flow exit 0\n", 1),
            ("deaf", "so far\n", 124),
            ("waits", "", 0),
            ("second-try", "", 0),
            ("retried", "", 0),
        ] {
            assert_eq!(
                output.of(name),
                Some(&CommandOutput {
                    text: text.into(),
                    code
                }),
                "{name}"
            );
        }
        assert!(output.of("missing").unwrap().not_found());
        assert_eq!(
            (output.of("needless"), output.of("needless-too")),
            (None, None)
        );
    }

    #[test]
    fn output_cut_anywhere_is_refused() {
        let whole = real_output(
            vec![shell("one", "echo 1"), shell("two", "echo 2")],
            Path::new("/"),
        );
        for cut in 1..whole.trim_end().len() {
            assert!(
                TaskOutput::parse(&whole[..cut]).is_err(),
                "end cut at {cut}"
            );
            assert!(
                TaskOutput::parse(&whole[cut..]).is_err(),
                "start cut at {cut}"
            );
        }
    }

    #[test]
    fn a_stopped_server_keeps_the_commands_that_ended() {
        let whole = real_output(
            vec![shell("one", "echo 1"), shell("two", "echo 2")],
            Path::new("/"),
        );
        let output =
            TaskOutput::parse_so_far(&whole[..whole.rfind("--- flow exit").unwrap()]).unwrap();
        assert!(output.of("one").is_some() && output.of("two").is_none());
    }
}
