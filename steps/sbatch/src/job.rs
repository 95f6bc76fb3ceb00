//! A job, resolved from what the user asked for and where they asked for it.

use std::collections::BTreeMap;

use flow_slurm_client::{Indices, Minutes, Slurm};
use serde::{Deserialize, Serialize};

use crate::identity::{Identity, hash, without_swept_values};
use crate::{Error, Workplace};
use flow_slurm_client::{Memory, MemoryPer, Options, Workload, directives, option_of_variable};

/// Variables that sbatch reads and that `flow` must know of. They are turned into flags.
const READ_BY_SBATCH: &str = "ACCOUNT ARRAY_INX CLUSTERS ERROR EXPORT GPUS GPUS_PER_NODE GRES JOB_NAME MEM_PER_CPU \
    MEM_PER_GPU MEM_PER_NODE OPEN_MODE OUTPUT PARTITION QOS RESERVATION TIMELIMIT";

/// Options that shape sbatch's answer, which is `flow`'s to read.
const OUTPUT_OPTIONS: [&str; 3] = ["parsable", "quiet", "wait"];

/// What the user asked for. The layers of options are listed strongest first; the script's own
/// lines rank between `overrides` and `defaults`.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The script as the user named it. None with `--wrap`.
    pub script: Option<String>,
    /// The script's text and its place here, for one that is not on the cluster.
    pub sent: Option<(String, String)>,
    /// The script's arguments.
    pub args: Vec<String>,
    /// The command line.
    pub flags: Options,
    /// A target's options, and cluv's.
    pub overrides: Options,
    /// The options in `flow`'s settings.
    pub defaults: Options,
    /// Variables for the job.
    pub env: BTreeMap<String, String>,
    /// The name under which the cluster's history is kept.
    pub cluster: String,
    /// The ssh host.
    pub host: Option<String>,
}

/// All that is needed to submit a job again, by any process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The ssh host.
    pub host: Option<String>,
    /// The name under which the cluster's history is kept.
    pub cluster: String,
    /// The folder that sbatch runs in.
    pub dir: String,
    /// The user on the cluster.
    pub user: String,
    /// The commit checked out there.
    pub commit: Option<String>,
    /// The script's path on the cluster.
    pub path: Option<String>,
    /// Its text when first submitted, so that an edit does not change a later hop.
    pub text: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables for the job.
    pub env: BTreeMap<String, String>,
    /// The options passed as flags.
    pub flags: Options,
    /// The script's own options.
    pub directives: Options,
    /// The memory asked for at first.
    pub memory: Option<Memory>,
    /// The names of its history.
    pub identity: Identity,
}

/// A resolved job, with what the user should know about it.
#[derive(Debug)]
pub struct Resolved {
    /// The job.
    pub job: Job,
    /// Whether its memory was given on the command line, where it beats any estimate.
    pub memory_is_fixed: bool,
    /// The key that cluv gives the same job.
    pub cluv_key: Option<String>,
    /// Settings that were set aside, and why.
    pub notes: Vec<String>,
}

impl Resolved {
    /// Files the job under `key`, with all other jobs of that key and with none of its script's.
    pub fn file_under(&mut self, key: &str) -> Result<(), Error> {
        self.job.identity = self.job.identity.named(key).map_err(Error::Invalid)?;
        self.cluv_key = None;
        Ok(())
    }
}

impl Request {
    /// Settles every option. Anything that can be found wrong without Slurm is found here.
    pub fn resolve(self, place: &Workplace) -> Result<Resolved, Error> {
        let script = place.script.as_ref().or(self.sent.as_ref());
        let name = self.script.as_deref().unwrap_or("--wrap");
        self.check_source(script, place)?;
        let directives = script
            .map_or_else(|| Ok(Options::default()), |(_, text)| directives(text))
            .map_err(|(line, cause)| Error::Invalid(format!("{name}:{line}: {cause}")))?;

        let mut notes = Vec::new();
        let (inherited, mut env) = inherit(place, &directives, &mut notes);
        env.extend(self.env.clone());
        let overrides = self.overrides_for(&directives, &mut notes);
        let mut flags = inherited
            .under(&self.defaults)
            .yielding_to(&directives)
            .under(&overrides)
            .under(&self.flags);
        for option in OUTPUT_OPTIONS {
            flags.remove(option);
        }
        notes.extend(misspelt_options(&directives.under(&flags)));
        let memory = settle_memory(&flags, &directives)
            .map_err(|cause| Error::Invalid(format!("{name}: {cause}")))?;
        if let (None, Some((path, _)), false) = (
            &place.script,
            script,
            directives.under(&flags).has("job-name"),
        ) {
            flags.set("job-name", file_name(path));
        }

        let commit = place.repository.as_ref().map(|(commit, _)| commit.clone());
        let args = || self.args.iter().map(String::as_str);
        let cluv_key = commit.as_deref().map(|commit| {
            hash(
                [name.trim_start_matches("./"), commit]
                    .into_iter()
                    .chain(args()),
            )
        });
        let job = Job {
            identity: self.identity(script, place, shape(&directives.under(&flags), memory)),
            cluster: directives
                .under(&flags)
                .get("clusters")
                .map_or(self.cluster, str::to_owned),
            host: self.host,
            dir: place.dir.clone(),
            user: place.user.clone(),
            path: place.script.as_ref().map(|(path, _)| path.clone()),
            text: script.map(|(_, text)| text.clone()),
            args: self.args,
            commit,
            env,
            flags,
            directives,
            memory,
        };
        job.check().map_err(Error::Invalid)?;
        Ok(Resolved {
            job,
            memory_is_fixed: self.flags.decides("mem"),
            cluv_key,
            notes,
        })
    }

