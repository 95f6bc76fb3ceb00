//! Adds `flow`'s start-up commands to a job, while changing its script as little as possible.
//!
//! These commands record the state of the repository and enter the job's snapshot. In a later hop
//! of an array, they also restore the variables that give the original array's size.

use std::fmt::Write;

use flow_slurm_client::{Command, Sbatch, Script, Slurm, quote};

use super::snapshot::{self, COPY_LIMIT};
use super::starts::FROZEN;
use super::{Code, read, tree};
use crate::{Chain, Error};

/// Older kernels cut a `#!` line at this length.
const LONGEST_FIRST_LINE: usize = 127;

/// A script's `#!` line.
struct Interpreter<'a> {
    line: &'a str,
}

impl<'a> Interpreter<'a> {
    fn of(text: &'a str) -> Self {
        let line = text.lines().next().unwrap_or_default();
        Self {
            line: line.trim_start_matches("#!").trim(),
        }
    }

    fn name(&self) -> &'a str {
        let mut names = self.line.split_whitespace();
        names
            .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))
            .and_then(|path| path.rsplit('/').next())
            .unwrap_or_default()
    }

    fn is_shell(&self) -> bool {
        ["sh", "bash", "dash", "ksh", "zsh"].contains(&self.name())
    }

    /// A login shell's profile may set `BASH_ENV` anew, and some other modes ignore it.
    fn reads_bash_env(&self) -> bool {
        let mut flags = self
            .line
            .split_whitespace()
            .filter(|word| word.starts_with('-'));
        self.name() == "bash" && !flags.any(|flag| flag.contains(['l', 'p', 'i']))
    }

    /// The line as a shell command. The kernel passes all that follows the program as one argument.
    fn command(&self) -> String {
        let words = self.line.splitn(2, [' ', '\t']).map(str::trim);
        words.map(quote).collect::<Vec<_>>().join(" ")
    }
}

/// The comments before a script's first command, among which are its `#SBATCH` lines, and the rest.
fn split_header(text: &str) -> (&str, &str) {
    let lines = text.split_inclusive('\n');
    let header = lines.take_while(|line| line.trim().is_empty() || line.trim().starts_with('#'));
    text.split_at(header.map(str::len).sum())
}

/// Puts `command` on the line of the script's first command, so that no line number moves.
fn before_first_command(text: &str, command: &str) -> String {
    match split_header(text) {
        (header, "") => format!("{header}\n{command}\n"),
        (header, rest) => format!("{header}{command}; {rest}"),
    }
}

fn with_first_line(text: &str, line: &str) -> String {
    format!("{line}\n{}", text.split_once('\n').unwrap_or_default().1)
}

/// Shell commands that write each file into `folder`.
fn write_files(folder: &str, files: &[(&str, String)]) -> String {
    let mut script = format!("set -e\nmkdir -p {0}\ncd {0}\n", quote(folder));
    for (name, text) in files {
        let _ = writeln!(script, "printf %s {} >{name}", quote(text));
    }
    script
}

fn record_command(folder: &str) -> String {
    format!(
        "env -u BASH_ENV timeout 60 bash {} </dev/null >/dev/null 2>&1 || :",
        quote(&format!("{folder}/record"))
    )
}

impl Chain {
    /// The script's text, as sbatch would make it from `--wrap` too.
    fn script_text(&self) -> String {
        let wrapped = || {
            format!(
                "#!/bin/sh\n{}\n",
                self.job.option("wrap").unwrap_or_default()
            )
        };
        self.job.text.clone().unwrap_or_else(wrapped)
    }

    /// The original array's size and bounds, as `NAME=value` words. A later hop has only some of
    /// the tasks. A script that picks its share of the data from these variables would otherwise
    /// pick a different share.
    fn array_variables(&self) -> Option<String> {
        let tasks = self.job.array()?.tasks;
        let step = self.job.option("array")?.split(['%', ',']).next()?;
        let step = step.split_once(':').map_or("1", |(_, step)| step);
        Some(format!(
            "SLURM_ARRAY_TASK_COUNT={} SLURM_ARRAY_TASK_MIN={} SLURM_ARRAY_TASK_MAX={} SLURM_ARRAY_TASK_STEP={}",
            tasks.len(),
            tasks.first()?,
            tasks.last()?,
            step.parse::<u32>().ok()?
        ))
    }

