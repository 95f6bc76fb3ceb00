//! The driver of a chain against the simulated Slurm, with calls lost or falsified between the two.

mod wire;

use std::sync::Arc;
use std::time::Duration;

use flow_sbatch::{Chain, ChainHost, describe};
use flow_slurm_client::{Mib, Workload};

use self::wire::{Fate, Health, Lab, chain, needing};

fn requests(chain: &Chain) -> String {
    chain
        .hops()
        .map(|hop| {
            hop.memory
                .map_or("default".into(), |memory| memory.to_string())
        })
        .collect::<Vec<_>>()
        .join(" ")
}

fn reason(chain: &Chain) -> &str {
    &chain.progress.end.as_ref().unwrap().stop.reason
}

const LADDER: [&str; 3] = ["OUT_OF_MEMORY", "OUT_OF_MEMORY", "COMPLETED"];

#[tokio::test(start_paused = true)]
async fn memory_is_raised_in_its_own_form_until_it_fits_or_cannot_grow() {
    for (flags, needs, node, want, why) in [
        (
            "--mem=2G",
            6144,
            64_000,
            "--mem=2G --mem=4G --mem=8G",
            "completed",
        ),
        (
            "-c4 --mem-per-cpu=1G",
            6144,
            64_000,
            "--mem-per-cpu=1G --mem-per-cpu=2G",
            "completed",
        ),
        (
            "--gpus=2 --mem-per-gpu=2G",
            6144,
            64_000,
            "--mem-per-gpu=2G --mem-per-gpu=4G",
            "completed",
        ),
        ("-c2", 3000, 64_000, "default --mem-per-cpu=2G", "completed"),
        (
            "--mem=6G",
            20_000,
            64_000,
            "--mem=6G --mem=12G --mem=16G",
            "cannot_grow",
        ),
        (
            "--mem=4G",
            9000,
            6000,
            "--mem=4G --mem=6000M",
            "no_node_large_enough",
        ),
        (
            "-c4 --mem-per-cpu=1G",
            9000,
            6000,
            "--mem-per-cpu=1G --mem-per-cpu=1500M",
            "no_node_large_enough",
        ),
        ("--mem=0", 9000, 6000, "--mem=0M", "no_node_large_enough"),
        (
            "--mem=1M",
            9000,
            64_000,
            "--mem=1M --mem=2M --mem=4M --mem=8M --mem=16M --mem=32M",
            "max_hops",
        ),
    ] {
        let chain = Lab::new(&[(node, Health::Good)], move |_| needing(needs))
            .follow(chain(flags))
            .await;
        assert_eq!((&*requests(&chain), reason(&chain)), (want, why), "{flags}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bump_goes_past_the_measured_peak_or_is_not_made() {
    const HEAD: &str =
        "JobID|State|ExitCode|ReqMem|MaxRSS|NTasks\n1|FAILED|0:9|100M||\n1.0|CANCELLED by 0|0:9||";
    for (step, node, want, why) in [
        ("265M|1", 64_000, "--mem=100M --mem=400M", "completed"),
        ("70M|4", 64_000, "--mem=100M --mem=400M", "completed"),
        ("265M|1", 300, "--mem=100M --mem=300M", "completed"),
        ("265M|1", 250, "--mem=100M", "no_node_large_enough"),
        ("17G|1", 64_000, "--mem=100M", "cannot_grow"),
    ] {
        let rows = format!("{HEAD}{step}\n").leak();
        let rows = &*rows;
        let lab = Lab::new(&[(node, Health::Good)], |_| needing(290)).with(move |call| {
            if call.starts_with("sacct") && call.contains("-j 1 ") {
                Fate::Says(0, rows)
            } else {
                Fate::Answered
            }
        });
        let chain = lab.follow(chain("--mem=100M")).await;
        assert_eq!((&*requests(&chain), reason(&chain)), (want, why), "{step}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_tasks_that_ran_out_are_submitted_again() {
    let lab = Lab::new(&[(64_000, Health::Good)], |task| match task {
        Some(1 | 2 | 5) => needing(3000),
        Some(3) => Workload {
            exit_code: 7,
            ..needing(100)
        },
        _ => needing(100),
    });
    let chain = lab.follow(chain("--mem=2G --array=0-5%2")).await;
    assert!(
        lab.calls("--hold")[1].contains("--array=1-2,5%2 --mem=4096M"),
        "{:?}",
        lab.calls("--hold")
    );
    let message = &chain.progress.end.as_ref().unwrap().stop.message;
    assert_eq!(
        message,
        "1 of 6 tasks did not complete; 1_3 failed: the job is FAILED, with exit code 7"
    );
}

#[tokio::test(start_paused = true)]
async fn time_is_raised_and_only_the_failed_node_is_excluded() {
    let nodes = [Health::Good, Health::Fails, Health::Good].map(|health| (64_000, health));
    let lab = Lab::new(&nodes, |_| needing(100));
    assert_eq!(
        reason(&lab.follow(chain("-N2 -t20 -x old")).await),
        "completed"
    );
    assert_eq!(lab.jobs().await, ["NODE_FAIL", "TIMEOUT", "COMPLETED"]);
    assert!(
        lab.calls("--hold")[2].contains("--exclude=old,n1 --time=00:40:00"),
        "{:?}",
        lab.calls("--hold")
    );
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_array_is_not_retried_for_an_earlier_oom() {
    let lab = Lab::new(&[(64_000, Health::Good)], |task| {
        needing(if task == Some(0) { 3000 } else { 100 })
    });
    let cancel = async {
        tokio::time::sleep(Duration::from_mins(20)).await;
        lab.slurm.cancel(&[1]).await.unwrap();
    };
    let (chain, ()) = tokio::join!(lab.follow(chain("--mem=2G --array=0-1")), cancel);
    assert_eq!(
        (reason(&chain), lab.jobs().await),
        (
            "cancelled",
            vec!["OUT_OF_MEMORY".into(), "CANCELLED".into()]
        )
    );
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ran_out_and_was_then_cancelled_is_not_retried() {
    const ROWS: &str = "JobID|State|End\n1_0|CANCELLED by 2001|10\n1_0.0|OUT_OF_MEMORY|5\n1_1|COMPLETED|99\n1_1.batch|COMPLETED|99\n";
    let lab = Lab::needing(100).with(|call| {
        if call.starts_with("sacct") {
            Fate::Says(0, ROWS)
        } else {
            Fate::Answered
        }
    });
    let chain = lab.follow(chain("--mem=2G --array=0-1")).await;
    let first = describe(chain.results()[0].outcome);
    assert_eq!(
        (&*requests(&chain), first, reason(&chain)),
        ("--mem=2G", "ran out of memory", "cancelled")
    );
}

/// How many calls a ladder makes when nothing goes wrong.
async fn calls_of_a_ladder() -> usize {
    let lab = Lab::needing(6144);
    lab.follow(chain("--mem=2G")).await;
    lab.calls("").len()
}

#[tokio::test(start_paused = true)]
async fn no_single_lost_call_or_kill_doubles_or_loses_a_job() {
    for fault in 0..3 {
        for unlucky in 0..calls_of_a_ladder().await {
            let mut calls = 0..;
            let killed = Arc::new(tokio::sync::Notify::new());
            let kill = Arc::clone(&killed);
            let lab = Lab::needing(6144).with(move |_| match fault {
                _ if calls.next() != Some(unlucky) => Fate::Answered,
                0 => Fate::AnswerLost,
                1 => Fate::NeverArrives,
                _ => {
                    kill.notify_one();
                    Fate::CallerKilled
                }
            });
            let chain = chain("--mem=2G");
            lab.save(&chain).unwrap();
            let chain = tokio::select! {
                chain = lab.follow(chain) => chain,
                () = killed.notified() => lab.follow(lab.saved.take().unwrap()).await,
            };
            assert_eq!(
                reason(&chain),
                "completed",
                "fault {fault} at call {unlucky}"
            );
            assert_eq!(lab.jobs().await, LADDER, "fault {fault} at call {unlucky}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_twin_that_the_queue_did_not_show_in_time_never_runs() {
    let (mut sbatches, mut squeues) = (0.., 0..);
    let lab = Lab::needing(100).with(move |call| match call {
        _ if call.contains("--hold") && sbatches.next() == Some(0) => Fate::AnswerLost,
        _ if call.starts_with("squeue") && squeues.next() == Some(0) => Fate::Says(0, ""),
        // Accounting does not have the job's command line yet, either.
        _ if call.contains("SubmitLine") => Fate::Says(0, ""),
        _ => Fate::Answered,
    });
    assert_eq!(reason(&lab.follow(chain("--mem=2G")).await), "completed");
    assert_eq!(lab.jobs().await, ["CANCELLED", "COMPLETED"]);
    assert_eq!(lab.calls("release"), ["scontrol release 2"]);
}

#[tokio::test(start_paused = true)]
async fn misleading_answers_mean_keep_waiting() {
    for (flags, program, code, text) in [
        ("", "squeue", 0, ""),
        ("", "squeue", 0, "1|WORD_OF_TOMORROW||None|\n"),
        (
            "",
            "squeue",
            1,
            "slurm_load_jobs error: Socket timed out on send/recv operation",
        ),
        ("", "sacct", 0, ""),
        (
            "",
            "sacct",
            1,
            "sacct: error: Problem talking to the database: Connection refused",
        ),
        (
            "",
            "sacct",
            0,
            "JobID|State\n1|NODE_FAIL\n1.batch|CANCELLED\n",
        ),
        ("", "sacct", 0, "JobID|State\n1|COMPLETED\n1.0|RUNNING\n"),
        ("", "sacct", 0, "JobID|State\n1|COMPLETED\n"),
        (
            "--array=4",
            "sacct",
            0,
            "JobID|State\n1|COMPLETED\n1.batch|COMPLETED\n",
        ),
    ] {
        let mut asked = 0..;
        let lab = Lab::needing(6144).with(move |call| {
            if call.starts_with(program) && asked.next() < Some(1) {
                Fate::Says(code, text)
            } else {
                Fate::Answered
            }
        });
        let chain = lab.follow(chain(&format!("--mem=2G {flags}"))).await;
        assert_eq!(
            (reason(&chain), lab.jobs().await),
            ("completed", LADDER.map(String::from).into()),
            "{program}: {text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_placeholder_row_is_waited_out_but_not_for_ever() {
    const PLACEHOLDER: &str =
        "JobID|State|ReqMem|Partition\n1|COMPLETED|16?|\n1.batch|COMPLETED||\n";
    for (answers, request) in [(1, Some(Mib(2048))), (usize::MAX, None)] {
        let mut asked = 0..;
        let lab = Lab::needing(100).with(move |call| {
            if call.starts_with("sacct") && asked.next() < Some(answers) {
                Fate::Says(0, PLACEHOLDER)
            } else {
                Fate::Answered
            }
        });
        let chain = lab.follow(chain("--mem=2G")).await;
        let ended = &chain.progress.current.results[0];
        assert_eq!(
            (reason(&chain), ended.measured.request_mib),
            ("completed", request)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_row_of_cancelled_tasks_hides_none_that_ran() {
    const ROWS: &str = "JobID|State|ExitCode\n1_0|FAILED|9:0\n1_0.batch|FAILED|9:0\n1_[0-1%1]|CANCELLED by 2001|0:0\n";
    let lab = Lab::needing(100).with(|call| {
        if call.starts_with("sacct") {
            Fate::Says(0, ROWS)
        } else {
            Fate::Answered
        }
    });
    let chain = lab.follow(chain("--mem=2G --array=0-1")).await;
    let outcomes: Vec<_> = chain
        .results()
        .iter()
        .map(|ended| describe(ended.outcome))
        .collect();
    assert_eq!(outcomes, ["failed", "completed"]);
}

#[tokio::test(start_paused = true)]
async fn a_node_failure_that_slurm_requeues_is_left_to_slurm() {
    let mut asked = 0..;
    let lab = Lab::needing(100).with(move |call| {
        match call.starts_with("squeue").then(|| asked.next()).flatten() {
            Some(3) => Fate::Says(0, "1|NODE_FAIL|n0|None|\n"),
            Some(4..9) => Fate::Says(0, "1|PENDING||BeginTime|\n"),
            _ => Fate::Answered,
        }
    });
    assert_eq!(reason(&lab.follow(chain("--mem=2G")).await), "completed");
    assert_eq!(lab.jobs().await, ["COMPLETED"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_vanishes_unseen_is_never_a_success() {
    let lab = Lab::needing(100).with(|call| match call.split(' ').next() {
        Some("squeue") => Fate::Says(0, ""),
        Some("sacct") => Fate::Says(1, "Slurm accounting storage is disabled"),
        _ => Fate::Answered,
    });
    let chain = lab.follow(chain("--mem=2G")).await;
    assert_eq!(
        (chain.progress.end.as_ref().unwrap().outcome, reason(&chain)),
        (None, "unknown")
    );
}

#[tokio::test(start_paused = true)]
async fn fifty_jobs_share_one_poll() {
    let polls = async |jobs: usize| {
        // There is room for all fifty at once.
        let lab = Lab::new(&[(128_000, Health::Good)], |_| needing(100));
        futures::future::join_all((0..jobs).map(|_| lab.follow(chain("--mem=2G")))).await;
        lab.calls("squeue").len()
    };
    let (one, fifty) = (polls(1).await, polls(50).await);
    assert!(one < 90, "{one} polls in 30 minutes");
    assert!(
        fifty < one * 2,
        "{fifty} polls for fifty jobs, {one} for one"
    );
}
