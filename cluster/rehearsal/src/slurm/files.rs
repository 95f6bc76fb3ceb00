//! The logs of batch jobs, which are the only files on the simulated login node.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use flow_slurm_client::{JobId, Workload};

use super::arguments::{Answer, Reply};
use super::job::{Job, Script, State};

/// What `%a` becomes outside an array.
const NO_TASK: u32 = 4_294_967_294;

#[derive(Default)]
pub(super) struct Files(HashMap<PathBuf, String>);

impl Files {
    /// Writes what a job has printed, once it has ended. `node` is the first of its nodes.
    pub(super) fn write_logs(&mut self, job: &Job, node: &str) {
        let Script::Work(work) = &job.script else {
            return;
        };
        let options = &job.submission.options;
        let default = match job.id {
            JobId::Task(..) => "slurm-%A_%a.out",
            _ => "slurm-%j.out",
        };
        let output = options.get("output").unwrap_or(default);
        let error = options.get("error").unwrap_or(output);
        let folder = Path::new(&job.submission.dir).join(options.get("chdir").unwrap_or_default());
        let [output, error] = [output, error].map(|name| folder.join(file_name(name, job, node)));
        if options.get("open-mode") != Some("append") {
            self.0.remove(&output);
            self.0.remove(&error);
        }
        self.0.entry(output).or_default().push_str(&work.stdout);
        let last_words = match job.state {
            State::OutOfMemory => format!(
                "slurmstepd: error: Detected 1 oom_kill event in StepId={}.batch. Some of the step tasks have been OOM Killed.\n",
                job.number
            ),
            _ => String::new(),
        };
        self.0.entry(error).or_default().push_str(&last_words);
    }

    /// Answers `head -c BYTES -- FILE`, and the same with `tail`.
    pub(super) fn read(&self, program: &str, args: &[String]) -> Answer {
        let usage = || {
            Reply::error(format!(
                "{program}: a rehearsal takes only -c BYTES -- FILE"
            ))
        };
        let [_, bytes, _, path] = args else {
            return Err(usage());
        };
        let bytes: usize = bytes.parse().map_err(|_| usage())?;
        let text = self.0.get(Path::new(path)).ok_or_else(|| {
            Reply::error(format!(
                "{program}: cannot open '{path}' for reading: No such file or directory"
            ))
        })?;
        let (text, bytes) = (text.as_bytes(), bytes.min(text.len()));
        let part = match program {
            "head" => &text[..bytes],
            _ => &text[text.len() - bytes..],
        };
        Ok(String::from_utf8_lossy(part).into_owned())
    }
}

/// Fills in a pattern such as `%x-%4j.out`, as the section "filename pattern" of sbatch's manual says.
fn file_name(pattern: &str, job: &Job, node: &str) -> String {
    let mut name = String::new();
    let mut letters = pattern.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter != '%' {
            name.push(letter);
            continue;
        }
        let digits: String = std::iter::from_fn(|| letters.next_if(char::is_ascii_digit)).collect();
        let width = digits.parse().unwrap_or(0).min(10);
        let padded = |number: u64| format!("{number:0width$}");
        let value = match (letters.next(), &job.id) {
            (Some('j' | 'J'), _) => padded(job.number),
            (Some('A'), id) => padded(id.job()),
            (Some('a'), JobId::Task(_, task)) => padded((*task).into()),
            (Some('a'), _) => padded(NO_TASK.into()),
            (Some('n' | 't'), _) => padded(0),
            (Some('N'), _) => node.to_owned(),
            (Some('s'), _) => "batch".to_owned(),
            (Some('u'), _) => Workload::USER.to_owned(),
            (Some('x'), _) => job.submission.name().to_owned(),
            (Some('%') | None, _) => "%".to_owned(),
            (Some(other), _) => format!("%{other}"),
        };
        name.push_str(&value);
    }
    name
}
