//! `squeue`, for jobs and for their steps. Each task of an array has a row, as under `-r`.

use super::arguments::{Answer, Arguments, Reply, or_else, write_row};
use super::controller::Controller;
use super::job::Job;

pub(super) fn run(controller: &Controller, args: &[String]) -> Answer {
    let switches = ["--me", "--all", "-h", "-r", "--steps"];
    let args = Arguments::parse("squeue", args, &switches, &["-j", "-t", "-o"])?;
    let mut jobs: Vec<&Job> = match args.get("-j") {
        Some(names) => (names.split(',').flat_map(|name| controller.find(name)))
            .map(|job| &controller.jobs[job])
            .collect(),
        None => (controller.jobs.iter())
            .filter(|job| job.is_remembered(controller.now))
            .collect(),
    };
    // squeue fails for a single unknown job id, but not for a list of several.
    if jobs.is_empty() && args.get("-j").is_some_and(|names| !names.contains(',')) {
        return Err(Reply::error(
            "slurm_load_jobs error: Invalid job id specified",
        ));
    }
    jobs.retain(|job| match args.get("-t") {
        Some("all") => true,
        Some(states) => states.split(',').any(|state| state == job.state.name()),
        None => !job.state.has_ended(),
    });
    let (mut text, format) = (String::new(), args.get("-o").unwrap_or("%i"));
    for job in jobs {
        if !args.has("--steps") {
            write_row(&mut text, "squeue", format, |letter| {
                field(controller, job, letter)
            })?;
            continue;
        }
        for step in &job.steps {
            write_row(&mut text, "squeue", format, |letter| match letter {
                'i' => Some(format!("{}.{}", job.id, step.number)),
                'j' => Some(step.name.clone()),
                _ => None,
            })?;
        }
    }
    Ok(text)
}

fn field(controller: &Controller, job: &Job, letter: char) -> Option<String> {
    Some(match letter {
        'i' => job.id.to_string(),
        'F' => job.id.job().to_string(),
        'j' => job.submission.name().to_owned(),
        'T' => job.state.name().to_owned(),
        'N' => job.node_list.clone(),
        'r' => or_else(&job.reason, "None"),
        'S' => controller.timestamp(job.started, "N/A"),
        'V' => controller.timestamp(Some(job.submission.at), "N/A"),
        'E' => or_else(&job.dependency, "(null)"),
        'k' => or_else(&job.comment, "(null)"),
        _ => return None,
    })
}
