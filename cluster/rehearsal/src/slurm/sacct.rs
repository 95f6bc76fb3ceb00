//! `sacct -P`: a row for each job, and one for its batch step if it has run.

use flow_slurm_client::JobId;

use super::arguments::{Answer, Arguments, Reply, or_else};
use super::controller::Controller;
use super::job::{Job, Script, State};

/// Follows `CANCELLED by`.
const USER_ID: u32 = 1000;

pub(super) fn run(controller: &Controller, args: &[String]) -> Answer {
    let valued = ["--delimiter", "-S", "-j", "-o"];
    let args = Arguments::parse("sacct", args, &["-P", "-X"], &valued)?;
    let delimiter = args.get("--delimiter").unwrap_or("|");
    let columns: Vec<&str> = args.get("-o").unwrap_or("JobID,State").split(',').collect();
    let named: Option<Vec<JobId>> =
        (args.get("-j")).map(|names| names.split(',').filter_map(JobId::parse).collect());
    let is_named =
        |job: &&Job| (named.as_ref()).is_none_or(|named| named.iter().any(|id| job.is_named(id)));

    let mut text = columns.join(delimiter) + "\n";
    for job in controller.jobs.iter().filter(is_named) {
        let with_batch_step = job.started.is_some() && !args.has("-X");
        for is_step in [false, true]
            .into_iter()
            .take(1 + usize::from(with_batch_step))
        {
            let cell = |column: &&str| {
                let own = is_step
                    .then(|| step_cell(controller, job, column))
                    .flatten();
                (own.or_else(|| job_cell(controller, job, column))).ok_or_else(|| {
                    Reply::error(format!(
                        "sacct: error: Invalid field requested: \"{column}\""
                    ))
                })
            };
            let cells = columns.iter().map(cell).collect::<Answer<Vec<_>>>()?;
            text.extend([&cells.join(delimiter), "\n"]);
        }
    }
    Ok(text)
}

fn job_cell(controller: &Controller, job: &Job, column: &str) -> Option<String> {
    let submission = &job.submission;
    Some(match column {
        "JobID" => job.id.to_string(),
        "JobIDRaw" => job.number.to_string(),
        "State" if job.state == State::Cancelled => format!("CANCELLED by {USER_ID}"),
        "State" => job.state.name().to_owned(),
        "ExitCode" => job.exit_code(),
        "DerivedExitCode" => "0:0".to_owned(),
        // Since 21.08 this is the total for the job, and not the amount for each node.
        "ReqMem" => {
            let request = &submission.request;
            let node = job.nodes.first().copied().unwrap_or_default();
            let each = request.share_of(&controller.nodes.get(node)?.config).memory;
            format!("{}M", each.saturating_mul(request.nodes as u64))
        }
        "AllocTRES" => job.resources(),
        "NNodes" => submission.request.nodes.to_string(),
        "NodeList" => or_else(&job.node_list, "None assigned"),
        "Partition" => submission.partition.clone(),
        "ElapsedRaw" => job.elapsed(controller.now).as_secs().to_string(),
        "TimelimitRaw" => {
            (submission.time_limit).map_or("UNLIMITED".to_owned(), |limit| limit.0.to_string())
        }
        "Submit" => controller.timestamp(Some(submission.at), "Unknown"),
        "Start" => controller.timestamp(job.started, "None"),
        "End" => controller.timestamp(job.ended, "Unknown"),
        "SubmitLine" => submission.command_line.clone(),
        // The site does not store comments, and only steps have the other three.
        "Comment" | "MaxRSS" | "NTasks" | "TRESUsageInTot" => String::new(),
        _ => return None,
    })
}

/// The cells in which the batch step's row differs from its job's.
fn step_cell(controller: &Controller, job: &Job, column: &str) -> Option<String> {
    let was_killed = matches!(
        job.state,
        State::Cancelled | State::Timeout | State::NodeFail
    );
    // A job that ran out of memory shows its limit, and not what it needed.
    let peak = match &job.script {
        Script::Work(work) if job.state.has_ended() => work.needs,
        _ => None,
    };
    let peak = peak.map(|needs| format!("{}K", needs.0.min(job.share.memory) * 1024));
    Some(match column {
        "JobID" => format!("{}.batch", job.id),
        "JobIDRaw" => format!("{}.batch", job.number),
        "State" if was_killed => "CANCELLED".to_owned(),
        "ExitCode" if was_killed => "0:15".to_owned(),
        "MaxRSS" => peak.unwrap_or_default(),
        "TRESUsageInTot" => peak.map(|peak| format!("mem={peak}")).unwrap_or_default(),
        "AllocTRES" => format!("cpu={},mem={}M,node=1", job.share.cpus, job.share.memory),
        "NNodes" | "NTasks" => "1".to_owned(),
        "NodeList" => controller.node_list(job.nodes.get(..1)?),
        "DerivedExitCode" | "ReqMem" | "Partition" | "TimelimitRaw" | "SubmitLine" => String::new(),
        _ => return None,
    })
}
