//! The ways in which edits may reach a job in spite of its snapshot, as far as its script and
//! arguments show them.

use std::collections::BTreeSet;
use std::path::Path;

use flow_slurm_client::Slurm;

use crate::code::{bash, read};
use crate::{Error, Job, Workplace};

const SCRIPT: &str = include_str!("gaps.sh");

/// The most paths of one kind that are checked. They must fit on a command line.
const MOST_PATHS: usize = 200;

/// The word after one of these is a folder that the job changes to.
const CHANGES_FOLDER: [&str; 3] = ["cd", "pushd", "--chdir"];

const SCRIPT_ENDINGS: [&str; 5] = ["py", "sh", "R", "jl", "pl"];

/// Each gap, in words.
#[derive(Default)]
pub(super) struct Gaps {
    /// Those through which the job may read the user's own tracked files.
    pub(super) leaks: Vec<String>,
    /// The scripts that it runs and that the snapshot does not hold.
    pub(super) untracked: Vec<String>,
}

impl Gaps {
    /// Looks at the job and at the repository `top`.
    pub(super) async fn find(
        slurm: &Slurm,
        top: &str,
        job: &Job,
        place: &Workplace,
    ) -> Result<Self, Error> {
        let words = words_of(job, place);
        let words = || words.iter().map(String::as_str);
        let workdir = job.workdir();
        let environments: Vec<String> = words()
            .filter_map(|word| Some(workdir.join(word.rsplit_once("/bin/")?.0)))
            .map(|path| path.to_string_lossy().into_owned())
            .collect();
        let named = words().filter(|word| Path::new(word).starts_with(top));
        let (entered, others): (Vec<_>, Vec<_>) = (std::iter::once("").chain(words()))
            .zip(words())
            .partition(|(before, _)| CHANGES_FOLDER.contains(before));
        let climbs =
            (others.iter().map(|(_, word)| *word)).filter(|word| Path::new(word).starts_with(".."));
        let scripts = words().filter(|word| {
            (word.rsplit_once('.')).is_some_and(|(_, ending)| SCRIPT_ENDINGS.contains(&ending))
        });
        let find = bash(SCRIPT)
            .env("TOP", top)
            .env("WORKDIR", workdir.to_string_lossy())
            .env(
                "ENVIRONMENTS",
                list(environments.iter().map(String::as_str)),
            )
            .env("NAMED", list(named))
            .env("ENTERED", list(entered.iter().map(|(_, word)| *word)))
            .env("CLIMBS", list(climbs))
            .env("SCRIPTS", list(scripts));

        let mut gaps = Self::default();
        for line in read(slurm, &find).await?.lines() {
            match line.split_once(' ') {
                Some(("editable", file)) => gaps.leaks.push(format!(
                    "an editable install would defeat the snapshot: {file} makes Python import from {top}; install the package without -e, or put its folder on PYTHONPATH"
                )),
                Some(("named", path)) => gaps.leaks.push(format!(
                    "the job names {path} by its full path, which defeats the snapshot; use a relative path or $SLURM_SUBMIT_DIR"
                )),
                Some(("climbs", path)) => gaps.leaks.push(format!(
                    "from an untracked folder, {path} leads to your own files, which defeats the snapshot; start the path at $SLURM_SUBMIT_DIR"
                )),
                Some(("outside", path)) => gaps.leaks.push(format!(
                    "{path} is in an untracked folder and runs from there, which defeats the snapshot; `git add` it"
                )),
                Some(("untracked", path)) => gaps.untracked.push(format!(
                    "{path} is not tracked, so the job runs it as it is when the job starts; `git add` puts it in the snapshot"
                )),
                _ => {}
            }
        }
        Ok(gaps)
    }
}

/// The words of the job's commands and arguments, with `.` for `$SLURM_SUBMIT_DIR`.
fn words_of(job: &Job, place: &Workplace) -> Vec<String> {
    let script = (job.text.as_deref().or(job.option("wrap"))).unwrap_or_default();
    let commands = script
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let plain = |word: &str| {
        word.replace(['"', '\''], "")
            .replace("${SLURM_SUBMIT_DIR}", ".")
            .replace("$SLURM_SUBMIT_DIR", ".")
    };
    (commands.chain(job.args.iter().map(String::as_str)))
        .flat_map(|line| line.split([' ', '\t', '\n', '=', ';', ':', '&', '(', ')']))
        .filter(|word| !word.is_empty())
        .map(|word| place.expand(&plain(word)))
        .collect()
}

/// One line for each path, without repeats.
fn list<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    let paths: BTreeSet<&str> = paths.collect();
    let paths: Vec<_> = paths.into_iter().take(MOST_PATHS).collect();
    paths.join("\n")
}
