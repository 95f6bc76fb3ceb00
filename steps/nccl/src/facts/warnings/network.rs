//! The failures of verbs, libfabric and TCP. The first match counts.

use flow_hardware::Fabric;

use crate::facts::causes::{Blame, Cause, USUAL, Weight};
use crate::facts::troubles::word_after;

const ON_INFINIBAND: &str = "check with `ibstat` that both ports are active under one subnet manager and partition, \
    that NCCL_IB_HCA names only the compute fabric's ports, and that the peer's process did not die first";
const ON_ROCE: &str = "check the GID index (NCCL_IB_GID_INDEX), the routes between the two RoCE NICs (NCCL_CROSS_NIC=0 \
    if rails are not joined), the lossless settings, and that the peer's process did not die first";
const ON_EFA: &str = "give the instances a security group that allows all traffic to and from itself, keep them in \
    one availability zone, and check that the peer's process did not die first";
const MEMLOCK_FIX: &str =
    "set `ulimit -l unlimited` (memlock), or give the container the IPC_LOCK capability";
const ACS_FIX: &str =
    "turn off PCIe ACS and the IOMMU's isolation between GPU and NIC, which block GPUDirect";
const SOCKET_FIX: &str = "set NCCL_SOCKET_IFNAME to an interface that joins the hosts, and open their firewalls to each other";

const REGISTRATION: Cause = Cause {
    reason: "memory_registration",
    texts: &["ibv_reg_mr", "ibv_reg_dmabuf_mr"],
    ..USUAL
};
const LIBFABRIC_REGISTRATION: Cause = Cause {
    texts: &[
        "Unable to register memory",
        "Could not register memory",
        "Couldn't register memory",
    ],
    ..REGISTRATION
};
const COMPLETION: Cause = Cause {
    reason: "completion_error",
    weight: Weight::Symptom,
    blame: Blame::Host,
    summary: "a network operation completed with an error",
    fix: "check that both ports are up and on the same rail, and that the peer's process did not die first; \
          on RoCE, check the GID index (NCCL_IB_GID_INDEX) and the lossless settings",
    fix_on: &[(Fabric::Ib, ON_INFINIBAND), (Fabric::Roce, ON_ROCE)],
    ..USUAL
};
const QUEUE_PAIR: Cause = Cause {
    reason: "rdma_connect",
    texts: &["ibv_modify_qp"],
    blame: Blame::Unknown,
    fix_on: &[(Fabric::Ib, ON_INFINIBAND)],
    ..USUAL
};
const OVER_TCP: Cause = Cause {
    reason: "unreachable_peer",
    weight: Weight::Symptom,
    blame: Blame::Unknown,
    summary: "ranks could not reach each other over TCP to set up",
    fix: SOCKET_FIX,
    ..USUAL
};

