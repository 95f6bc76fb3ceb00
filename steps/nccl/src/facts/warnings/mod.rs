//! Recognises the warnings of NCCL, RCCL and their plugins, and the failures of nccl-tests.

mod gpu;
mod network;

use super::causes::{Blame, Cause, HANG_FIX, USUAL, Weight};

/// What `text` means. `None` for the advice and the notices that healthy runs print.
pub(super) fn cause_of(text: &str) -> Option<&'static Cause> {
    let lists = [&gpu::CAUSES[..], &network::CAUSES, &OTHERS];
    let known = network::completion(text)
        .or_else(|| lists.into_iter().find_map(|list| Cause::find(list, text)));
    let is_harmless = || HARMLESS.iter().any(|mark| text.contains(mark));
    known.or_else(|| (!is_harmless()).then_some(&UNKNOWN))
}

const HARMLESS: [&str; 14] = [
    "NUMA auto balancing",
    "from kernel command line",
    "HSA_",
    "LL cutoff",
    "MSCCL",
    "Failed to open libibverbs",
    "Could not enable P2P",
    "aws-ofi-nccl initialization failed",
    "Only EFA provider is supported",
    "Failed to initialize sendrecv protocol",
    "Failed to initialize rdma protocol",
    "async event",
    "async error event",
    "GID table changed",
];

static UNKNOWN: Cause = Cause {
    weight: Weight::Clue,
    blame: Blame::Unknown,
    can_be_harmless: true,
    quotes: true,
    summary: "the test failed after a warning of NCCL's",
    fix: "look that warning up in NCCL's issues; the `-> N` lines after it trace the call that failed",
    ..USUAL
};

static OTHERS: [Cause; 10] = [
    Cause {
        reason: "shm_too_small",
        texts: &[
            "/dev/shm/nccl-",
            "shared memory segment nccl-",
            "posix_fallocate failed",
        ],
        summary: "/dev/shm is too small",
        fix: "mount a memory-backed /dev/shm of at least 1 GiB in the container",
        ..USUAL
    },
    Cause {
        reason: "ranks_differ",
        texts: &[
            "Mismatched NCCL version",
            "socketFinalizeAccept: wrong type",
            "essage truncated",
        ],
        quotes: true,
        summary: "the ranks do not run the same NCCL with the same network and settings",
        fix: "compare the hosts' `NCCL version` and `Using network` lines, and pass the same NCCL_ variables to every rank",
        ..USUAL
    },
    Cause {
        reason: "open_files",
        texts: &["Too many open files"],
        summary: "a rank reached its limit on open files",
        fix: "raise `ulimit -n` for every rank",
        ..USUAL
    },
    Cause {
        reason: "cuda_error",
        texts: &[
            "Cuda failure",
            "HIP failure '",
            "Test CUDA failure",
            "Test HIP failure",
        ],
        weight: Weight::Symptom,
        blame: Blame::Unknown,
        can_be_harmless: true,
        quotes: true,
        summary: "a call to the GPU's driver failed",
        fix: "read that host's kernel log for GPU errors, and check that its driver supports the job's CUDA or ROCm",
        ..USUAL
    },
    Cause {
        reason: "hang",
        texts: &["Test timeout"],
        weight: Weight::Symptom,
        blame: Blame::Unknown,
        summary: "a collective hung until the test's own timeout",
        fix: HANG_FIX,
        ..USUAL
    },
    Cause {
        reason: "remote_error",
        texts: &[
            "remote process exited",
            "Connection closed by remote peer",
            "Connection reset by peer",
        ],
        ..ECHO
    },
    Cause {
        texts: &[
            "Broken pipe",
            "Socket recv failed",
            "[Proxy Service",
            "[Service thread]",
            "communicator encountered a fatal error",
            "commDestroySync",
            "commReclaim",
        ],
        weight: Weight::Trace,
        blame: Blame::Unknown,
        can_be_harmless: true,
        quotes: true,
        ..USUAL
    },
    Cause {
        texts: &["Test NCCL failure"],
        weight: Weight::Unexplained,
        blame: Blame::Unknown,
        quotes: true,
        ..USUAL
    },
    Cause {
        texts: &["Test failure"],
        weight: Weight::Trace,
        blame: Blame::Unknown,
        quotes: true,
        ..USUAL
    },
    Cause {
        reason: "bad_topology",
        texts: &["XML Parse", "XML Import", "Could not find real path of"],
        weight: Weight::Clue,
        can_be_harmless: true,
        quotes: true,
        summary: "NCCL could not read the host's topology",
        fix: "check the file that NCCL_TOPO_FILE names, and that /sys is mounted in the container",
        ..USUAL
    },
];

const ECHO: Cause = Cause {
    weight: Weight::Echo,
    blame: Blame::Unknown,
    summary: "a remote process exited or there was a network error",
    ..USUAL
};
