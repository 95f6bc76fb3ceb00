//! sbatch's options, wherever they are written: flags, `#SBATCH` lines, tables or variables.

mod directives;
mod memory;
mod names;

use serde::{Deserialize, Serialize};

pub use directives::directives;
pub use memory::{Memory, MemoryPer};
pub use names::option_of_variable;
use names::{Takes, long, short};

/// Starts the next part of a heterogeneous job.
const NEXT_PART: &str = ":";

/// Options in order, under their long names. As in sbatch, the last of a name counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options(Vec<(String, Option<String>)>);

impl Options {
    /// Reads words that must all be options of sbatch or their values.
    pub fn parse(words: impl IntoIterator<Item: Into<String>>) -> Result<Self, String> {
        let (mut options, mut words) = (Self::default(), words.into_iter().map(Into::into));
        while let Some(word) = words.next() {
            if !options.take(&word, &mut words)? {
                return Err(format!("`{word}` is not a flag of sbatch"));
            }
        }
        Ok(options)
    }

    /// If `word` is an option, adds it, with its value from `rest` if it needs one.
    pub fn take(
        &mut self,
        word: &str,
        rest: &mut impl Iterator<Item = String>,
    ) -> Result<bool, String> {
        let mut value_of =
            |flag: &str| rest.next().ok_or_else(|| format!("`{flag}` needs a value"));
        if word == NEXT_PART {
            self.0.push((NEXT_PART.into(), None));
        } else if let Some(flag) = word.strip_prefix("--").filter(|flag| !flag.is_empty()) {
            let (name, value) = flag
                .split_once('=')
                .map_or((flag, None), |(name, value)| (name, Some(value.to_owned())));
            // An option of a newer Slurm or of a site's plugin is passed on as it is.
            let (name, takes) = long(name).unwrap_or((name, Takes::NoWord));
            let value = if value.is_none() && takes == Takes::Word {
                Some(value_of(word)?)
            } else {
                value
            };
            self.0.push((name.to_owned(), value));
        } else if let Some(letters) = word
            .strip_prefix('-')
            .filter(|letters| !matches!(*letters, "" | "-"))
        {
            for (at, letter) in letters.char_indices() {
                let (name, takes) =
                    short(letter).ok_or_else(|| format!("sbatch has no option `-{letter}`"))?;
                if takes == Takes::NoWord {
                    self.0.push((name.to_owned(), None));
                    continue;
                }
                let attached = &letters[at + letter.len_utf8()..];
                let value = if attached.is_empty() {
                    value_of(word)?
                } else {
                    attached.to_owned()
                };
                self.0.push((name.to_owned(), Some(value)));
                break;
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Adds an option by its long or one-letter name, as a table of settings spells it.
    pub fn add(&mut self, name: &str, value: Option<String>) {
        let name = name.trim_start_matches('-').replace('_', "-");
        let known = name.parse().ok().and_then(short).or_else(|| long(&name));
        self.0.push((
            known.map_or(name.as_str(), |(name, _)| name).to_owned(),
            value,
        ));
    }

    /// The names that no known sbatch has.
    pub fn unknown(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| *name != NEXT_PART && long(name).is_none())
    }

    /// The long name of every option that sbatch is known to have.
    pub fn known_names() -> impl Iterator<Item = &'static str> {
        names::all().map(|(name, _)| name)
    }

    /// The value that counts.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .rev()
            .find(|(other, _)| other == name)?
            .1
            .as_deref()
    }

    /// Whether the option is present, with a value or without.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(other, _)| other == name)
    }

    /// Replaces an option.
    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.remove(name);
        // At the front, where in a heterogeneous job it belongs to the part that runs the script.
        self.0.insert(0, (name.to_owned(), Some(value.into())));
    }

    /// Removes an option.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(other, _)| other != name);
    }

    /// Whether these options already decide what the option `name` would.
    pub fn decides(&self, name: &str) -> bool {
        let rivals: [&[&str]; 3] = [
            &MemoryPer::ALL.map(MemoryPer::option),
            &["requeue", "no-requeue"],
            &["exclusive", "oversubscribe"],
        ];
        self.has(name)
            || rivals
                .iter()
                .any(|group| group.contains(&name) && group.iter().any(|rival| self.has(rival)))
    }

    /// These options, without those that `stronger` decides.
    #[must_use]
    pub fn yielding_to(&self, stronger: &Self) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(name, _)| !stronger.decides(name))
                .cloned()
                .collect(),
        )
    }

    /// These options, overridden by `stronger`.
    #[must_use]
    pub fn under(&self, stronger: &Self) -> Self {
        let mut merged = self.yielding_to(stronger);
        merged.0.extend(stronger.0.iter().cloned());
        merged
    }

    /// These options, with each value replaced by what `change` makes of it.
    #[must_use]
    pub fn map_values(&self, change: impl Fn(&str) -> String) -> Self {
        let changed = |(name, value): &(String, Option<String>)| {
            (name.clone(), value.as_deref().map(&change))
        };
        Self(self.0.iter().map(changed).collect())
    }

    /// How many parts the job has: more than one if it is heterogeneous.
    pub fn parts(&self) -> usize {
        1 + self.0.iter().filter(|(name, _)| name == NEXT_PART).count()
    }

    /// The options as sbatch's arguments, each a single word.
    pub fn flags(&self) -> Vec<String> {
        let flag = |(name, value): &(String, Option<String>)| match value {
            _ if name == NEXT_PART => name.clone(),
            Some(value) => format!("--{name}={value}"),
            None => format!("--{name}"),
        };
        self.0.iter().map(flag).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options_of(line: &str) -> Options {
        Options::parse(line.split_whitespace()).unwrap()
    }

    #[test]
    fn every_spelling_becomes_one_long_flag() {
        let options = options_of(
            "-N2 -n 4 -Ht5 --mem 1G --part=a --exclusive --gres=gpu:1 --site-plugin=x -o -.log",
        );
        assert_eq!(
            options.flags().join(" "),
            "--nodes=2 --ntasks=4 --hold --time=5 --mem=1G --partition=a --exclusive --gres=gpu:1 --site-plugin=x --output=-.log"
        );
    }

    #[test]
    fn a_stronger_layer_displaces_its_rivals() {
        let merged = options_of("--mem=1G --requeue -t 5")
            .under(&options_of("--mem-per-cpu=2G --no-requeue"));
        assert_eq!(
            merged.flags(),
            ["--time=5", "--mem-per-cpu=2G", "--no-requeue"]
        );
    }

    #[test]
    fn a_missing_value_is_an_error() {
        assert_eq!(
            Options::default()
                .take("-p", &mut std::iter::empty())
                .unwrap_err(),
            "`-p` needs a value"
        );
    }
}