pub(super) static CAUSES: [Cause; 23] = [
    Cause {
        with: &["Cannot allocate memory", "Resource temporarily unavailable"],
        summary: "memory registration failed (ibv_reg_mr), usually at the limit on locked memory",
        fix: MEMLOCK_FIX,
        ..REGISTRATION
    },
    Cause {
        with: &["Invalid argument", "Bad address", "not supported"],
        summary: "memory registration failed (ibv_reg_mr): the NIC cannot map GPU memory",
        fix: "GPUDirect RDMA needs the peer memory module (nvidia_peermem; AMD's driver has its own), or a driver and kernel with dma-buf; \
              NCCL_NET_GDR_LEVEL=LOC shows whether all else works",
        ..REGISTRATION
    },
    Cause {
        quotes: true,
        summary: "memory registration failed",
        fix: "check the limit on locked memory (`ulimit -l`), and that GPUDirect RDMA has nvidia_peermem or dma-buf",
        ..REGISTRATION
    },
    Cause {
        with: &["Cannot allocate memory"],
        summary: "memory registration failed in libfabric, usually at the limit on locked memory",
        fix: MEMLOCK_FIX,
        ..LIBFABRIC_REGISTRATION
    },
    Cause {
        summary: "memory registration failed: libfabric was unable to register a buffer",
        fix: "for GPU memory (type 2), check that the NIC's driver has GPUDirect (dma-buf or nvidia_peermem) \
              and, on GB200, NVreg_GrdmaPciTopoCheckOverride=1; for host memory, `ulimit -l`",
        ..LIBFABRIC_REGISTRATION
    },
    Cause {
        with: &["timed out", "unreachable", "No route to host"],
        summary: "two RDMA NICs cannot reach each other: ibv_modify_qp could not connect their queue pair",
        fix: "check the routes between the two RoCE addresses, and the GID index (NCCL_IB_GID_INDEX); \
              if rails are not joined, set NCCL_CROSS_NIC=0; leave other ports out with NCCL_IB_HCA",
        ..QUEUE_PAIR
    },
    Cause {
        blame: Blame::Setup,
        quotes: true,
        summary: "an RDMA queue pair could not be set up",
        fix: "on RoCE, unset NCCL_IB_GID_INDEX or pick a RoCE v2 entry of `show_gids`; a pod needs the NIC's own \
              network interface. Keep NCCL_IB_HCA to ports of one fabric",
        ..QUEUE_PAIR
    },
    Cause {
        reason: "rdma_connect",
        texts: &["incompatible devices", "device is incompatible"],
        summary: "NCCL tried to join an InfiniBand port and a RoCE port",
        fix: "name the compute fabric's ports in NCCL_IB_HCA",
        ..USUAL
    },
    Cause {
        reason: "nic_fault",
        texts: &["async event", "async error event", "async fatal event"],
        with: &["port error", ": local catastrophic error"],
        blame: Blame::Host,
        quotes: true,
        summary: "an RDMA port went down, or its NIC failed",
        fix: "read that host's kernel log, and check the port's cable, transceiver and error counters",
        ..USUAL
    },
    Cause {
        reason: "rdma_device",
        texts: &["Call to ibv_create_", "Call to ibv_alloc_pd"],
        quotes: true,
        summary: "the NIC's queues could not be made, usually at the limit on locked memory",
        fix: "set `ulimit -l unlimited` (memlock) or give the container IPC_LOCK; \
              else check that its verbs library fits the NIC's driver",
        ..USUAL
    },
    Cause {
        reason: "rdma_device",
        texts: &["Call to ibv_", "Unable to open device"],
        weight: Weight::Clue,
        can_be_harmless: true,
        quotes: true,
        summary: "an RDMA device could not be used",
        fix: "give the job its devices in /dev/infiniband, and check them inside it with `ibv_devinfo`",
        ..USUAL
    },
    Cause {
        reason: "missing_nics",
        texts: &["Detected mixed local Net device counts"],
        blame: Blame::Unknown,
        quotes: true,
        summary: "some ranks have fewer NICs than others",
        fix: "compare the hosts' lists of NICs in the log, and check that every port is up",
        ..USUAL
    },
    Cause {
        reason: "plugin_missing",
        texts: &["Error: network ", "Failed to initialize any NET plugin"],
        summary: "the network plugin that NCCL_NET names did not load",
        fix: "put the plugin's folder on LD_LIBRARY_PATH for every rank (mpirun -x), give the job its \
              network devices, and check the name in NCCL_NET",
        ..USUAL
    },
    Cause {
        texts: &["Got completion", "async fatal event"],
        quotes: true,
        ..COMPLETION
    },
    Cause {
        texts: &["Got CQE with error"],
        weight: Weight::Echo,
        blame: Blame::Unknown,
        ..COMPLETION
    },
    Cause {
        texts: &["Unresponsive receiver", "Unreachable remote"],
        blame: Blame::Unknown,
        summary: "an EFA peer did not answer",
        fix: ON_EFA,
        fix_on: &[],
        ..COMPLETION
    },
    Cause {
        texts: &["completed with error"],
        blame: Blame::Unknown,
        quotes: true,
        summary: "a libfabric operation completed with an error",
        fix: "rerun with FI_LOG_LEVEL=warn for the provider's own reason, and check that the peer's process did not die first",
        fix_on: &[(Fabric::Efa, ON_EFA)],
        ..COMPLETION
    },
    Cause {
        reason: "rdma_device",
        texts: &[
            "NET/OFI Couldn't",
            "NET/OFI Could not create",
            "NET/OFI Creating new endpoint",
            "NET/OFI GDR",
        ],
        weight: Weight::Clue,
        can_be_harmless: true,
        quotes: true,
        summary: "libfabric could not set up its device",
        fix: "rerun with FI_LOG_LEVEL=warn, and check `fi_info` and `ulimit -l` inside the job",
        fix_on: &[(
            Fabric::Efa,
            "check `fi_info -p efa` and `ulimit -l` inside the job, and that the host's EFA driver \
             is as new as the image's libfabric needs",
        )],
        ..USUAL
    },
    Cause {
        reason: "plugin_error",
        texts: &["NET/FasTrak", "NET/GPUDirectTCPX"],
        weight: Weight::Clue,
        can_be_harmless: true,
        quotes: true,
        summary: "Google's GPUDirect plugin failed",
        fix: "read the log of the receive daemon beside the job, and check that its version fits the plugin's \
              and that the job has all its GPU networks",
        ..USUAL
    },
    Cause {
        texts: &[
            "no socket interface found",
            "no interface found",
            "No IP interface found",
            "No usable listening interface",
        ],
        weight: Weight::Cause,
        blame: Blame::Setup,
        summary: "NCCL found no network interface over which to set up",
        ..OVER_TCP
    },
    // Other calls than those of sockets end in these errors too.
    Cause {
        texts: &["socket", "Socket", "onnect to", "Call to connect"],
        with: &[
            "No route to host",
            "Connection timed out",
            "Network is unreachable",
            "Software caused connection abort",
        ],
        ..OVER_TCP
    },
    // A port is also closed once its rank has died.
    Cause {
        texts: &["Connection refused"],
        weight: Weight::Echo,
        ..OVER_TCP
    },
    Cause {
        texts: &["exceeded error retry count", "too many retries"],
        ..OVER_TCP
    },
];

