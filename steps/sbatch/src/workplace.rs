//! Where a job is submitted from: the folder, the commit, the environment and the script, all as
//! the cluster's login node sees them.

use std::collections::BTreeMap;

use flow_slurm_client::{Command, Options, Slurm};

use crate::{Error, SubmitEnvironment};

/// Prints six fields, each ended by a NUL, and then the script. `$1` is the script, `$2` the
/// value of `--chdir`.
const SURVEY: &str = r#"
script=
for path in "$1" "${2:-.}/$1"; do
    if [ -f "$path" ]; then script=$(cd -- "$(dirname -- "$path")" && pwd -P)/${path##*/}; break; fi
done
repository=${2:-.}
git -C "$repository" rev-parse HEAD >/dev/null 2>&1 || repository=$(dirname -- "${script:-./.}")
printf '%s\0' "$(pwd -P)" "$(id -un)" "$(git -C "$repository" rev-parse --verify -q HEAD 2>/dev/null)" \
    "$(git -C "$repository" rev-parse --show-toplevel 2>/dev/null)" \
    "$(GIT_OPTIONAL_LOCKS=0 git -C "$repository" diff --no-ext-diff --no-textconv --no-color HEAD -- 2>/dev/null | cksum)" \
    "$script"
[ -z "$script" ] || head -c 4194305 -- "$script"
"#;

/// Slurm's own default limit on a script.
const LONGEST_SCRIPT: usize = 4 << 20;

/// The surroundings of a submission.
#[derive(Clone, Debug, Default)]
pub struct Workplace {
    /// The folder that sbatch runs in.
    pub dir: String,
    /// The user's name.
    pub user: String,
    /// The commit checked out there, and the top of its repository.
    pub repository: Option<(String, String)>,
    /// A checksum of the changes to that repository's tracked files.
    pub edits: String,
    /// The login environment.
    pub env: BTreeMap<String, String>,
    /// The script's absolute path and its text, if it is there.
    pub script: Option<(String, String)>,
}

/// The folder to submit from.
#[derive(Clone, Debug, Default)]
pub enum Folder {
    /// The current one or, over ssh, the home folder.
    #[default]
    Default,
    /// This one, in which `~` and `$NAME` are the cluster's.
    Named(String),
    /// This one if it exists, else the default.
    IfPresent(String),
}

impl Workplace {
    /// Reads the folder, the repository and the script on the login node. It changes nothing.
    pub async fn survey(
        slurm: &Slurm,
        folder: &Folder,
        script: Option<&str>,
        chdir: Option<&str>,
    ) -> Result<Self, Error> {
        let env = match slurm.host() {
            Some(_) => {
                let listing = read(slurm, &Command::new("env").arg("-0")).await?;
                listing
                    .split('\0')
                    .filter_map(|pair| pair.split_once('='))
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect()
            }
            None => own_environment(),
        };
        let survey = Command::new("sh").args([
            "-c",
            SURVEY,
            "sh",
            script.unwrap_or_default(),
            chdir.unwrap_or_default(),
        ]);
        let answer = match folder {
            Folder::Default => read(slurm, &survey).await,
            Folder::Named(dir) | Folder::IfPresent(dir) => {
                match read(slurm, &survey.clone().dir(expand(dir, &env))).await {
                    Err(flow_slurm_client::Error::CannotStart { .. })
                        if matches!(folder, Folder::IfPresent(_)) =>
                    {
                        read(slurm, &survey).await
                    }
                    Err(flow_slurm_client::Error::CannotStart { cause, .. }) => {
                        return Err(Error::Invalid(cause));
                    }
                    answer => answer,
                }
            }
        }?;
        let [dir, user, commit, top, edits, path, text] =
            answer.splitn(7, '\0').collect::<Vec<_>>()[..]
        else {
            return Err(Error::Invalid(
                "the login node's `sh` gave an answer that cannot be read".into(),
            ));
        };
        if text.len() > LONGEST_SCRIPT || text.contains('\0') {
            return Err(Error::Invalid(format!(
                "{path} is not a batch script: it is binary, or larger than 4 MiB"
            )));
        }
        Ok(Self {
            dir: dir.to_owned(),
            user: user.to_owned(),
            repository: (!commit.is_empty()).then(|| (commit.to_owned(), top.to_owned())),
            script: (!path.is_empty()).then(|| (path.to_owned(), text.to_owned())),
            edits: edits.to_owned(),
            env,
        })
    }

    /// The environment and the edits that a job would get if it were submitted now.
    pub fn environment(&self) -> SubmitEnvironment {
        SubmitEnvironment::new(&self.env, &self.edits)
    }

    /// Replaces a leading `~`, `$NAME` and `${NAME}` with the login node's values. No shell is
    /// involved, and an unknown name stays as it is.
    pub fn expand(&self, text: &str) -> String {
        expand(text, &self.env)
    }

    /// Expands the value of each option, as a shell would have done on a command line.
    pub(crate) fn expand_options(&self, options: &Options) -> Options {
        options.map_values(|value| self.expand(value))
    }
}

pub(crate) fn own_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

/// Tries again after one dropped connection, but gives up within seconds on a host that never
/// answers.
async fn read(slurm: &Slurm, command: &Command) -> Result<String, flow_slurm_client::Error> {
    Slurm::retry(std::time::Duration::from_secs(3), || slurm.read(command)).await
}

fn expand(text: &str, env: &BTreeMap<String, String>) -> String {
    let text = match text.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("$HOME{rest}"),
        _ => text.to_owned(),
    };
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare = || {
            piece.split_at(
                piece
                    .find(|c: char| !c.is_alphanumeric() && c != '_')
                    .unwrap_or(piece.len()),
            )
        };
        let (name, rest) = piece
            .strip_prefix('{')
            .and_then(|braced| braced.split_once('}'))
            .unwrap_or_else(bare);
        expanded.extend(env.get(name).map_or(["$", piece], |value| [value, rest]));
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_variables_are_expanded() {
        let env = BTreeMap::from([("HOME".into(), "/h".into()), ("S".into(), "$HOME".into())]);
        for (text, want) in [
            ("~/a", "/h/a"),
            ("${S}x/$HOME", "$HOMEx//h"),
            ("$(id) $NO ~b $", "$(id) $NO ~b $"),
        ] {
            assert_eq!(expand(text, &env), want);
        }
    }
}