    /// The files of the chain's folder, by name.
    fn folder_files(&self, code: &Code) -> Vec<(&'static str, String)> {
        let folder = code.folder(&self.id);
        let record = format!(
            "cd {} && name=$FLOW_HOP.$SLURM_JOB_ID.${{SLURM_RESTART_COUNT:-0}} &&\n\
             bash tree.sh {} {} \"{}.$FLOW_HOP\" >\"new.$name\" && mv \"new.$name\" \"start.$name\"\n",
            quote(&folder),
            quote(&code.top),
            quote(&code.commit),
            self.id
        );
        let (restore, own) = match code.bash_env.as_deref().map(quote) {
            Some(own) => (
                format!("BASH_ENV={own}"),
                format!("[ ! -r {own} ] || . {own}\n"),
            ),
            None => ("unset BASH_ENV".to_owned(), String::new()),
        };
        let record_it = record_command(&folder);
        // A site's sbatch may be a bash script too, which must pass the variable on.
        let bash_env =
            format!("if [ -n \"${{SLURM_JOB_ID:-}}\" ]; then\n{restore}\n{record_it}\nfi\n{own}");
        let launch = format!(
            "{record_it}\n[ \"$FLOW_HOP\" = 0 ] || set -- {0} {1} \"$@\"\n\
             [ \"$FLOW_HOP\" != 0 ] || set -- {1} \"$@\"\nexec env \"$@\"\n",
            self.array_variables().unwrap_or_default(),
            Interpreter::of(&self.script_text()).command()
        );
        vec![
            ("tree.sh", tree::SCRIPT.to_owned()),
            ("record", record),
            ("bash-env", bash_env),
            ("launch", launch),
        ]
    }

