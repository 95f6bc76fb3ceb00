//! Job ids and array indices.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

/// Slurm's own ceiling on `MaxArraySize`.
const LARGEST_INDEX: u32 = 4_000_000;

/// A job as `squeue` and `sacct` name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JobId {
    /// `12`
    Plain(u64),
    /// `33_1`: one task of an array.
    Task(u64, u32),
    /// `33_[2-5%2]`: tasks that never started, with the text between the brackets.
    Tasks(u64, String),
    /// `28+1`: one part of a heterogeneous job.
    Part(u64, u32),
}

impl JobId {
    /// Reads an id that has no step suffix.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some((job, task)) = text.split_once('_') {
            return Some(match task.strip_prefix('[') {
                Some(list) => Self::Tasks(job.parse().ok()?, list.trim_end_matches(']').to_owned()),
                None => Self::Task(job.parse().ok()?, task.parse().ok()?),
            });
        }
        Some(match text.split_once('+') {
            Some((job, part)) => Self::Part(job.parse().ok()?, part.parse().ok()?),
            None => Self::Plain(text.parse().ok()?),
        })
    }

    /// The number that sbatch printed.
    pub fn job(&self) -> u64 {
        match self {
            Self::Plain(job) | Self::Task(job, _) | Self::Tasks(job, _) | Self::Part(job, _) => {
                *job
            }
        }
    }

    /// One id for each task that this one stands for. A list that was cut short stays as it is.
    pub fn expand(&self) -> Vec<Self> {
        match self {
            Self::Tasks(job, list) if let Ok(indices) = list.parse::<Indices>() => indices
                .tasks
                .into_iter()
                .map(|task| Self::Task(*job, task))
                .collect(),
            _ => vec![self.clone()],
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(job) => write!(f, "{job}"),
            Self::Task(job, task) => write!(f, "{job}_{task}"),
            Self::Tasks(job, list) => write!(f, "{job}_[{list}]"),
            Self::Part(job, part) => write!(f, "{job}+{part}"),
        }
    }
}

/// The value of `--array`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Indices {
    /// The task numbers.
    pub tasks: BTreeSet<u32>,
    /// How many may run at once.
    pub throttle: Option<u32>,
}

impl FromStr for Indices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_indices(text).ok_or_else(|| {
            format!("`{text}` is not a list of array indices such as 0-15%4 or 1,3,5-9:2")
        })
    }
}

fn parse_indices(text: &str) -> Option<Indices> {
    let (items, throttle) = match text.split_once('%') {
        Some((items, throttle)) => (items, Some(throttle.parse().ok()?)),
        None => (text, None),
    };
    let mut tasks = BTreeSet::new();
    for item in items.trim_matches(['[', ']']).split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step): (u32, u32, usize) =
            (first.parse().ok()?, last.parse().ok()?, step.parse().ok()?);
        if first > last || last > LARGEST_INDEX || step == 0 {
            return None;
        }
        tasks.extend((first..=last).step_by(step));
    }
    Some(Indices { tasks, throttle })
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks: Vec<u32> = self.tasks.iter().copied().collect();
        for (index, run) in tasks.chunk_by(|a, b| a + 1 == *b).enumerate() {
            let comma = if index == 0 { "" } else { "," };
            match run {
                [first, .., last] => write!(f, "{comma}{first}-{last}")?,
                _ => write!(f, "{comma}{}", run[0])?,
            }
        }
        self.throttle
            .map_or(Ok(()), |throttle| write!(f, "%{throttle}"))
    }
}

impl serde::Serialize for Indices {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Indices {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_print_as_they_were_read() {
        for text in ["12", "33_1", "33_[2-5%2]", "28+1"] {
            assert_eq!(JobId::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(JobId::parse("CLUSTER: lab"), None);
    }

    #[test]
    fn indices_keep_their_throttle() {
        assert_eq!(
            "1,3-7:2,8,9%2".parse::<Indices>().unwrap().to_string(),
            "1,3,5,7-9%2"
        );
        for bad in ["", "5-1", "1-3:0", "1,5...", "0-4000000000"] {
            assert!(bad.parse::<Indices>().is_err(), "{bad:?}");
        }
    }
}
