//! Finds a chain's logs, checks that they can be written, and reads the end of a failed job's log.

use std::time::Duration;

use flow_slurm_client::sacct::{Outcome, Record};
use flow_slurm_client::{Command, Slurm};
use serde::Serialize;

use crate::driver::log;
use crate::{Chain, Ended, Error, Job, age};

/// From this release on, Slurm makes a log's folder itself.
const MAKES_FOLDERS: (u32, u32) = (23, 2);

/// Prints what is wrong with the folder `$1` and the file `$2`, if anything is.
const CHECK: &str = r#"
if [ ! -e "$1" ]; then echo missing
elif [ -d "$2" ]; then echo "$2 is a folder"
elif [ ! -d "$1" ]; then echo "$1 is not a folder"
elif [ -e "$2" ]; then [ -w "$2" ] || echo "$2 cannot be written"
elif [ ! -w "$1" ]; then echo "$1 cannot be written"
fi
"#;

/// Lines of a failed job's log that are shown.
const TAIL: usize = 20;
/// Lines that are searched for a cause. A launcher prints much after the error of its worker.
const SEARCHED: usize = 300;

/// What CUDA, ROCm and the usual frameworks print when a GPU's memory is used up, in lower case.
const GPU_IS_FULL: [&str; 13] = [
    "cuda out of memory",
    "cuda error: out of memory",
    "cuda_error_out_of_memory",
    "cudaerrormemoryallocation",
    "cublas_status_alloc_failed",
    "cudnn_status_alloc_failed",
    "cuda failure 2 'out of memory'",
    "cuda failure 'out of memory'",
    "cupy.cuda.memory.outofmemoryerror",
    "hip out of memory",
    "hiperroroutofmemory",
    "resource_exhausted: out of memory",
    "by allocator gpu_",
];

/// What programs print when the host refuses them memory.
const HOST_IS_FULL: [&str; 4] = [
    "memoryerror",
    "std::bad_alloc",
    "cannot allocate memory",
    "can't allocate memory",
];

/// One file of a chain's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Log {
    /// The first hop that writes to it.
    pub hop: u32,
    /// That hop's job or task.
    pub job: String,
    /// Its path on the cluster.
    pub path: String,
}

/// Which memory a job ran out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    /// A GPU's, which no option of sbatch raises.
    GpuMemory,
    /// The node's.
    HostMemory,
}

/// The end of the log of a job that failed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LogTail {
    /// The last lines of its standard output, and then of its standard error.
    pub log_tail: Vec<String>,
    /// Which memory it ran out of, if that is why it failed.
    pub cause: Option<Shortage>,
}

impl Shortage {
    fn in_line(line: &str) -> Option<Self> {
        let line = line.to_lowercase();
        let has = |signs: &[&str]| signs.iter().any(|sign| line.contains(sign));
        if has(&GPU_IS_FULL) {
            Some(Self::GpuMemory)
        } else {
            (has(&HOST_IS_FULL) && !line.contains("outofmemoryerror")).then_some(Self::HostMemory)
        }
    }

    /// What it means for the user.
    pub fn advice(self) -> &'static str {
        match self {
            Self::GpuMemory => {
                "the log shows that a GPU ran out of memory (CUDA or ROCm); --mem does not help, but a smaller batch or a larger GPU may"
            }
            Self::HostMemory => "it is the host's memory that ran out, which --mem raises",
        }
    }
}

impl Chain {
    /// Its logs so far, in order. A file that several hops append to is given once.
    pub async fn logs(&self, slurm: &Slurm) -> Result<Vec<Log>, Error> {
        let mut logs = Vec::new();
        let mut add = |hop, job: String, paths: [Option<String>; 2]| {
            logs.extend(paths.into_iter().flatten().map(|path| Log {
                hop,
                job: job.clone(),
                path,
            }));
        };
        for hop in self.hops() {
            for ended in &hop.results {
                add(
                    hop.number,
                    ended.id.clone(),
                    [ended.log.clone(), ended.error_log.clone()],
                );
            }
        }
        let hop = &self.progress.current;
        if let Some(job) = hop.job.filter(|_| hop.results.is_empty()) {
            let slurm = self.job.cluster_of(slurm);
            let shown = slurm.show_job(job).await?;
            let mut records: Vec<Record> =
                shown.iter().filter_map(Record::from_controller).collect();
            // The controller soon forgets the tasks that have ended.
            if records.is_empty() || hop.tasks.is_some() {
                records.extend(
                    slurm
                        .account(&[job], age(hop.created))
                        .await
                        .unwrap_or_default(),
                );
            }
            records.sort_by_key(|record| (record.id.to_string().len(), record.id.to_string()));
            for record in &records {
                let paths = ["output", "error"].map(|option| log::path(&self.job, option, record));
                add(hop.number, record.id.to_string(), paths);
            }
        }
        let mut seen = std::collections::HashSet::new();
        logs.retain(|log| seen.insert(log.path.clone()));
        Ok(logs)
    }

