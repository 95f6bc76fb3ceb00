//! Splits what a task's script printed into the output of each command.

use flow_engine::text::shorten;
use flow_engine::{Problem, StepContext};

use super::{Command, Part, Rehearsal};

/// Starts every line that the script itself prints.
const MARK: &str = "--- flow ";

/// What a task printed on one node.
#[derive(Clone, Debug)]
pub struct TaskOutput {
    /// The name of the step's evidence file that holds all of it.
    pub evidence: String,
    commands: Vec<(String, CommandOutput)>,
}

/// What one command of a task printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandOutput {
    /// Its output and its errors.
    pub text: String,
    /// Its exit code.
    pub code: i32,
}

impl CommandOutput {
    /// Whether it was stopped at its time limit.
    pub fn timed_out(&self) -> bool {
        self.code == 124
    }

    /// Whether there is no such program.
    pub fn not_found(&self) -> bool {
        self.code == 127
    }
}

impl TaskOutput {
    /// The output of the command with this name.
    pub fn of(&self, name: &str) -> Option<&CommandOutput> {
        self.commands
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, output)| output)
    }

    /// Reads what a node printed in its part of a task.
    pub fn read(output: &str, part: Part) -> Result<Self, Problem> {
        if part == Part::Server {
            Self::parse_so_far(output)
        } else {
            Self::parse(output)
        }
    }

    /// Like [`Self::read`], and stores the text as the evidence file `name`, complete or not.
    pub fn store(
        output: &str,
        part: Part,
        name: String,
        context: &StepContext,
    ) -> Result<Self, Problem> {
        context.evidence(&name).append(output.as_bytes())?;
        Ok(Self {
            evidence: name,
            ..Self::read(output, part)?
        })
    }

    /// Puts in what the user said that their own commands print in a rehearsal.
    pub(crate) fn with_rehearsal_texts(mut self, commands: &[Command]) -> Result<Self, Problem> {
        for (name, output) in &mut self.commands {
            let command = commands.iter().find(|command| command.name == *name);
            match command.map(|command| &command.rehearsal) {
                Some(Rehearsal::Text(text)) => (output.text, output.code) = (text.clone(), 0),
                Some(Rehearsal::Unknown) if output.not_found() => return Err(not_rehearsed()),
                _ => {}
            }
        }
        Ok(self)
    }

    /// Refuses output that lacks its beginning or its end, because part of it was lost.
    pub(super) fn parse(output: &str) -> Result<Self, Problem> {
        match Self::split(output) {
            Some((parsed, true)) => Ok(parsed),
            _ => Err(incomplete(output)),
        }
    }

    /// The commands that have ended, of a script that may still run.
    pub(super) fn parse_so_far(output: &str) -> Result<Self, Problem> {
        Self::split(output)
            .map(|(parsed, _)| parsed)
            .ok_or_else(|| incomplete(output))
    }

    /// The commands whose output is complete, and whether the end marker follows them.
    fn split(output: &str) -> Option<(Self, bool)> {
        let mut lines = output.lines();
        lines.find(|line| line.strip_prefix(MARK) == Some("begin"))?;
        let mut commands = Vec::new();
        // Between commands there may be the shell's own notices, such as `Terminated`.
        let ended = loop {
            match lines.find_map(|line| line.strip_prefix(MARK)) {
                Some("end") => break true,
                Some(mark) if let Some(command) = command(mark, &mut lines) => {
                    commands.push(command);
                }
                _ => break false,
            }
        };
        Some((
            Self {
                evidence: String::new(),
                commands,
            },
            ended,
        ))
    }
}

fn command<'a>(
    mark: &str,
    lines: &mut impl Iterator<Item = &'a str>,
) -> Option<(String, CommandOutput)> {
    let name = mark.strip_prefix("run ")?;
    let mut text = Vec::new();
    loop {
        let line = lines.next()?;
        let Some(mark) = line.strip_prefix(MARK) else {
            text.push(line);
            continue;
        };
        let code = mark.strip_prefix("exit ")?.parse().ok()?;
        return Some((
            name.to_owned(),
            CommandOutput {
                text: text.join("\n"),
                code,
            },
        ));
    }
}

pub(crate) fn not_rehearsed() -> Problem {
    Problem::unsupported("not_rehearsed", "a rehearsal does not know this command")
        .with_fix("say what it would print, with the key `rehearsal`")
}

fn incomplete(output: &str) -> Problem {
    Problem::error(
        "incomplete_log",
        format!(
            "the probe's output is incomplete: {:?}",
            shorten(output.trim(), 200)
        ),
    )
}