    /// Makes the chain's folder on the cluster. Without a snapshot this is allowed to fail, as in a
    /// read-only repository. The files are then compared when the job has ended.
    pub(crate) async fn make_folder(&mut self, slurm: &Slurm) -> Result<(), Error> {
        let Some(code) = &self.code else {
            return Ok(());
        };
        let (mut files, mut freeze) = (self.folder_files(code), String::new());
        if let Some(snapshot) = &code.snapshot {
            files.push(("snapshot.sh", snapshot::SCRIPT.to_owned()));
            files.push(("script", self.script_text()));
            freeze = format!(
                "{} {} {} </dev/null\nFLOW_HOP={FROZEN} bash record </dev/null\n",
                code.snapshot_command(&self.id, "freeze"),
                quote(&self.job.workdir().to_string_lossy()),
                quote(&snapshot.commit)
            );
        }
        let script = write_files(&code.folder(&self.id), &files) + &freeze;
        let make = Command::new("bash").without("BASH_ENV").stdin(script);
        let made = match read(slurm, &make.limit(COPY_LIMIT)).await {
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) if code.snapshot.is_some() => {
                return Err(Error::Invalid(format!(
                    "the snapshot cannot be made: {error}"
                )));
            }
            made => made.is_ok(),
        };
        if let Some(code) = &mut self.code {
            code.has_folder = made;
        }
        Ok(())
    }

    /// A wrapper script that has the same `#SBATCH` lines as the user's script, and runs that
    /// script from the snapshot.
    fn snapshot_script(&self, array: Option<&str>) -> Option<String> {
        let (code, text) = (self.code.as_ref()?, self.script_text());
        let (snapshot, folder) = (code.snapshot.as_ref()?, code.folder(&self.id));
        let lines = [
            Some(with_first_line(split_header(&text).0, "#!/bin/bash")),
            (!snapshot.leaks.is_empty()).then(|| record_command(&folder)),
            array.map(|variables| format!("export {variables}")),
            Some(format!(
                "exec {} {} {} \"$@\"\n",
                code.snapshot_command(&self.id, "run"),
                Interpreter::of(&text).command(),
                quote(&format!("{folder}/script"))
            )),
        ];
        Some(lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
    }

    /// Adds the start-up commands to the current hop's submission.
    pub(crate) fn add_startup_commands(&self, sbatch: &mut Sbatch) {
        let text = self.script_text();
        let interpreter = Interpreter::of(&text);
        let array = self
            .array_variables()
            .filter(|_| self.progress.current.number > 0);
        if let Some(script) = self.snapshot_script(array.as_deref()) {
            return self.submit_as_text(sbatch, script);
        }
        let code = self.code.as_ref().filter(|code| code.has_folder);
        let mut folder = code.map(|code| code.folder(&self.id));
        // `BASH_ENV` is preferred, because it leaves the script's path in Slurm's `Command`, where
        // some scripts look it up.
        if interpreter.reads_bash_env()
            && !self.job.has("export-file")
            && self.job.option("export").is_none_or(|list| list == "ALL")
            && let Some(folder) = folder.take_if(|folder| !folder.contains(['$', '`', '\\', '"']))
        {
            let hook = format!("{folder}/bash-env");
            sbatch.env.push(("BASH_ENV".to_owned(), hook));
        }
        folder.take_if(|_| self.job.path.is_some() && text.contains("Command"));
        let launcher = (folder.as_ref())
            .map(|folder| format!("#!/bin/sh {folder}/launch"))
            .filter(|line| line.len() <= LONGEST_FIRST_LINE);
        let changed = match (array, launcher) {
            (array, _) if interpreter.is_shell() => {
                let commands = [
                    folder.as_deref().map(record_command),
                    array.map(|variables| format!("export {variables}")),
                ];
                let commands: Vec<String> = commands.into_iter().flatten().collect();
                (!commands.is_empty()).then(|| before_first_command(&text, &commands.join("; ")))
            }
            // This is limited to Python. Perl, for example, would read the new first line and start
            // the launcher again, for ever.
            (_, Some(launcher)) if interpreter.name().starts_with("python") => {
                Some(with_first_line(&text, &launcher))
            }
            (Some(variables), _) => Some(with_first_line(
                &text,
                &format!("#!/usr/bin/env -S {variables} {}", interpreter.line),
            )),
            (None, _) => None,
        };
        if let Some(text) = changed {
            self.submit_as_text(sbatch, text);
        }
    }

    /// Has sbatch read the script from standard input, under the name that it would have had.
    pub(crate) fn submit_as_text(&self, sbatch: &mut Sbatch, text: String) {
        sbatch.flags.retain(|flag| !flag.starts_with("--wrap="));
        let name = format!("--job-name={}", self.job.name());
        if !sbatch.flags.contains(&name) {
            sbatch.flags.insert(0, name);
        }
        sbatch.script = Script::Text(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_errand_moves_no_line_and_hides_no_directive() {
        assert_eq!(
            before_first_command("#!/bin/sh\n\n#SBATCH -t1\nif a; then\nb\nfi\n", "x"),
            "#!/bin/sh\n\n#SBATCH -t1\nx; if a; then\nb\nfi\n"
        );
        assert_eq!(before_first_command("#!/bin/sh", "x"), "#!/bin/sh\nx\n");
    }

    #[test]
    fn the_interpreter_is_known_in_each_spelling() {
        for (line, name, reads_bash_env) in [
            ("#!/bin/bash", "bash", true),
            ("#! /usr/bin/env -S bash -eu", "bash", true),
            ("#!/bin/bash --login", "bash", false),
            ("#!/bin/bash -el", "bash", false),
            ("#!/usr/bin/env python3", "python3", false),
        ] {
            let found = Interpreter::of(line);
            assert_eq!(
                (found.name(), found.reads_bash_env()),
                (name, reads_bash_env)
            );
        }
    }
}
