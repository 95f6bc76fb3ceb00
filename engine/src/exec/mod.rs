//! The step `exec`.

mod attend;
mod output;
mod process;
mod survivors;
mod undo;

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Instant;

use indexmap::IndexMap;
use rustix::process::Pid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::attend::{Exited, attend};
use self::output::Captured;
use self::process::{Invocation, Processes, Reaper};
use self::survivors::Survivors;
use self::undo::{Undo, Undoer};
use crate::text::{shell_line, shorten};
use crate::{
    Files, Invalid, Lifetime, Outcome, Plan, PlanContext, Problem, Registry, StepContext, StepType,
};

pub(crate) fn register(registry: &mut Registry) {
    let reaper = Rc::new(Reaper::default());
    registry.add(Exec(Rc::clone(&reaper)));
    registry.add_remover(reaper);
    registry.add_remover(Undoer);
}

struct Exec(Rc<Reaper>);

/// Runs a command on this machine, in the workflow's folder. It really runs in a rehearsal too.
///
/// An exit code other than 0 is `fail`. A command that cannot start, times out or is killed by a
/// signal is `error`. What it leaves running in the background is ended with its group.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The program and its arguments. No shell reads them.
    argv: Option<Vec<Word>>,
    /// In place of `argv`: a script for `bash -e -o pipefail`. Pass values to it through `env`.
    script: Option<String>,
    /// Environment variables to add.
    #[serde(default)]
    env: IndexMap<String, Word>,
    /// A command that undoes this one when its group ends, even if this one failed or was stopped.
    undo: Option<Vec<Word>>,
    /// Read standard output as this format, into the output `json`.
    parse: Option<Format>,
}

/// Text, or a number or a boolean as it prints.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Word {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// Standard output, exactly, up to 1 MiB. All of it is in the evidence.
    stdout: String,
    /// Whether there was more. An expression that reads such a `stdout` is an error.
    stdout_truncated: bool,
    /// The exit code; 128 plus the signal's number if one killed it.
    code: i32,
    /// With `parse: json`, standard output as a value.
    json: Value,
}

impl Word {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Flag(flag) => flag.to_string(),
        }
    }
}

impl Params {
    fn invocation(&self, argv: Vec<String>, files: &Files) -> Invocation {
        let folder = files.path(".");
        Invocation {
            argv,
            env: self
                .env
                .iter()
                .map(|(name, value)| (name.clone(), value.text()))
                .collect(),
            folder: std::path::absolute(&folder).unwrap_or(folder),
        }
    }

    fn argv(&self) -> Vec<String> {
        match &self.script {
            // Without `-e`, a script could continue after a failed command and pass without
            // measuring anything.
            Some(script) => ["bash", "-e", "-o", "pipefail", "-c", script]
                .map(str::to_owned)
                .into(),
            None => words(self.argv.as_deref().unwrap_or_default()),
        }
    }
}

fn words(words: &[Word]) -> Vec<String> {
    words.iter().map(Word::text).collect()
}

