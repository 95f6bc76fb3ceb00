//! The part of a command line that describes the job.

use flow_slurm_client::Options;

use crate::Error;

/// sbatch's flags, the script, and the script's arguments.
#[derive(Clone, Debug, Default)]
pub struct JobLine {
    /// The flags for sbatch.
    pub flags: Options,
    /// The script, unless the job uses `--wrap` or cluv's default script.
    pub script: Option<String>,
    /// The script's arguments.
    pub args: Vec<String>,
    /// Whether `--` came before the script.
    pub is_after_dashes: bool,
}

impl JobLine {
    /// Reads words in sbatch's order: `FLAGS SCRIPT ARGUMENTS`.
    pub(super) fn parse(words: &[String]) -> Result<Self, Error> {
        let mut line = Self::default();
        let mut words = words.iter().cloned();
        while let Some(word) = words.next() {
            if !line.flags.take(&word, &mut words).map_err(Error::Invalid)? {
                line.is_after_dashes = word == "--";
                line.script = if line.is_after_dashes {
                    words.next()
                } else {
                    Some(word)
                };
                break;
            }
        }
        line.args = words.collect();
        Ok(line)
    }
}

/// The flag that `word` spells, such as `--detach`, if its long name is among `names`.
pub(super) fn flag_among<'a>(word: &'a str, names: &[String]) -> Option<&'a str> {
    let flag = word.split('=').next()?;
    let name = flag.strip_prefix("--")?;
    names.iter().any(|own| own == name).then_some(flag)
}
