//! What earlier runs used, kept for each cluster.
//!
//! A cluster's history is one file of JSON lines: a version, then entries. Writers append under a
//! lock, so any number of processes may share it, and a line torn by a crash is skipped.

mod backfill;
mod sample;

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flow_slurm_client::{Mib, Slurm};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use backfill::Backfill;
use backfill::tagged_runs;
pub use sample::{Measured, Sample};

use crate::files::{lock_file, replace_file};
use crate::{Error, now};

const VERSION: u32 = 1;

/// How far back a backfill looks unless told otherwise.
pub const BACKFILL_WINDOW: Duration = Duration::from_hours(30 * 24);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    History(u32),
    Run(Box<Sample>),
    /// Accounting up to this time has been read.
    Backfilled(i64),
    Cleared(Cleared),
}

/// Records that runs were forgotten. Without it, the next estimate would read them from accounting
/// again.
#[derive(Serialize, Deserialize)]
struct Cleared {
    at: i64,
    /// None for every key.
    key: Option<String>,
}

/// Identifies a run by its key, job id, time of submission and request. The id is not enough,
/// because Slurm reuses ids and keeps the id of a requeued job. In a file without dates, only the
/// request tells such runs apart.
type RunId = (String, String, Option<i64>, Option<Mib>);

#[derive(Default)]
struct Contents {
    samples: IndexMap<RunId, Sample>,
    backfilled: Option<i64>,
    cleared: Vec<Cleared>,
}

impl Contents {
    /// Gives whether the sample was new, or better than the one held.
    fn insert(&mut self, sample: &Sample) -> bool {
        let id = (
            sample.identity.key.clone(),
            sample.job.clone(),
            sample.measured.submitted,
            sample.measured.request_mib,
        );
        if self
            .samples
            .get(&id)
            .is_some_and(|held| !sample.improves_on(held))
        {
            return false;
        }
        self.samples.insert(id, sample.clone());
        true
    }
}

/// The history of one cluster.
#[derive(Clone, Debug)]
pub struct History {
    path: PathBuf,
}