    /// The end of the logs of a chain that failed. A log that cannot be read quickly is left out.
    pub async fn end_of_log(&self, slurm: &Slurm) -> Option<LogTail> {
        let worst = Ended::worst(self.results()).filter(|_| self.progress.end.is_some())?;
        let outcome = worst
            .outcome
            .filter(|it| !matches!(it, Outcome::Completed | Outcome::Cancelled))?;
        let mut words = LogTail::default();
        for log in worst.log.iter().chain(&worst.error_log) {
            let tail = Command::new("tail").args(["-c", "262144", "--", log]);
            let text = slurm
                .read(&tail.limit(Duration::from_secs(20)))
                .await
                .unwrap_or_default();
            // A progress bar redraws its line, and only the last drawing counts.
            let lines: Vec<&str> = text
                .lines()
                .filter_map(|line| line.rsplit('\r').next())
                .collect();
            let last = |count: usize| &lines[lines.len().saturating_sub(count)..];
            let cause = last(SEARCHED)
                .iter()
                .rev()
                .find_map(|line| Shortage::in_line(line));
            words.cause = cause.or(words.cause);
            let short = |line: &&str| flow_engine::text::shorten(line, 500).into_owned();
            words.log_tail.extend(last(TAIL).iter().map(short));
        }
        if outcome == Outcome::Oom {
            words.cause = Some(Shortage::HostMemory);
        }
        Some(words)
    }
}

impl Job {
    /// Refuses a job whose log could not be opened. Slurm would take it, and end it by signal 53
    /// with no word of why. The folder of a job that waits for another may yet be made, so for that
    /// one a note is given.
    pub async fn check_logs(&self, slurm: &Slurm) -> Result<Option<String>, Error> {
        let mut note = None;
        for option in ["output", "error"] {
            let Some(pattern) = self.option(option) else {
                continue;
            };
            let name = pattern.replace("%x", self.name()).replace("%u", &self.user);
            // Up to the first part that only Slurm can fill in.
            let known = name.split('%').next().unwrap_or_default();
            let folder = self
                .workdir()
                .join(known.rsplit_once('/').map_or("", |(folder, _)| {
                    if folder.is_empty() { "/" } else { folder }
                }));
            let varying = name[known.len()..]
                .rsplit_once('/')
                .map(|(varying, _)| varying);
            let (folder, file) = (
                folder.components().collect::<std::path::PathBuf>(),
                self.workdir().join(&name),
            );
            let check = Command::new("sh")
                .args(["-c", CHECK, "sh"])
                .args([&folder, &file].map(|path| path.to_string_lossy()));
            let answer = Slurm::retry(Duration::from_secs(10), || slurm.read(&check)).await?;
            let mistake = match answer.trim_end() {
                "" if !varying.is_some_and(|part| part.contains(['j', 'J', 'A'])) => continue,
                "" | "missing" if makes_folders(slurm).await => continue,
                "" => "its folder is named after the job, and Slurm makes no folders before release 23.02".to_owned(),
                "missing" => format!("its folder does not exist; make it with `mkdir -p {}`", flow_slurm_client::quote(&folder.to_string_lossy())),
                other => other.to_owned(),
            };
            let message =
                format!("the job could not write its log {pattern} (--{option}): {mistake}");
            if !self.has("dependency") {
                return Err(Error::Invalid(message));
            }
            note = Some(message);
        }
        Ok(note)
    }
}

async fn makes_folders(slurm: &Slurm) -> bool {
    let version = slurm.read(&Command::new("sbatch").arg("--version")).await;
    let release = |text: String| {
        let mut numbers = text
            .split_whitespace()
            .last()?
            .split('.')
            .map(str::parse::<u32>);
        numbers.next()?.ok().zip(numbers.next()?.ok())
    };
    version
        .ok()
        .and_then(release)
        .is_some_and(|release| release >= MAKES_FOLDERS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpus_memory_is_told_from_the_hosts() {
        let (gpu, host) = (Some(Shortage::GpuMemory), Some(Shortage::HostMemory));
        for (line, want) in [
            (
                "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
                gpu,
            ),
            ("torch.OutOfMemoryError: HIP out of memory.", gpu),
            (
                "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.",
                gpu,
            ),
            (
                "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
                host,
            ),
            (
                "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 74.5 GiB",
                host,
            ),
            ("    except torch.OutOfMemoryError:", None),
            (
                "RuntimeError: CUDA error: device-side assert triggered",
                None,
            ),
        ] {
            assert_eq!(Shortage::in_line(line), want, "{line}");
        }
    }
}
