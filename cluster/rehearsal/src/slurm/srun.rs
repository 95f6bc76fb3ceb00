//! `srun --jobid`, which starts a step in a running job.
//!
//! As on a real cluster, a step outlives an `srun` that is abandoned, until scancel ends it.

use std::sync::Arc;
use std::time::Duration;

use flow_slurm_client::{Command, Options, Sink, Stream};
use futures::future::join_all;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::arguments::{Answer, Reply};
use super::controller::{Controller, SharedController};
use super::job::{State, Step};
use super::programs::{Launch, Printer, Programs};
use super::sbatch::gres_gpus;

/// The simulated time that Slurm needs to start a step.
const STEP_START: Duration = Duration::from_secs(2);
/// The simulated time after which Slurm gives up on a node that does not respond.
const NODE_TIMEOUT: Duration = Duration::from_mins(1);

/// srun's options that sbatch lacks: those that always have a value, and the others.
const WITH_A_VALUE: &str = "bcast-exclude cpu-bind epilog het-group jobid mpi prolog relative \
    slurmd-debug task-epilog task-prolog threads accel-bind";
const OTHERS: &str = "bcast compress disable-status exact external-launcher immediate \
    kill-on-bad-exit label multi-prog no-allocate overlap preserve-env pty quit-on-interrupt \
    send-libs unbuffered no-container-entrypoint no-container-mount-home no-container-remap-root";
const LETTERS: [(&str, &str); 3] = [
    ("-l", "--label"),
    ("-u", "--unbuffered"),
    ("-K", "--kill-on-bad-exit"),
];
const MPI_PLUGINS: [&str; 4] = ["none", "pmi2", "pmix", "cray_shasta"];

fn error(message: impl std::fmt::Display) -> Reply {
    Reply::error(format!("srun: error: {message}"))
}

/// Runs the step to its end, and gives srun's exit code.
pub(super) async fn run(
    controller: &SharedController,
    programs: &Programs,
    command: &Command,
    sink: Sink<'_>,
) -> Answer<i32> {
    let (options, argv) = parse(&command.args)?;
    let printer = Printer::new(sink, options.has("label"));
    let mut has_waited = false;
    let step = loop {
        if let Some(step) = create(&mut controller.lock(), &options)? {
            break step;
        }
        if !std::mem::replace(&mut has_waited, true) {
            printer.srun(
                "Job step creation temporarily disabled, retrying (Requested nodes are busy)",
            );
        }
        sleep(STEP_START).await;
    };
    let launch = Launch {
        nodes: step.names.clone(),
        tasks_per_node: step.tasks_per_node,
        gpus: gres_gpus(&options),
        image: options.get("container-image"),
        argv: &argv,
        env: &command.env,
        input: command.stdin.as_deref().unwrap_or_default(),
    };
    let running = async {
        sleep(STEP_START).await;
        play(
            controller,
            programs,
            &step,
            &launch,
            &printer,
            options.has("no-kill"),
        )
        .await
    };
    let code = tokio::select! {
        biased;
        code = running => code,
        () = killed(controller, &step) => {
            printer.srun("Job step aborted: Waiting up to 32 seconds for job step to finish.");
            137
        }
    };
    let steps = &mut controller.lock().jobs[step.job].steps;
    steps.retain(|other| other.number != step.number);
    Ok(code)
}

/// Splits the arguments into srun's options and the command to run.
fn parse(args: &[String]) -> Answer<(Options, Vec<String>)> {
    let is_in = |names: &str, name: &str| names.split_whitespace().any(|known| known == name);
    let (mut options, mut words) = (Options::default(), args.iter().cloned());
    let program = loop {
        let mut word = words
            .next()
            .ok_or_else(|| Reply::error("srun: fatal: No command given to execute."))?;
        if let Some((_, long)) = LETTERS.iter().find(|(letter, _)| *letter == word) {
            word = (*long).to_owned();
        } else if word
            .strip_prefix("--")
            .is_some_and(|name| is_in(WITH_A_VALUE, name))
        {
            word = format!("{word}={}", words.next().unwrap_or_default());
        }
        let invalid = |_| Reply::error(format!("srun: invalid option -- '{word}'")).exiting(255);
        if !options.take(&word, &mut words).map_err(invalid)? {
            break word;
        }
    };
    let is_sruns =
        |name| is_in(WITH_A_VALUE, name) || is_in(OTHERS, name) || name.starts_with("container-");
    if let Some(name) = options.unknown().find(|name| !is_sruns(name)) {
        return Err(Reply::error(format!("srun: unrecognized option '--{name}'")).exiting(255));
    }
    if let Some(plugin) = options.get("mpi")
        && !MPI_PLUGINS.contains(&plugin.split("_v").next().unwrap_or(plugin))
    {
        return Err(error(format!(
            "Couldn't find the specified plugin name for mpi/{plugin} looking at all files"
        )));
    }
    let argv = std::iter::once(program).chain(words).collect();
    Ok((options, argv))
}

