//! Which message is taken for the cause of a failure, and what is advised.

use super::*;
use crate::Concern;

const RETRIES: &str = "NET/IB: Got completion from peer 10.1.2.3<1> with status=12 opcode=0 len=0 vendor err 129 (Recv) hca mlx5_3";

fn warning(host: &str, source: &str, text: &str) -> String {
    format!("\n{host}:7:9 [0] {source} NCCL WARN {text}\n")
}

fn failure(host: &str, error: &str) -> String {
    format!(
        "{host}: Test NCCL failure common.cu:9 '{error} (run with NCCL_DEBUG=INFO for details) / '\n"
    )
}

fn concern(log: &str) -> Concern {
    run(log, &Criteria::default()).findings.remove(0)
}

#[test]
fn each_warning_gets_its_own_cause_and_advice() {
    // The source file, the warning, the reason, and a part of the advice.
    let table = "\
        ibvwrap.c:2 | Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1 | rdma_connect | NCCL_CROSS_NIC
        ibvwrap.cc:2 | Call to ibv_modify_qp failed with error Network is unreachable | rdma_connect | routes
        ibvwrap.cc:2 | Call to ibv_modify_qp failed with error Invalid argument | rdma_connect | show_gids
        ibvwrap.cc:2 | Call to ibv_reg_mr_iova2 failed with error Invalid argument | memory_registration | nvidia_peermem
        ibvwrap.cc:2 | Call to ibv_reg_mr failed with error Bad address | memory_registration | nvidia_peermem
        ibvwrap.cc:2 | Call to ibv_create_cq failed with error Cannot allocate memory | rdma_device | ulimit -l
        net_ib.cc:2 | NET/IB : mlx5_2:1 Got async event : port error | nic_fault | cable
        net_ib.cc:2 | NET/IB : mlx5_2:1 async fatal event: local catastrophic error | nic_fault | kernel log
        net_ib.cc:2 | NET/IB : Attempted to connect incompatible devices: [0]mlx5_0:1/IB and [1]mlx5_1:1/RoCE | rdma_connect | NCCL_IB_HCA
        process_cq:2 | NET/OFI Request 0x1 completed with error. RC: 103. Error: 15 (Unreachable remote) | completion_error | security group
        get_ep:2 | NET/OFI Creating new endpoint for domain 0x1 failed: Invalid argument | rdma_device | fi_info
        reg_mr:2 | NET/OFI Unable to register memory (type = 1) for device 0. RC: -12, Error: Cannot allocate memory | memory_registration | IPC_LOCK
        transport/nvls.cc:2 | Cuda failure 1 'invalid argument' | nvls_bind | Fabric Manager
        transport/nvls.cc:2 | Cuda failure 2 'out of memory' | out_of_memory | NCCL_NVLS_ENABLE
        enqueue.cc:2 | Cuda failure 'uncorrectable ECC error encountered' | gpu_fault | Xid
        init.cc:2 | Cuda failure 'CUDA driver version is insufficient for CUDA runtime version' | driver_mismatch | driver supports
        init.cc:2 | Cuda failure 999 'unknown error' | cuda_error | kernel log
        /src/hipify/p2p.cc:2 | hipIpcGetMemHandle failed : invalid argument | peer_access | HSA_ENABLE_IPC_MODE_LEGACY
        misc/socket.cc:2 | socketFinalizeAccept: wrong type 4 != 3 | ranks_differ | Using network
        misc/socket.cc:2 | socketStartConnect: Connect to 10.0.0.2<1> failed : Software caused connection abort | unreachable_peer | NCCL_SOCKET_IFNAME
        graph/topo.cc:2 | Could not find any local path from gpu 0 to net. | test_failed | look that warning up";
    for row in table.lines() {
        let [source, text, reason, advice] = row.trim().split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{row}");
        };
        // Its consequences stand both before it and after it.
        let log = [
            H100.beginning().replace(":1/IB", ":1/RoCE"),
            warning("n0", "init.cc:1", "NUMA auto balancing enabled"),
            warning(
                "n0",
                "misc/socket.cc:1",
                "Connect to 10.0.0.2<1> failed : Connection refused",
            ),
            ECHO.to_owned(),
            warning("n1", source, text),
            warning(
                "n1",
                "proxy.cc:1",
                "[Proxy Service 0] Failed to execute operation Connect",
            ),
            failure("n1", "unhandled system error"),
        ];
        let run = run(&log.concat(), &Criteria::default());
        assert_eq!(verdict_of(&run), format!("fail {reason}"), "{row}");
        assert!(run.findings[0].fix.contains(advice), "{run:#?}");
        assert_eq!(run.findings.len(), 1, "{run:#?}");
    }
}