impl StepType for Exec {
    const NAME: &'static str = "exec";
    const LITERAL: &'static [(&'static str, &'static str)] = &[(
        "script",
        "the value would be run as code: put it in `env`, and write \"$NAME\" here",
    )];
    type Params = Params;
    type Outputs = Outputs;

    fn validate(&self, params: &Params, _: &Files) -> Result<(), Invalid> {
        match (&params.argv, &params.script) {
            (None, None) => return Err(Invalid::new("", "`exec` needs `argv` or `script`")),
            (Some(_), Some(_)) => {
                return Err(Invalid::new(
                    "script",
                    "`exec` takes `argv` or `script`, not both",
                ));
            }
            (_, Some(script)) if script.trim().is_empty() => {
                return Err(Invalid::new(
                    "script",
                    "the script is empty, so it could not fail",
                ));
            }
            _ => {}
        }
        for (key, argv) in [("argv", &params.argv), ("undo", &params.undo)] {
            if argv
                .as_ref()
                .is_some_and(|argv| argv.first().is_none_or(|program| program.text().is_empty()))
            {
                return Err(Invalid::new(key, format!("`{key}` names no program")));
            }
        }
        match params
            .env
            .keys()
            .find(|name| name.is_empty() || name.contains(['=', '\0']))
        {
            Some(name) => Err(Invalid::new(
                "env",
                format!("`{name}` cannot name an environment variable"),
            )),
            None => Ok(()),
        }
    }

    fn plan(&self, params: Params, _: &PlanContext<'_>) -> Result<Plan<Outputs>, Problem> {
        let mut plan = Plan::action(if params.script.is_some() {
            "run the script with bash".to_owned()
        } else {
            format!("run {}", shell_line(&params.argv()))
        });
        plan.actions.extend(
            params
                .undo
                .map(|undo| format!("when its group ends, run {}", shell_line(&words(&undo)))),
        );
        Ok(plan)
    }

    async fn run(
        &self,
        params: Params,
        context: &StepContext,
    ) -> Result<Outcome<Outputs>, Problem> {
        let _real_time = context.real_time();
        let invocation = params.invocation(params.argv(), context.files());
        let program = if params.script.is_some() {
            "the script".to_owned()
        } else {
            format!("`{}`", shorten(&invocation.argv[0], 80))
        };
        let processes = Processes::of(context);
        let undo = params.undo.as_ref().map(|undo| Undo {
            step: context.identity().token(),
            invocation: params
                .invocation(words(undo), context.files())
                .marked_as_undo_of(&processes),
        });
        // The newest thing is removed first. A daemon is recorded ahead of the `undo`, so that an
        // `undo` such as `pg_ctl stop` still finds it running.
        let daemons = (undo.as_ref())
            .map(|_| context.own::<Rc<Reaper>>(&processes, Lifetime::Group))
            .transpose()?;
        let undo = undo
            .map(|undo| context.own::<Undoer>(&undo, Lifetime::Group))
            .transpose()?;
        let running = context.own::<Rc<Reaper>>(&processes, Lifetime::Step)?;
        let is_a_line = invocation.argv[0].contains(' ');
        let start = self.0.starter(invocation, &processes);
        let evidence = ["stdout", "stderr"].map(|name| context.evidence(name));
        let lost =
            |why: String| Problem::error("internal", format!("lost track of {program}: {why}"));
        let mark = processes.mark.clone();
        let see_through = move || {
            let began = Instant::now();
            start().map(|child| {
                let id = Pid::from_child(&child);
                (attend(child, evidence), Survivors::of(id, began, &mark))
            })
        };
        let ran = tokio::task::spawn_blocking(see_through)
            .await
            .map_err(|error| lost(error.to_string()))?;
        // If it was lost, it stays owned, and so is ended with its step.
        let (ran, survivors) = match ran {
            Ok((exited, left)) => (Ok(exited.map_err(|error| lost(error.to_string()))?), left),
            Err(error) => (Err(error), Survivors::None),
        };
        // By the time the processes are ended, their group id may have been reused, so they are
        // found by the marker in their environment.
        self.0.forget(&processes);
        if let Some(daemons) = daemons.filter(|_| survivors != Survivors::Detached) {
            context.disown(daemons);
        }
        if survivors != Survivors::None {
            context.own::<Rc<Reaper>>(&processes, Lifetime::Group)?;
        }
        context.disown(running);
        let Exited {
            status,
            mut stdout,
            mut stderr,
        } = ran.map_err(|error| {
            if let Some(undo) = undo {
                context.disown(undo);
            }
            let problem =
                Problem::error("cannot_start", format!("cannot start {program}: {error}"));
            if is_a_line {
                problem.with_fix("give each word its own item of `argv`, or use `script`")
            } else {
                problem
            }
        })?;
        match stdout.failure.take().or(stderr.failure.take()) {
            Some(problem) => Err(problem),
            None => Ok(judge(
                &program,
                status,
                &stdout,
                &stderr,
                params.parse.is_some(),
            )),
        }
    }
}

fn judge(
    program: &str,
    status: ExitStatus,
    stdout: &Captured,
    stderr: &Captured,
    wants_json: bool,
) -> Outcome<Outputs> {
    let parsed = wants_json.then(|| stdout.json());
    let last_words = stderr
        .last_line()
        .map(|line| format!(": {line}"))
        .unwrap_or_default();
    let verdict = match (status.code(), &parsed) {
        (None, _) => Err(Problem::error(
            "killed",
            format!(
                "{program} was killed by signal {}{last_words}",
                status.signal().unwrap_or_default()
            ),
        )),
        (Some(0), Some(Err(why))) => Err(Problem::error(
            "invalid_json",
            format!("the output of {program} is not JSON: {why}"),
        )),
        (Some(0), _) => Ok(format!("{program} exited 0")),
        (Some(code), _) => Err(Problem::fail(
            "exit_code",
            format!("{program} exited {code}{last_words}"),
        )),
    };
    let outputs = Outputs {
        stdout: stdout.text(),
        stdout_truncated: stdout.truncated,
        code: status
            .code()
            .unwrap_or(128 + status.signal().unwrap_or_default()),
        json: parsed.and_then(Result::ok).unwrap_or_default(),
    };
    Outcome::new(outputs, verdict)
}