    fn check_source(
        &self,
        script: Option<&(String, String)>,
        place: &Workplace,
    ) -> Result<(), Error> {
        let on_host = self
            .host
            .as_ref()
            .map_or(String::new(), |host| format!(" on {host}, nor here"));
        Err(Error::Invalid(
            match (&self.script, script, self.flags.has("wrap")) {
                (Some(name), _, true) => format!("give either {name} or --wrap, not both"),
                (None, _, false) => "no script was given".to_owned(),
                (Some(name), None, _) => {
                    format!("there is no script {name} in {}{on_host}", place.dir)
                }
                (Some(name), Some((_, text)), _) if !text.starts_with("#!") => {
                    let mark = if text.starts_with('\u{feff}') {
                        ", with no byte order mark before it"
                    } else {
                        ""
                    };
                    format!(
                        "{name}:1: a batch script starts with a line such as `#!/bin/bash`{mark}"
                    )
                }
                (Some(name), Some((_, text)), _) if let Some(at) = text.find("\r\n") => {
                    let line = text[..at].matches('\n').count() + 1;
                    format!(
                        "{name}:{line}: sbatch refuses Windows line ends; save the script with Unix ones"
                    )
                }
                _ => return Ok(()),
            },
        ))
    }

    /// A configured memory request of another form than the script's would make sbatch fail.
    fn overrides_for(&self, directives: &Options, notes: &mut Vec<String>) -> Options {
        let mut overrides = self.overrides.clone();
        for option in MemoryPer::ALL.map(MemoryPer::option) {
            if overrides.has(option) && directives.decides(option) && !directives.has(option) {
                overrides.remove(option);
                notes.push(format!("the configured --{option} is ignored, because the script asks for memory in another form"));
            }
        }
        overrides
    }

    fn identity(
        &self,
        script: Option<&(String, String)>,
        place: &Workplace,
        shape: String,
    ) -> Identity {
        let wrapped = self.flags.get("wrap").unwrap_or_default();
        let (path, text) = script.map_or((&*place.dir, wrapped), |(path, text)| (path, text));
        let (commit, top) = place
            .repository
            .as_ref()
            .map_or(("", ""), |(commit, top)| (commit, top));
        // Two checkouts of one commit give the same key.
        let in_repository = path.strip_prefix(top).unwrap_or(path);
        let args = || self.args.iter().map(String::as_str);
        Identity {
            key: hash([in_repository, text, commit].into_iter().chain(args())),
            family: Some(hash([path, wrapped].into_iter().chain(args()))),
            shape: Some(shape),
            sweep: Some(hash([path].into_iter().chain(without_swept_values(
                wrapped.split_whitespace().chain(args()),
            )))),
            script: script.map(|(path, _)| hash([path.as_str()])),
        }
    }
}

/// Splits the login node's `SBATCH_*` variables into options and variables to pass on. sbatch
/// lets them beat the script's lines without a word; here the script wins.
fn inherit(
    place: &Workplace,
    directives: &Options,
    notes: &mut Vec<String>,
) -> (Options, BTreeMap<String, String>) {
    let (mut options, mut env) = (Options::default(), BTreeMap::new());
    for (variable, value) in &place.env {
        let Some(suffix) = variable.strip_prefix("SBATCH_") else {
            continue;
        };
        let is_read = READ_BY_SBATCH.split_whitespace().any(|read| read == suffix);
        match option_of_variable(variable) {
            _ if suffix == "MEM" => {
                notes
                    .push("SBATCH_MEM is no variable of Slurm's, and is ignored; use --mem".into());
            }
            Some((option, _)) if OUTPUT_OPTIONS.contains(&option) => {}
            Some((option, _)) if directives.decides(option) => {
                notes.push(format!(
                    "{variable}={value} is ignored, because it ranks below the script's own line for that"
                ));
            }
            Some((option, _)) if is_read && !value.is_empty() => {
                let mut one = Options::default();
                one.set(option, value);
                options = options.under(&one);
            }
            _ => drop(env.insert(variable.clone(), value.clone())),
        }
    }
    (options, env)
}

/// A note for each unknown option whose name is close to that of a known one.
fn misspelt_options(options: &Options) -> impl Iterator<Item = String> {
    options.unknown().filter_map(|name| {
        let hint = flow_engine::suggestion(name, Options::known_names())
            .filter(|hint| hint.starts_with("did you mean"))?;
        Some(format!(
            "flow knows no sbatch option `{name}`, and passes it on; {hint}"
        ))
    })
}