#[test]
fn a_peer_that_never_answered_gives_way_to_the_reason_why() {
    for (text, reason) in [
        (
            "NET/IB : mlx5_3:1 Got async event : port error",
            "nic_fault",
        ),
        (
            "Cuda failure 'uncorrectable NVLink error detected'",
            "gpu_fault",
        ),
    ] {
        let log = H100.beginning()
            + &warning("n0", "net_ib.cc:1", RETRIES)
            + &warning("n1", "net_ib.cc:1", text);
        let findings = run(&log, &Criteria::default()).findings;
        let blamed: Vec<_> = findings
            .iter()
            .map(|concern| (concern.reason, concern.hosts.join(",")))
            .collect();
        assert_eq!(blamed, [(reason, "n1".to_owned())]);
    }
}

#[test]
fn without_warnings_the_rank_that_did_not_merely_lose_its_peer_is_quoted() {
    let start = H100.beginning() + ECHO;
    let own_error = concern(&(start.clone() + &failure("n1", "unhandled cuda error")));
    assert_eq!(
        own_error.summary,
        "the test failed (unhandled cuda error), as seen from n1"
    );
    assert_eq!(own_error.hosts, [""; 0]);
    let same_host = concern(&(start.clone() + &failure("n0", "unhandled system error")));
    assert_eq!(same_host.reason, "remote_error");
    let death =
        "mpirun noticed that process rank 9 with PID 0 on node n1 exited on signal 9 (Killed).";
    let killed = concern(&(start + death));
    assert!(
        killed.summary.starts_with("a rank crashed or was killed"),
        "{killed:?}"
    );
}

#[test]
fn a_host_whose_peer_died_first_is_not_blamed_for_its_retries() {
    let retries = warning("n0", "net_ib.cc:1", RETRIES);
    for (death, says) in [
        ("[n1:7] Signal: Segmentation fault (11)\n", "a rank crashed"),
        ("[n1:7] Signal: Bus error (7)\n", "a rank crashed"),
        ("srun: error: n1: task 8: Out Of Memory\n", "a rank crashed"),
        ("srun: error: Node failure on n1\n", "Slurm lost a node"),
    ] {
        let first = concern(&(H100.beginning() + death + &retries));
        assert!(first.summary.starts_with(says), "{first:?}");
        assert_eq!(first.hosts, [""; 0]);
        let later = concern(&(H100.beginning() + &retries + death));
        assert!(
            later.summary.contains("retries exceeded") && !later.summary.contains(says),
            "{later:?}"
        );
        assert_eq!(later.hosts, ["n0"]);
    }
}

#[test]
fn advice_is_for_the_fabric_that_the_run_used() {
    let libfabric = "NET/OFI Request 0x1 completed with error. RC: 5. Error: unknown error";
    let (ib, efa) = (H100.beginning(), NET.beginning());
    for (start, text, says, not) in [
        (ib.clone(), RETRIES, "subnet manager", "GID"),
        (
            ib.replace(":1/IB", ":1/RoCE"),
            RETRIES,
            "GID",
            "subnet manager",
        ),
        (
            ib,
            "Call to ibv_modify_qp failed with error Connection timed out",
            "ibstat",
            "RoCE",
        ),
        (efa.clone(), libfabric, "security group", "GID"),
        (
            efa.replace("is efa", "is cxi"),
            libfabric,
            "FI_LOG_LEVEL",
            "security group",
        ),
    ] {
        let fix = concern(&(start + &warning("n0", "net.cc:1", text))).fix;
        assert!(fix.contains(says) && !fix.contains(not), "{text}: {fix}");
    }
}

