//! What makes two submissions the same job, and how that is written into a job's comment.

use std::fmt::Write;

use blake2::digest::consts::U12;
use blake2::{Blake2s, Digest};
use flow_slurm_client::JobTag;
use serde::{Deserialize, Serialize};

/// Starts the key in the comment of a job that cluv submitted.
const CLUV_PREFIX: &str = "cluv:v1:";

/// The names under which a job's history is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// A hash of the script, its arguments and the commit.
    pub key: String,
    /// A hash of the script's place and its arguments, which outlasts edits and commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// The nodes and tasks asked for, such as `N2n8`. Runs of another shape need other memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<String>,
    /// A hash like the family's, without the values that have no bearing on memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<String>,
    /// A hash of the script's place alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
}

impl Identity {
    /// A key alone, as on the command line or in cluv's comment.
    pub fn of_key(key: &str) -> Self {
        Self {
            key: key.strip_prefix(CLUV_PREFIX).unwrap_or(key).to_owned(),
            ..Self::default()
        }
    }

    /// The identity of a job that the user has filed under `name`, with any others of that name.
    pub fn named(&self, name: &str) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err(format!(
                "`{name}` is not a key: use up to 64 letters, digits, `-`, `_` and `.`"
            ));
        }
        Ok(Self {
            shape: self.shape.clone(),
            ..Self::of_key(name)
        })
    }

    /// The tag for the comment of one hop of a chain.
    pub(crate) fn token(&self, chain: &str, hop: u32) -> String {
        let tag = JobTag {
            key: &self.key,
            family: self.family.as_deref(),
            shape: self.shape.as_deref(),
            chain: Some(chain),
            hop,
            sweep: self.sweep.as_deref(),
            script: self.script.as_deref(),
        };
        tag.to_string()
    }

    /// Reads the identity, and the chain's id if there is one, from a job's comment or command line.
    pub fn in_label(label: &str) -> Option<(Self, Option<String>)> {
        let Some(tag) = JobTag::find(label) else {
            return Some((Self::of_key(JobTag::word_after(CLUV_PREFIX, label)?), None));
        };
        let identity = Self {
            key: tag.key.to_owned(),
            family: tag.family.map(str::to_owned),
            shape: tag.shape.map(str::to_owned),
            sweep: tag.sweep.map(str::to_owned),
            script: tag.script.map(str::to_owned),
        };
        Some((identity, tag.chain.map(str::to_owned)))
    }
}

/// The arguments without the values that a sweep varies and that take no memory: fractions, such as
/// a learning rate, and whatever follows a name such as `--seed`. Any other whole number may be a size.
pub(crate) fn without_swept_values<'a>(args: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    const HARMLESS: [&str; 12] = [
        "seed", "lr", "rate", "decay", "dropout", "momentum", "fold", "trial", "run", "name",
        "tag", "id",
    ];
    let is_harmless = |name: &str| {
        let last = name
            .rsplit(['-', '_', '.'])
            .next()
            .unwrap_or_default()
            .to_lowercase();
        HARMLESS.contains(&last.as_str())
            && !name.contains("model")
            && !name.contains("config")
            && !name.contains("data")
    };
    let is_fraction = |word: &str| word.parse::<f64>().is_ok() && word.parse::<i64>().is_err();
    let (mut kept, mut name) = (Vec::new(), "");
    for arg in args {
        let (own_name, value) = arg
            .split_once('=')
            .map_or((None, arg), |(name, value)| (Some(name), value));
        kept.extend(own_name);
        let is_value = own_name.is_some() || !value.starts_with('-');
        if !(is_fraction(value) || is_value && is_harmless(own_name.unwrap_or(name))) {
            kept.push(value);
        }
        name = if is_value { "" } else { arg };
    }
    kept
}

/// 24 hex digits. Given a script's path, a commit and the arguments, this is cluv's key too.
pub(crate) fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hasher = Blake2s::<U12>::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hasher
        .finalize()
        .iter()
        .fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_read_back_from_a_command_line() {
        let identity = Identity {
            key: "k".into(),
            family: Some("f".into()),
            shape: Some("N2".into()),
            sweep: Some("w".into()),
            script: Some("s".into()),
        };
        let label = format!(
            "sbatch --comment=my note {} job.sh",
            identity.token("j-1", 2)
        );
        assert_eq!(
            label,
            "sbatch --comment=my note flow:v1:k:f:N2:j-1.h2:w:s job.sh"
        );
        assert_eq!(
            Identity::in_label(&label),
            Some((identity, Some("j-1".into())))
        );
        assert_eq!(
            Identity::in_label("--comment=cluv:v1:ab12 x"),
            Some((Identity::of_key("ab12"), None))
        );
        assert_eq!(Identity::in_label("flow:v1: other"), None);
    }

    #[test]
    fn a_sweep_varies_rates_and_seeds_but_no_sizes() {
        for (a, b, same) in [
            ("--lr 0.1", "--lr 1", true),
            ("--lr=1e-3 --seed 1", "--lr 0.2 --seed=2", true),
            (
                "optim.beta=0.9 run_name=a",
                "optim.beta=0.99 run_name=b",
                true,
            ),
            ("0.1", "0.2", true),
            ("--batch 8", "--batch 64", false),
            ("--model_name small", "--model_name large", false),
            ("--dry-run --big", "--dry-run --small", false),
        ] {
            let kept = |line: &'static str| without_swept_values(line.split(' '));
            assert_eq!(kept(a) == kept(b), same, "{a} and {b}");
        }
    }

    #[test]
    fn the_hash_is_cluvs() {
        // Python: blake2s(b"job.sh\0abc\0x\0", digest_size=12).hexdigest()
        assert_eq!(hash(["job.sh", "abc", "x"]), "762fb4b7522c8ee84b6f3795");
    }
}
