//! The simulated commands, called as a user would call them.

use std::sync::Arc;
use std::time::Duration;

use flow_slurm_client::sacct::Outcome;
use flow_slurm_client::{Command, Mib, Output, Slurm, Workload};
use tokio::time::sleep;

use super::{Availability, SimulatedSlurm, SlurmNode};

/// Two nodes of 4000M and 4 GPUs, and a third that is drained. A job needs 300M for a minute.
fn cluster() -> Slurm {
    let node = |(name, availability): (&str, _)| SlurmNode {
        name: name.to_owned(),
        memory: Mib(4000),
        gpus: 4,
        availability,
        ..SlurmNode::default()
    };
    let nodes = [
        ("n1", Availability::Free),
        ("n2", Availability::Free),
        ("n3", Availability::Drained),
    ];
    let workload = |_| Workload {
        needs: Some(Mib(300)),
        runs_for: Duration::from_mins(1),
        ..Workload::default()
    };
    let cluster = SimulatedSlurm::for_batch_jobs(nodes.map(node), workload);
    Slurm::through(Arc::new(cluster))
}

async fn run(slurm: &Slurm, line: &str) -> Output {
    let mut words = line.split(' ');
    let command = Command::new(words.next().unwrap()).args(words);
    slurm.run(&command).await.unwrap()
}

async fn queue(slurm: &Slurm) -> String {
    let listing = run(slurm, "squeue -h -t all -o %i:%T:%r").await.stdout;
    listing.lines().collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn what_slurm_refuses_is_refused_and_submits_nothing() {
    let slurm = cluster();
    for (line, code, says) in [
        (
            "sbatch --wrap=x --mem=5G",
            1,
            "Memory specification can not",
        ),
        ("sbatch --wrap=x --gres=gpu:5", 1, "node configuration"),
        ("sbatch --wrap=x -N4", 1, "node configuration"),
        (
            "sbatch --wrap=x --hold --test-only -N4",
            1,
            "node configuration",
        ),
        ("sbatch --wrap=x --test-only -w n3", 1, "node not available"),
        ("sbatch --wrap=x -w n9", 1, "Invalid node name"),
        ("sbatch --wrap=x --mem=1.5G", 255, "Invalid --mem"),
        ("sbatch --wrap=x --mem=2GiB", 255, "Invalid --mem"),
        ("sbatch --wrap=x --time=12h", 255, "Invalid --time"),
        (
            "sbatch --wrap=x --mem=1G --mem-per-cpu=1G",
            1,
            "mutually exclusive",
        ),
        (
            "sbatch --wrap=x --memory-limit=1G",
            255,
            "unrecognized option",
        ),
        ("sbatch --wrap=x -d soon:1", 1, "dependency problem"),
        ("sbatch --wrap=x -a 5-1", 1, "Invalid job array"),
        ("sbatch job.sh", 1, "Unable to open file"),
        ("squeue -j 7", 1, "Invalid job id"),
        ("scontrol show job 7", 1, "Invalid job id"),
        (
            "scontrol update nodename=n1 state=drain",
            1,
            "must specify a reason",
        ),
        (
            "scontrol update nodename=n1 state=resume",
            1,
            "Invalid node state",
        ),
        ("sinfo --colour", 1, "unrecognized option"),
        ("scancel 7", 0, ""),
    ] {
        let output = run(&slurm, line).await;
        assert_eq!(output.code, code, "{line}: {output:?}");
        assert!(output.stderr.contains(says), "{line}: {output:?}");
    }
    assert_eq!(queue(&slurm).await, "");
}

#[tokio::test(start_paused = true)]
async fn jobs_wait_for_nodes_for_each_other_and_for_their_release() {
    let slurm = cluster();
    for flags in [
        "-N2 --mem=3G",
        "--mem=2G",
        "--mem=500M -w n3",
        "--mem=500M -d afterok:1",
        "--mem=500M -d afternotok:1",
        "--mem=500M --hold",
        "--mem=9G --hold",
        "--mem=400M --array=0-1%1",
    ] {
        assert_eq!(
            run(&slurm, &format!("sbatch --wrap=x {flags}")).await.code,
            0
        );
    }
    run(&slurm, "scontrol release 7").await;
    sleep(Duration::from_secs(10)).await;
    let drained = "3:PENDING:ReqNodeNotAvail, UnavailableNodes:n3";
    let stuck = "6:PENDING:JobHeldUser 7:PENDING:BadConstraints";
    assert_eq!(
        queue(&slurm).await,
        format!(
            "1:RUNNING:None 2:PENDING:Resources {drained} 4:PENDING:Dependency 5:PENDING:Dependency \
             {stuck} 8_0:RUNNING:None 8_1:PENDING:JobArrayTaskLimit"
        )
    );
    sleep(Duration::from_mins(1)).await;
    assert_eq!(
        queue(&slurm).await,
        format!(
            "1:COMPLETED:None 2:RUNNING:None {drained} 4:RUNNING:None \
             5:PENDING:DependencyNeverSatisfied {stuck} 8_0:COMPLETED:None 8_1:RUNNING:None"
        )
    );
}

#[tokio::test(start_paused = true)]
async fn accounting_outlasts_the_controllers_memory_of_a_job() {
    let slurm = cluster();
    run(&slurm, "sbatch --wrap=x -N2 --mem=100M -o logs/%x-%3j.out").await;
    sleep(Duration::from_mins(6)).await;
    assert_eq!(queue(&slurm).await, "");
    assert_eq!(
        run(
            &slurm,
            "sacct -P -j 1 -o JobID,State,ExitCode,ReqMem,MaxRSS"
        )
        .await
        .stdout,
        "JobID|State|ExitCode|ReqMem|MaxRSS\n\
         1|OUT_OF_MEMORY|0:125|200M|\n\
         1.batch|OUT_OF_MEMORY|0:125||102400K\n"
    );
    let records = slurm.account(&[1], Duration::ZERO).await.unwrap();
    assert_eq!(records[0].verdict().unwrap().outcome, Outcome::Oom);
    assert_eq!(records[0].memory, Some(Mib(100)));
    let log = run(&slurm, "tail -c 999 -- logs/wrap-001.out").await;
    assert!(log.stdout.contains("oom_kill event in StepId=1.batch"));
    assert_eq!(run(&slurm, "sacct -P -o JobID,Colour").await.code, 1);
}

#[tokio::test(start_paused = true)]
async fn an_allocation_ends_one_lease_after_its_last_renewal() {
    let slurm = cluster();
    let sbatch = Command::new("sbatch").stdin("#!/bin/sh\ntrap : 23\nsleep 100 &\n");
    slurm.read(&sbatch).await.unwrap();
    sleep(Duration::from_secs(90)).await;
    run(&slurm, "scancel --batch --signal=23 1").await;
    sleep(Duration::from_secs(99)).await;
    assert_eq!(queue(&slurm).await, "1:RUNNING:None");
    sleep(Duration::from_secs(2)).await;
    assert_eq!(queue(&slurm).await, "1:COMPLETED:None");
}