#[test]
fn a_warning_that_a_run_got_past_is_no_cause() {
    let harmless = [
        warning(
            "n0",
            "net_ib.cc:1",
            "NET/IB : mlx5_0:1 Got async event : client reregistration",
        ),
        warning(
            "n0",
            "init:1",
            "NET/OFI Couldn't open a fabric provider. RC: -61",
        ),
        warning("n0", "tuner.cc:1", "something that no list knows"),
        "Two mutually-exclusive MCA variables were specified.  This can result\n".to_owned(),
    ];
    let log = harmless.concat() + &H100.text();
    assert_eq!(verdict(&log, &h100()), "pass");
    let cut = &log[..log.find("# Out of").unwrap()];
    assert_eq!(verdict(cut, &h100()), "error incomplete");
}

/// The first lines of what Open MPI 4.1 prints, with the rules between them left out.
const EXCLUSIVE: &str = "\
Two mutually-exclusive MCA variables were specified.  This can result
  1st MCA variable: btl_tcp_if_include
  2nd MCA variable: btl_tcp_if_exclude
At least one pair of MPI processes are unable to reach each other for
[n0:7] *** An error occurred in MPI_Allgather
";

#[test]
fn a_launcher_that_aborts_is_an_error_of_the_set_up() {
    for (log, says) in [
        (EXCLUSIVE, "mutually-exclusive"),
        (
            &EXCLUSIVE[EXCLUSIVE.find("At least").unwrap()..],
            "could not reach each other",
        ),
        (
            "A requested component was not found, or was unable to be opened.  This\n[n0:7] *** An error occurred in MPI_Init",
            "lacks a component",
        ),
        (
            "root@n1: Permission denied (publickey).\nORTE was unable to reliably start one or more daemons.",
            "ssh",
        ),
        (
            "mpirun was unable to find the specified executable file, and therefore",
            "could not be started",
        ),
        (
            "slurmstepd: error: execve(): all_reduce_perf: No such file or directory\nsrun: error: n0: task 0: Exited with exit code 2",
            "could not be started",
        ),
        (
            "all_reduce_perf: error while loading shared libraries: libnccl.so.2",
            "libnccl.so.2",
        ),
        ("mpirun has detected an attempt to run as root.", "root"),
        ("mpirun: Error: unknown option \"--nope\"", "--nope"),
        (
            "The application appears to have been direct launched using \"srun\",",
            "PMI",
        ),
        (
            "Abort(1) on node 0 (rank 0 in comm 0): Fatal error in PMPI_Init: Other MPI error",
            "MPI_Init",
        ),
    ] {
        let run = run(log, &net());
        assert_eq!(verdict_of(&run), "error launcher_error", "{log}");
        let concern = &run.findings[0];
        assert!(concern.summary.contains(says), "{concern:?}");
        assert!(
            concern.lies_in_setup && concern.hosts.is_empty(),
            "{concern:?}"
        );
    }
}

#[test]
fn a_test_that_never_started_is_not_hidden_by_its_neighbour() {
    let statuses = |log: String| {
        let runs = judge(log.as_bytes(), &net()).runs;
        runs.iter().map(|run| run.status).collect::<Vec<_>>()
    };
    let abort = "mpirun was unable to find the specified executable file, and therefore\n";
    assert_eq!(statuses(NET.text() + abort), [Status::Pass, Status::Error]);
    assert_eq!(
        statuses(abort.to_owned() + &NET.text()),
        [Status::Error, Status::Pass]
    );
    let of_the_script = "ibstat: error while loading shared libraries: libibumad.so.3\n";
    assert_eq!(
        statuses(of_the_script.to_owned() + &NET.text()),
        [Status::Warn]
    );
}