impl History {
    /// The history of `cluster` under a state folder. Nothing is made until it is written to.
    pub fn of(state_dir: &Path, cluster: &str) -> Self {
        let name = cluster.bytes().fold(String::new(), |mut name, byte| {
            if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
                name.push(byte.into());
            } else {
                let _ = write!(name, "+{byte:02x}");
            }
            name
        });
        Self {
            path: state_dir.join("history").join(format!("{name}.jsonl")),
        }
    }

    /// Every cluster that has a history, by name.
    pub fn clusters(state_dir: &Path) -> Vec<String> {
        let files = fs::read_dir(state_dir.join("history"))
            .into_iter()
            .flatten()
            .flatten();
        let mut names: Vec<String> = files
            .filter_map(|file| unescape(file.file_name().to_str()?.strip_suffix(".jsonl")?))
            .collect();
        names.sort();
        names
    }

    /// Every run, oldest first.
    pub fn samples(&self) -> Result<Vec<Sample>, Error> {
        // A run without a date keeps its place after the one recorded before it.
        let mut last = 0;
        let mut dated: Vec<(i64, Sample)> = Vec::new();
        for sample in self.read()?.samples.into_values() {
            last = sample.measured.submitted.unwrap_or(last);
            dated.push((last, sample));
        }
        dated.sort_by_key(|(submitted, _)| *submitted);
        Ok(dated.into_iter().map(|(_, sample)| sample).collect())
    }

    /// Adds the runs that it does not hold yet, and gives their number.
    pub fn add(&self, samples: &[Sample]) -> Result<usize, Error> {
        self.append(samples, None)
    }

    /// Forgets one key, or everything. Gives the number of runs forgotten.
    pub fn clear(&self, key: Option<&str>) -> Result<usize, Error> {
        let _lock = self.lock()?;
        // Clearing everything must work on a file that cannot be read, too.
        let mut contents = if key.is_some() {
            self.read()?
        } else {
            self.read().unwrap_or_default()
        };
        let before = contents.samples.len();
        contents
            .samples
            .retain(|_, sample| key.is_some_and(|key| sample.identity.key != key));
        let forgotten = before - contents.samples.len();
        let runs = contents
            .samples
            .into_values()
            .map(|sample| Line::Run(sample.into()));
        contents.cleared.push(Cleared {
            at: now(),
            key: key.map(str::to_owned),
        });
        let marks = contents
            .cleared
            .into_iter()
            .map(Line::Cleared)
            .chain(contents.backfilled.map(Line::Backfilled));
        let lines = [Line::History(VERSION)]
            .into_iter()
            .chain(marks)
            .chain(runs);
        replace_file(&self.path, &render(lines))
            .map_err(|error| Error::store(&self.path, error))?;
        Ok(forgotten)
    }

    /// Adds the tagged jobs that accounting has from the last `window`.
    pub async fn backfill(&self, slurm: &Slurm, window: Duration) -> Result<Backfill, Error> {
        let (found, samples) = tagged_runs(slurm, window).await?;
        Ok(Backfill {
            added: self.add(&samples)?,
            ..found
        })
    }

    /// Reads what accounting has gained since the last call. The first call reads 30 days.
    pub(crate) async fn catch_up(&self, slurm: &Slurm) -> Result<(), Error> {
        let (
            started,
            Contents {
                backfilled,
                cleared,
                ..
            },
        ) = (now(), self.read()?);
        let window = backfilled.map_or(BACKFILL_WINDOW, |since| {
            crate::age(since).min(BACKFILL_WINDOW)
        });
        let (_, mut samples) = tagged_runs(slurm, window).await?;
        samples.retain(|sample| {
            let of_its_key = |mark: &&Cleared| {
                mark.key
                    .as_ref()
                    .is_none_or(|key| *key == sample.identity.key)
            };
            cleared
                .iter()
                .filter(of_its_key)
                .all(|mark| sample.measured.submitted > Some(mark.at))
        });
        self.append(&samples, Some(started)).map(drop)
    }

    fn append(&self, samples: &[Sample], backfilled: Option<i64>) -> Result<usize, Error> {
        let _lock = self.lock()?;
        let mut contents = self.read()?;
        let mut lines: Vec<Line> = samples
            .iter()
            .filter(|sample| contents.insert(sample))
            .map(|sample| Line::Run(sample.clone().into()))
            .collect();
        let added = lines.len();
        lines.extend(backfilled.map(Line::Backfilled));
        self.write_at_end(lines)
            .map_err(|error| Error::store(&self.path, error))?;
        Ok(added)
    }

    fn write_at_end(&self, lines: Vec<Line>) -> io::Result<()> {
        if !fs::metadata(&self.path).is_ok_and(|file| file.len() > 0) {
            return replace_file(
                &self.path,
                &render([Line::History(VERSION)].into_iter().chain(lines)),
            );
        }
        let mut file = File::options().read(true).append(true).open(&self.path)?;
        let mut last = [0];
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
        let after_torn_line = if last == *b"\n" { "" } else { "\n" };
        file.write_all(format!("{after_torn_line}{}", render(lines)).as_bytes())
    }

    fn lock(&self) -> Result<File, Error> {
        let path = self.path.with_extension("lock");
        lock_file(&path, true)
            .and_then(|lock| lock.ok_or(io::ErrorKind::WouldBlock.into()))
            .map_err(|error| Error::store(&path, error))
    }

    fn read(&self) -> Result<Contents, Error> {
        let text = match fs::read(&self.path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) => return Err(Error::store(&self.path, error)),
        };
        let mut lines = text.lines().map(serde_json::from_str::<Line>);
        match lines.next() {
            None | Some(Ok(Line::History(VERSION))) => {}
            Some(Ok(Line::History(version))) => {
                return Err(Error::store(
                    &self.path,
                    format!("it has version {version}, which only a newer flow can read"),
                ));
            }
            Some(_) => {
                return Err(Error::store(
                    &self.path,
                    "line 1: this is not a history; `flow history clear` starts a new one",
                ));
            }
        }
        let mut contents = Contents::default();
        for line in lines.flatten() {
            match line {
                Line::Run(sample) => drop(contents.insert(&sample)),
                Line::Backfilled(time) => contents.backfilled = contents.backfilled.max(Some(time)),
                Line::Cleared(mark) => contents.cleared.push(mark),
                Line::History(_) => {}
            }
        }
        Ok(contents)
    }
}

/// The name under which a cluster's history and settings are kept: its ssh host or, on the
/// cluster itself, its `ClusterName`. That is read from the file, since asking a slow controller
/// would make the name depend on its answering.
pub fn cluster_name(ssh: Option<&str>) -> String {
    if let Some(host) = ssh {
        return host.rsplit('@').next().unwrap_or(host).to_owned();
    }
    let files = std::env::var("SLURM_CONF").map_or_else(
        |_| {
            ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"]
                .map(str::to_owned)
                .into()
        },
        |file| vec![file],
    );
    let named_in = |file: &String| {
        let config = fs::read_to_string(file).ok()?;
        let mut settings = config
            .lines()
            .filter_map(|line| line.split('#').next()?.split_once('='));
        Some(
            settings
                .find(|(key, _)| key.trim().eq_ignore_ascii_case("ClusterName"))?
                .1
                .trim()
                .to_lowercase(),
        )
    };
    files
        .iter()
        .find_map(named_in)
        .unwrap_or_else(|| "local".to_owned())
}

fn render(lines: impl IntoIterator<Item = Line>) -> String {
    lines
        .into_iter()
        .filter_map(|line| serde_json::to_string(&line).ok())
        .map(|line| line + "\n")
        .collect()
}

fn unescape(name: &str) -> Option<String> {
    let mut pieces = name.split('+');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (hex, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests;
