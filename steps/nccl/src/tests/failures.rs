use super::*;

#[test]
fn the_warning_is_the_cause_and_not_another_ranks_echo() {
    for (warning, reason, says) in [
        (
            "Cuda failure 800 'operation not permitted'",
            "imex_channel",
            "CUDA error 800",
        ),
        (
            "MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX configuration (nvidia-imex-ctl -N).",
            "imex_down",
            "IMEX is down",
        ),
        (
            "MNNVL (cliqueSize 8) is available but not working on this system. Check the IMEX channel configuration",
            "imex_channel",
            "IMEX channel",
        ),
        (
            "NET/IB : Got completion from peer 10.1.2.3<4711> with error 12, opcode 0, len 0, vendor err 129",
            "completion_error",
            "never answered (peer 10.1.2.3)",
        ),
        (
            "NET/IB: Got completion from peer fe80::1%ib0<1> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=x(1) hca mlx5_3",
            "completion_error",
            "(peer fe80::1%ib0, device mlx5_3)",
        ),
        (
            "NET/IB:\nGot completion from peer 10.1.2.3<1> with status=4 opcode=1\nlocalGid ::1 hca mlx5_1",
            "completion_error",
            "may not touch GPU memory (peer 10.1.2.3, device mlx5_1)",
        ),
        (
            "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
            "memory_registration",
            "locked memory",
        ),
        (
            "NET/OFI Unable to register memory (type = 2) for device 3",
            "memory_registration",
            "libfabric",
        ),
        (
            "Error: network FasTrak not found.",
            "plugin_missing",
            "did not load",
        ),
        (
            "Failed to initialize any NET plugin",
            "plugin_missing",
            "did not load",
        ),
        (
            "Error: failed to extend /dev/shm/nccl-AbC to 9637892 bytes",
            "shm_too_small",
            "/dev/shm",
        ),
        (
            "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
            "gpu_count",
            "do not match",
        ),
    ] {
        let log = format!(
            "{}{ECHO}\n[2026-01-02 03:04:05] n1:7:9 [0] net.cc:12 (run) NCCL WARN {warning}\n",
            NET.beginning()
        );
        let run = run(&log, &net());
        assert_eq!(verdict_of(&run), format!("fail {reason}"));
        assert!(
            run.failure
                .as_ref()
                .is_some_and(|failure| failure.contains(says)),
            "{run:#?}"
        );
        // Only a fault of the host or its link is blamed on it. The others lie in the job's set-up.
        let concern = &run.findings[0];
        let is_the_hosts = matches!(reason, "imex_down" | "completion_error");
        assert_eq!(concern.hosts, ["n1"][..usize::from(is_the_hosts)]);
        assert_eq!(concern.lies_in_setup, !is_the_hosts);
        assert!(concern.summary.contains("n1"), "{concern:?}");
    }
}

#[test]
fn every_way_of_ending_early_has_its_verdict() {
    for (end, want, failure) in [
        ("", "error incomplete", false),
        (ECHO, "fail remote_error", true),
        ("n1: Test timeout (60s) common.cu:319", "fail hang", true),
        (
            "n1: Test CUDA failure common.cu:9 'system not yet initialized'",
            "fail fabric_manager",
            true,
        ),
        (
            "n1: Test NCCL failure common.cu:9 'internal error / '",
            "fail test_failed",
            true,
        ),
        (
            "  1048576  262144  float  sum  -1n1: Test NCCL failure common.cu:9 'internal error / '",
            "fail test_failed",
            true,
        ),
        (
            "slurmstepd: error: *** STEP 1.0 ON n0 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
            "error hang",
            true,
        ),
        (
            "mpirun noticed that process rank 3 with PID 0 on node n0 exited on signal 9 (Killed).",
            "error launcher_error",
            true,
        ),
        (
            "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : -nan",
            "error no_results",
            false,
        ),
    ] {
        let run = run(&(NET.beginning() + end), &net());
        assert_eq!(
            (verdict_of(&run).as_str(), run.failure.is_some()),
            (want, failure),
            "{end}"
        );
        assert!(
            run.findings[0].hosts.iter().all(|host| host == "n1"),
            "{run:#?}"
        );
    }
    assert_eq!(
        verdict("invalid option '?'\nUSAGE: all_reduce_perf\n", &net()),
        "error bad_arguments"
    );
}

#[test]
fn wrong_or_unchecked_data_never_simply_pass() {
    let log = NET.text();
    for (log, want) in [
        (
            log.replacen("  0\n", "  1.04858e+06\n", 1),
            "fail wrong_results",
        ),
        (log.replacen("  0\n", "  nan\n", 1), "fail wrong_results"),
        (log.replace("0 OK", "2 FAILED"), "fail wrong_results"),
        (
            log.replace("0 OK", "2 FAILED") + " .. n0 pid 7: Test failure common.cu:1100\n",
            "fail wrong_results",
        ),
        (
            log.replace("100.5 ", "100.5 FAILED"),
            "fail below_own_minimum",
        ),
        (
            log.replace("  0\n", "  N/A\n")
                .replace("  0  1234", "  N/A  1234"),
            "warn unchecked_results",
        ),
        (log.replace("328.00", "inf"), "error not_a_number"),
        (log.clone() + ECHO, "fail remote_error"),
    ] {
        assert_eq!(verdict(&log, &net()), want, "{log}");
    }
}

#[test]
fn what_good_runs_also_print_is_no_failure() {
    let noise = "[n0:7] PMIX ERROR: ERROR in file gds_ds12_lock_pthread.c at line 168\n\
        n0:7:9 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so.\n\
        n0:7:9 [0] init.cc:1 NCCL WARN NUMA auto balancing enabled\n";
    let log = format!(
        "{noise}{}# error: Call to bind failed\n# Errors with asterisks indicate errors\n",
        NET.text()
    );
    assert_eq!(verdict(&log, &net()), "pass");
}

#[test]
fn a_build_without_mpi_is_recognised() {
    let alone = Log {
        hosts: 1,
        peak: 680.0,
        ..NET
    }
    .without("NCCL INFO");
    let other = alone.replace("n0", "n1");
    let line_by_line: String = alone
        .split_inclusive('\n')
        .zip(other.split_inclusive('\n'))
        .flat_map(<[_; 2]>::from)
        .collect();
    let (head, table) = alone.split_at(alone.find("#  size").unwrap());
    for log in [line_by_line, format!("{head}{other}{table}")] {
        let report = judge(log.as_bytes(), &Criteria::default());
        assert_eq!(report.status, Status::Fail);
        assert!(
            report
                .runs
                .iter()
                .any(|run| verdict_of(run) == "fail without_mpi"),
            "{report:#?}"
        );
    }
}
