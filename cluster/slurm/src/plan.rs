//! What `flow plan` shows of work on Slurm.

use flow_cluster::{MpiJob, Node, Script, SlurmOptions, Target, Task, Work};
use flow_engine::text::{shell_line, shell_word};
use flow_engine::{Plan, PlanContext, Problem};

use crate::allocation::Request;
use crate::srun::{self, Srun};

pub(crate) fn of_task(
    target: &Target,
    task: &Task,
    work: &[Work<'_>],
    context: &PlanContext<'_>,
) -> Result<Plan<()>, Problem> {
    let nodes: Vec<Node> = work.iter().map(|work| work.node.clone()).collect();
    let request = Request::new(target, &SlurmOptions::default(), &nodes);
    let image = srun::container(task, target, context.files())?;
    let mut plan = describe(
        &request,
        &Srun::of_task(task, image.as_deref(), work)?.0,
        context,
    );
    plan.actions.push(Task::action(work, "process"));
    plan.actions.extend(
        work.iter()
            .take(1)
            .flat_map(|work| Script::of(work, false, str::to_owned).lines)
            .filter(|line| line != "wait"),
    );
    Ok(plan)
}

pub(crate) fn of_job(
    target: &Target,
    job: &MpiJob,
    context: &PlanContext<'_>,
) -> Result<Plan<()>, Problem> {
    let request = Request::new(target, &job.slurm, &job.nodes);
    let mpi = Some(job.slurm.mpi.as_str()).filter(|plugin| !plugin.is_empty());
    let image = srun::image(job, target, context.files())?;
    Ok(describe(
        &request,
        &Srun::of_job(job, image.as_deref(), mpi)?,
        context,
    ))
}

fn describe(request: &Request, step: &Srun, context: &PlanContext<'_>) -> Plan<()> {
    let sbatch = shell_line(&request.flags(context.run_id()));
    let mut plan = Plan::action(format!(
        "hold the run's allocation, unless it is held already: sbatch {sbatch}"
    ));
    let env = step
        .env
        .iter()
        .map(|(name, value)| format!("{name}={}", shell_word(value)));
    let words: Vec<String> = env
        .chain([
            "srun".to_owned(),
            shell_line(&step.flags),
            shell_line(&step.command),
        ])
        .collect();
    plan.actions.push(words.join(" "));
    plan
}