fn settle_memory(flags: &Options, directives: &Options) -> Result<Option<Memory>, String> {
    if flags.parts().max(directives.parts()) > 1 {
        return Ok(None);
    }
    match (Memory::in_options(flags)?, Memory::in_options(directives)?) {
        (Some(flag), Some(line)) if flag.per != line.per => Err(format!(
            "the script asks for {line}, which excludes --{}; give --{} instead",
            flag.per.option(),
            line.per.option()
        )),
        (flag, line) => Ok(flag.or(line)),
    }
}

/// CPUs and GPUs are part of the shape only where memory is counted by them.
fn shape(options: &Options, memory: Option<Memory>) -> String {
    let counted_by: &[(&str, &str)] = match memory.map(|memory| memory.per) {
        Some(MemoryPer::Cpu) => &[
            ("c", "cpus-per-task"),
            ("C", "cpus-per-gpu"),
            ("G", "gpus"),
            ("r", "gres"),
        ],
        Some(MemoryPer::Gpu) => &[
            ("G", "gpus"),
            ("g", "gpus-per-node"),
            ("t", "gpus-per-task"),
            ("r", "gres"),
        ],
        Some(MemoryPer::Node) | None => &[],
    };
    let mut shape = format!("N{}", options.get("nodes").unwrap_or("1"));
    for (letter, option) in [("n", "ntasks"), ("p", "ntasks-per-node")]
        .iter()
        .chain(counted_by)
    {
        if let Some(value) = options.get(option).filter(|value| *value != "1") {
            shape.extend([letter, value]);
        }
    }
    shape.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Job {
    /// The value of an option: its flag's, or else the script's.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.flags.get(name).or_else(|| self.directives.get(name))
    }

    /// Whether an option is set by a flag or by the script.
    pub fn has(&self, name: &str) -> bool {
        self.flags.has(name) || self.directives.has(name)
    }

    /// Its name in Slurm.
    pub fn name(&self) -> &str {
        self.option("job-name")
            .or(self.path.as_deref().map(file_name))
            .unwrap_or("wrap")
    }

    /// The folder that it starts in.
    pub fn workdir(&self) -> std::path::PathBuf {
        let dir = std::path::Path::new(&self.dir).join(self.option("chdir").unwrap_or_default());
        dir.components().collect()
    }

    /// Whether `other` is this very submission, whichever release of `flow` resolved it.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.identity.key == other.identity.key
            && *self
                == Self {
                    identity: self.identity.clone(),
                    ..other.clone()
                }
    }

    /// Whether `other` runs the same script with the same arguments, perhaps in another version.
    pub fn is_like(&self, other: &Self) -> bool {
        let script = |job: &'_ Self| job.path.clone().unwrap_or_else(|| job.name().to_owned());
        (&self.cluster, &self.dir, &self.args, self.option("wrap"))
            == (
                &other.cluster,
                &other.dir,
                &other.args,
                other.option("wrap"),
            )
            && script(self) == script(other)
    }

    /// Its script's file name, or the command of `--wrap`.
    pub fn script_name(&self) -> &str {
        let path = self.path.as_deref().map(file_name);
        path.or(self.option("wrap")).unwrap_or_else(|| self.name())
    }

    /// Its script and arguments, as they are shown to the user.
    pub fn command(&self) -> String {
        let line = format!(
            "{} {}",
            self.script_name(),
            flow_engine::text::shell_line(&self.args)
        );
        line.trim_end().to_owned()
    }

    /// The cluster that `--clusters` sends it to, or else `slurm` itself.
    pub fn cluster_of(&self, slurm: &Slurm) -> Slurm {
        slurm.on_cluster(self.option("clusters"))
    }

    /// Prepares the job for a simulated cluster, which acts out `workload` in place of the script.
    pub(crate) fn simulate_as(&mut self, workload: &Workload) {
        self.env.extend(workload.variables());
        Workload::USER.clone_into(&mut self.user);
    }

    pub(crate) fn parts(&self) -> usize {
        self.flags.parts().max(self.directives.parts())
    }

    /// Its time limit, if it sets one.
    pub fn time(&self) -> Option<Minutes> {
        self.option("time")?.parse().ok()
    }

    pub(crate) fn array(&self) -> Option<Indices> {
        self.option("array")?.parse().ok()
    }

    fn check(&self) -> Result<(), String> {
        if let Some(array) = self.option("array") {
            array
                .parse::<Indices>()
                .map_err(|cause| format!("--array: {cause}"))?;
        }
        if self
            .option("clusters")
            .is_some_and(|clusters| clusters.contains(',') || clusters == "all")
        {
            return Err("--clusters must name one cluster, so that the job can be found if sbatch gives no answer".into());
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(name) = self.env.keys().find(|name| !is_name(name)) {
            return Err(format!("`{name}` is not a name for a variable"));
        }
        let mut words = self
            .args
            .iter()
            .chain(self.env.values())
            .cloned()
            .chain(self.flags.flags());
        if words.any(|word| word.contains('\0')) {
            return Err(
                "an argument, option or variable holds a NUL, which no program can be given".into(),
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
