//! `scancel`. Like the real one, it succeeds for a job that is unknown or has already ended.

use flow_slurm_client::JobId;

use super::arguments::{Answer, Arguments, Reply};
use super::controller::Controller;
use super::job::{Script, State};

/// The signals that the script of a run's allocation traps: one renews its lease, one ends it.
const RENEW: &str = "23";
const KEEP: &str = "28";

pub(super) fn run(controller: &mut Controller, args: &[String]) -> Answer {
    let args = Arguments::parse("scancel", args, &["--batch"], &["--signal"])?;
    if args.words.is_empty() {
        return Err(Reply::error(
            "scancel: error: No job identification provided",
        ));
    }
    for word in &args.words {
        let (name, step) = word.split_once('.').unzip();
        let name = name.unwrap_or(word);
        if JobId::parse(name).is_none() {
            return Err(Reply::error(format!(
                "scancel: error: Invalid job id {word}"
            )));
        }
        for index in controller.find(name) {
            let (now, job) = (controller.now, &mut controller.jobs[index]);
            match (step, args.get("--signal"), &mut job.script) {
                _ if job.state.has_ended() => {}
                (Some(step), ..) => {
                    let named = job
                        .steps
                        .extract_if(.., |own| own.number.to_string() == step);
                    named.for_each(|step| step.killed.notify_one());
                }
                (None, Some(signal @ (RENEW | KEEP)), Script::Sleep { lease })
                    if job.state == State::Running =>
                {
                    lease.take_if(|_| signal == KEEP);
                    job.set_due(now, false);
                }
                // A process ignores both of these unless it traps them.
                (None, Some(RENEW | KEEP), _) => {}
                (None, ..) => controller.end(index, State::Cancelled),
            }
        }
    }
    controller.schedule();
    Ok(String::new())
}