/// What the status of an RDMA completion means.
static COMPLETIONS: [(u32, &str, Cause); 5] = [
    (
        12,
        "WC_RETRY_EXC_ERR",
        Cause {
            summary: "RDMA completion error 12: retries exceeded, the peer never answered",
            ..COMPLETION
        },
    ),
    (
        4,
        "LOC_PROT_ERR",
        Cause {
            weight: Weight::Cause,
            summary: "RDMA completion error 4: the NIC may not touch GPU memory",
            fix: ACS_FIX,
            fix_on: &[],
            ..COMPLETION
        },
    ),
    (
        10,
        "REM_ACCESS_ERR",
        Cause {
            summary: "RDMA completion error 10: the peer's NIC was refused the memory",
            ..AT_THE_PEER
        },
    ),
    (
        11,
        "REM_OP_ERR",
        Cause {
            summary: "RDMA completion error 11: the peer's NIC could not carry out the operation",
            ..AT_THE_PEER
        },
    ),
    (
        5,
        "WR_FLUSH_ERR",
        Cause {
            reason: "completion_error",
            weight: Weight::Echo,
            blame: Blame::Unknown,
            summary: "RDMA completion error 5: work was flushed after an earlier error",
            ..USUAL
        },
    ),
];

const AT_THE_PEER: Cause = Cause {
    blame: Blame::Unknown,
    fix: "check that the peer's process did not die first, and that PCIe ACS or the IOMMU does not block GPUDirect there",
    fix_on: &[],
    ..COMPLETION
};

/// Reads `error 12`, `status=12` or `status=IBV_WC_RETRY_EXC_ERR(12)`.
pub(super) fn completion(text: &str) -> Option<&'static Cause> {
    let (_, text) = text.split_once("Got completion")?;
    let status = word_after(text, "status=").or_else(|| word_after(text, "error "))?;
    let is_it = |code: &u32, name: &str| status.contains(name) || status.parse() == Ok(*code);
    COMPLETIONS
        .iter()
        .find(|(code, name, _)| is_it(code, name))
        .map(|(.., cause)| cause)
}
