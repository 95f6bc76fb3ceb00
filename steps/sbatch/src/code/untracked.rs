//! The files around a job that git does not track. When a command is repeated, `flow` goes on with
//! the earlier job only if these files have not changed either.

use std::collections::BTreeMap;
use std::path::Path;

use flow_slurm_client::Slurm;
use serde::{Deserialize, Serialize};

use super::{bash, read};
use crate::{Chain, Job};

/// Listing more would make every submission slow on a network file system.
const MOST_FILES: usize = 10_000;
/// The most paths that are taken from the script and its arguments. They must fit on a command
/// line.
const MOST_NAMED: usize = 200;

/// `$1` is the folder, `$2` the most files, and the rest are further files. Caches, installed
/// packages and Slurm's logs are left out. `end` follows a list that is whole.
const LIST: &str = r#"
folder=$1 most=$2
shift 2
for name in .git .venv .local .conda .pixi .ssh '.*cache' '.vscode*' .ipynb_checkpoints __pycache__ site-packages node_modules; do
    for_git+=(-x "$name/") for_find+=(-name "$name" -o)
done
names() {
    for word; do [[ ! -f $word ]] || realpath -sz -- "$word"; done
    if git -C "$folder" rev-parse -q --verify HEAD >/dev/null 2>&1; then
        timeout 20 git -C "$folder" ls-files -zo "${for_git[@]}" -x 'slurm-*.out'
    else
        cd -- "$folder" && timeout 20 find . -mindepth 1 -type d \( "${for_find[@]}" ! -readable \) -prune \
            -o ! -type d ! -name 'slurm-*.out' -printf '%P\0'
    fi
}
names "$@" | head -zn "$most" | (cd -- "$folder" && xargs -0r stat -L --printf '%f %.9Y %s %n\0' -- 2>/dev/null)
[[ ${PIPESTATUS[0]} != 0 ]] || printf 'end\0'
"#;

/// A new file with one of these endings is more likely the user's input than the job's output.
const INPUTS: [&str; 14] = [
    "py", "sh", "r", "jl", "lua", "pl", "so", "yaml", "yml", "toml", "cfg", "conf", "ini", "env",
];

/// When each file was last written, and its size.
#[derive(Debug, Serialize, Deserialize)]
pub struct Untracked {
    /// By absolute path.
    files: BTreeMap<String, (f64, u64)>,
    /// Paths that are `flow`'s own or the job's log, and so change by themselves.
    noise: Vec<String>,
}

impl Untracked {
    /// Lists the repository at `top` or else the job's folder, and the files that the job's
    /// script and arguments name. None if they are too many or cannot be listed.
    pub async fn list(
        slurm: &Slurm,
        job: &Job,
        top: Option<&str>,
        mut noise: Vec<String>,
    ) -> Option<Self> {
        let workdir = job.workdir();
        let folder = top.map_or(workdir.as_path(), Path::new);
        let script = job
            .text
            .as_deref()
            .or(job.option("wrap"))
            .unwrap_or_default();
        let named = (job
            .args
            .iter()
            .map(String::as_str)
            .chain(script.split_whitespace()))
        .filter_map(|word| Some(word.rsplit('=').next()?.trim_matches(['"', '\'', ';'])))
        .filter(|word| word.starts_with('/') || word.starts_with(".."))
        .take(MOST_NAMED);
        let list = bash(LIST)
            .args([folder.to_str()?, &(MOST_FILES + 1).to_string()])
            .args(named)
            .dir(workdir.to_str()?);
        let text = read(slurm, &list).await.ok()?;
        let rows: Vec<&str> = text.strip_suffix("end\0")?.split_terminator('\0').collect();
        let file = |row: &&str| match row.splitn(4, ' ').collect::<Vec<_>>()[..] {
            // The mode of a plain file, in hexadecimal.
            [mode, written, size, path] if mode.starts_with('8') => Some((
                folder.join(path).to_str()?.to_owned(),
                (written.replace(',', ".").parse().ok()?, size.parse().ok()?),
            )),
            _ => None,
        };
        let logs = ["output", "error"]
            .into_iter()
            .filter_map(|log| job.option(log));
        noise.extend(logs.map(|log| workdir.join(log).to_string_lossy().into_owned()));
        (rows.len() <= MOST_FILES).then(|| Self {
            files: rows.iter().filter_map(file).collect(),
            noise,
        })
    }

    /// The files that are not as in `earlier`, when `chain` was submitted. A new file is taken to
    /// be the job's output, unless it looks like input or was written after the job had ended.
    #[expect(clippy::cast_precision_loss, reason = "seconds are far below 2^52")]
    pub fn changed_since<'a>(&'a self, earlier: &'a Self, chain: &Chain) -> Vec<&'a str> {
        let ended = (chain.results().into_iter())
            .filter_map(|ended| {
                ended
                    .started?
                    .checked_add_unsigned(ended.measured.elapsed_s?)
            })
            .max()
            .filter(|_| chain.progress.end.is_some());
        let is_input = |path: &str| {
            let ending = path.rsplit('.').next().unwrap_or_default();
            INPUTS.contains(&ending.to_lowercase().as_str())
        };
        let differs = |path: &&String| match (earlier.files.get(*path), self.files.get(*path)) {
            (Some(then), Some(now)) => (then.0 - now.0).abs() > 1e-6 || then.1 != now.1,
            (None, Some((written, _))) => {
                is_input(path) || ended.is_some_and(|ended| *written > ended as f64 + 2.0)
            }
            _ => true,
        };
        let is_noise = |path: &&String| {
            let mut noise = self.noise.iter().chain(&earlier.noise);
            noise.any(|noise| Path::new(path).starts_with(noise))
        };
        let new = self
            .files
            .keys()
            .filter(|path| !earlier.files.contains_key(*path));
        let paths = earlier.files.keys().chain(new);
        (paths.filter(differs).filter(|path| !is_noise(path)))
            .map(String::as_str)
            .collect()
    }
}