/// A step that the controller has made.
struct Created {
    /// Its job's position among the controller's jobs.
    job: usize,
    number: u32,
    /// Its nodes, in the cluster's order.
    names: Vec<String>,
    /// The position and the name of each that will stop responding.
    failing: Vec<(usize, String)>,
    tasks_per_node: u32,
    killed: Arc<Notify>,
}

/// Makes the step. Gives `None` while another step holds one of its nodes.
fn create(controller: &mut Controller, options: &Options) -> Answer<Option<Created>> {
    let name = options.get("jobid").unwrap_or_default();
    let refusal = |cause| error(format!("Unable to create step for job {name}: {cause}"));
    let index = *controller.find(name).first().ok_or_else(|| {
        error(format!(
            "Unable to confirm allocation for job {name}: Invalid job id specified"
        ))
    })?;
    let job = &controller.jobs[index];
    match job.state {
        State::Running => {}
        State::Pending => return Err(refusal("Job is pending execution")),
        _ => return Err(error(format!("Slurm job {name} has expired"))),
    }
    let number = |option| options.get(option)?.parse::<u32>().ok();
    let mut nodes = if let Some(list) = options.get("nodelist") {
        (controller.positions(list)).ok_or_else(|| refusal("Invalid node name specified"))?
    } else {
        let wanted = number("nodes").map_or(usize::MAX, |nodes| nodes as usize);
        job.nodes.iter().copied().take(wanted).collect()
    };
    nodes.sort_unstable();
    nodes.dedup();
    if !nodes
        .iter()
        .all(|node| job.nodes.binary_search(node).is_ok())
    {
        return Err(refusal("Requested node configuration is not available"));
    }
    let configs = || nodes.iter().map(|node| &controller.nodes[*node].config);
    let gpus = gres_gpus(options).unwrap_or(0);
    if configs().any(|node| gpus > job.submission.request.share_of(node).gpus) {
        return Err(refusal("Invalid generic resource (gres) specification"));
    }
    let reserved = if options.has("overlap") {
        Vec::new()
    } else {
        nodes.clone()
    };
    let mut taken = job.steps.iter().flat_map(|step| &step.reserved);
    if taken.any(|node| reserved.binary_search(node).is_ok()) {
        return Ok(None);
    }
    let step = Created {
        job: index,
        number: job.steps_started,
        names: configs().map(|node| node.name.clone()).collect(),
        failing: (nodes.iter().zip(configs()))
            .filter(|(_, node)| node.fails_under_load)
            .map(|(position, node)| (*position, node.name.clone()))
            .collect(),
        tasks_per_node: number("ntasks-per-node").unwrap_or(1),
        killed: Arc::default(),
    };
    let job = &mut controller.jobs[index];
    job.steps_started += 1;
    job.steps.push(Step {
        number: step.number,
        name: options.get("job-name").unwrap_or("srun").to_owned(),
        reserved,
        killed: Arc::clone(&step.killed),
    });
    Ok(Some(step))
}

/// Plays the step's programs. A failing node ends the whole step, unless it has `--no-kill`.
async fn play(
    controller: &SharedController,
    programs: &Programs,
    step: &Created,
    launch: &Launch<'_>,
    printer: &Printer<'_>,
    no_kill: bool,
) -> i32 {
    if step.failing.is_empty() {
        return programs.play(launch, printer).await;
    }
    let lose = async |(position, name): &(usize, String)| {
        sleep(NODE_TIMEOUT).await;
        printer.print(
            Stream::Stderr,
            None,
            &format!("srun: error: Node failure on {name}\n"),
        );
        controller.lock().lose_node(*position);
    };
    let others = async {
        if no_kill {
            programs.play(launch, printer).await;
        }
    };
    tokio::join!(join_all(step.failing.iter().map(lose)), others);
    1
}

/// Ends when scancel kills the step, or when its job ends.
async fn killed(controller: &SharedController, step: &Created) {
    loop {
        // The controller advances only when it is locked, so this task wakes up to lock it when
        // the job's time is up.
        let left = {
            let controller = controller.lock();
            let due = controller.jobs[step.job].due;
            due.map_or(Duration::MAX, |(at, _)| at.saturating_sub(controller.now))
        };
        if tokio::time::timeout(left, step.killed.notified())
            .await
            .is_ok()
        {
            return;
        }
    }
}
