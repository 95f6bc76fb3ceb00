//! Finds a job's log, and searches it for Slurm's message about an OOM kill. On a site that polls
//! memory, that message may be the only proof.

use flow_slurm_client::sacct::Record;
use flow_slurm_client::{Command, Error, JobId, Mib, Slurm};

use crate::Job;

/// What `%a` becomes outside an array.
const NO_TASK: u32 = 4_294_967_294;

/// The file that `--output` or `--error` names for this record. None if the job never started.
pub(crate) fn path(job: &Job, option: &str, record: &Record) -> Option<String> {
    let first_node = record.nodes.first()?;
    let task = match record.id {
        JobId::Task(_, task) => Some(task),
        _ => None,
    };
    let default = if task.is_some() {
        "slurm-%A_%a.out"
    } else {
        "slurm-%j.out"
    };
    let pattern = job
        .option(option)
        .or_else(|| job.option("output"))
        .unwrap_or(default);
    let own = if matches!(record.id, JobId::Part(..)) {
        record.id.job()
    } else {
        record.raw_id.unwrap_or(record.id.job())
    };

    let mut name = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('%') {
        let symbol = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let width = after[..after.len() - symbol.len()]
            .parse()
            .unwrap_or(0)
            .min(10);
        let number = |number: u64| format!("{number:0width$}");
        let mut chars = symbol.chars();
        let value = match chars.next()? {
            'j' | 'J' => number(own),
            'A' => number(record.id.job()),
            'a' => number(task.unwrap_or(NO_TASK).into()),
            'n' | 't' => number(0),
            'N' => first_node.clone(),
            's' => "batch".to_owned(),
            'u' => job.user.clone(),
            'x' => job.name().to_owned(),
            '%' => "%".to_owned(),
            _ => return None,
        };
        name.extend([before, &value]);
        rest = chars.as_str();
    }
    Some(
        job.workdir()
            .join(name + rest)
            .to_string_lossy()
            .into_owned(),
    )
}

/// Slurm's own line about killing this very job for its memory. A log may be shared with earlier hops.
pub(super) async fn oom_line(
    slurm: &Slurm,
    job: &Job,
    record: &Record,
) -> Result<Option<String>, Error> {
    let Some(log) = path(job, "error", record) else {
        return Ok(None);
    };
    let id = format!(
        "({}|{})",
        record.raw_id.unwrap_or(record.id.job()),
        record.id.to_string().replace('+', "[+]")
    );
    let pattern = format!(
        "(Job {id}|Step(Id=| ){id}[.][^ ]+) exceeded memory limit [(][^)]*[)]|oom[-_]kill event[^ ]* in (StepId=|step ){id}[.][a-z0-9]+"
    );
    let output = slurm
        .run(&Command::new("grep").args(["-a", "-o", "-m1", "-E", "-e", &pattern, "--", &log]))
        .await?;
    Ok(output.stdout.lines().next().map(str::to_owned))
}

/// What the job held, from a line such as `exceeded memory limit (278528000 > 104857600)`.
pub(super) fn killed_at(line: &str) -> Option<Mib> {
    let bytes = line.split_once("limit (")?.1.split(' ').next()?;
    Some(Mib::from_bytes(bytes.parse().ok()?))
}
