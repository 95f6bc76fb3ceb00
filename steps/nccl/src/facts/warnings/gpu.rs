//! The failures of GPUs, their driver and NVLink. The first match counts.

use crate::facts::causes::{Blame, Cause, GPU_COUNT_FIX, USUAL};

const IMEX_CHANNEL_FIX: &str = "give the pods a ComputeDomain claim, or make \
    /dev/nvidia-caps-imex-channels/channel0 writable; to test the network alone, set NCCL_MNNVL_ENABLE=0";

const NVLS: Cause = Cause {
    reason: "nvls_bind",
    blame: Blame::Host,
    fix: "check Fabric Manager and the NVSwitches, and restart Fabric Manager after resetting the GPUs; \
          NCCL_NVLS_ENABLE=0 shows whether all else works",
    ..USUAL
};

pub(super) static CAUSES: [Cause; 13] = [
    Cause {
        reason: "imex_down",
        texts: &["nvidia-imex-ctl"],
        blame: Blame::Host,
        summary: "IMEX is down, so NVLink between nodes (MNNVL) does not work",
        fix: "run `nvidia-imex-ctl -N` on the node; on Kubernetes, check the ComputeDomain's daemon pods",
        ..USUAL
    },
    Cause {
        reason: "imex_channel",
        texts: &[
            "Cuda failure 800",
            "CUDA failure 800",
            "Cuda failure 'operation not permitted'",
            "CUDA error 800",
        ],
        summary: "CUDA error 800: the process has no usable IMEX channel for NVLink between nodes",
        fix: IMEX_CHANNEL_FIX,
        ..USUAL
    },
    Cause {
        reason: "imex_channel",
        texts: &[
            "is available but not working",
            "is available but not supported",
        ],
        summary: "NVLink between nodes (MNNVL) does not work: the process has no usable IMEX channel",
        fix: IMEX_CHANNEL_FIX,
        ..USUAL
    },
    Cause {
        reason: "gpu_fault",
        texts: &[
            "uncorrectable ECC error",
            "uncorrectable NVLink error",
            "Invalid access of peer GPU memory over nvlink",
            "GPU is lost",
            "P2P is disabled between NVLINK connected GPUs",
        ],
        blame: Blame::Host,
        quotes: true,
        summary: "a GPU or its NVLink has a fault",
        fix: "read that host's kernel log for an Xid or an amdgpu error, and run the `gpu` playbook on it",
        ..USUAL
    },
    Cause {
        reason: "fabric_manager",
        texts: &["system not yet initialized"],
        blame: Blame::Host,
        summary: "CUDA error 802: the NVLink fabric is not initialised",
        fix: "start Fabric Manager, in the same version as the driver",
        ..USUAL
    },
    Cause {
        texts: &["Failed to bind NVLink SHARP"],
        summary: "NVLink SHARP (NVLS) could not bind its multicast memory",
        ..NVLS
    },
    Cause {
        reason: "out_of_memory",
        texts: &["nvls.cc"],
        with: &["out of memory"],
        summary: "NVLink SHARP (NVLS) ran out of GPU memory or of multicast groups",
        fix: "end other work on the GPUs; if there is none, restart Fabric Manager or set NCCL_NVLS_ENABLE=0",
        ..USUAL
    },
    Cause {
        texts: &["nvls.cc"],
        with: &["Cuda failure", "CUDA error"],
        quotes: true,
        summary: "NVLink SHARP (NVLS) could not be set up",
        ..NVLS
    },
    Cause {
        reason: "driver_mismatch",
        texts: &[
            "driver version is insufficient",
            "unsupported display driver / cuda driver combination",
            "forward compatibility was attempted",
            "Driver/library version mismatch",
            "CUDA driver is a stub library",
            "Failed to open libnvidia-ml",
            "no kernel image is available",
            "invalid device function",
            "named symbol not found",
            "unsupported toolchain",
        ],
        quotes: true,
        summary: "the driver, the GPUs and the job's libraries do not fit together",
        fix: "use a build of NCCL and nccl-tests for these GPUs, with a CUDA or ROCm that the driver supports",
        ..USUAL
    },
    Cause {
        reason: "gpu_count",
        texts: &[
            "Duplicate GPU detected",
            "Multiple Ranks are using the same GPU",
            "Invalid number of GPUs",
            "no CUDA-capable device",
            "no ROCm-capable device",
        ],
        summary: "the ranks do not match the GPUs that they can see",
        fix: GPU_COUNT_FIX,
        ..USUAL
    },
    Cause {
        reason: "gpu_count",
        texts: &["invalid device ordinal"],
        blame: Blame::Host,
        summary: "the ranks do not match the GPUs that they can see: a rank's GPU is not there",
        fix: GPU_COUNT_FIX,
        ..USUAL
    },
    Cause {
        reason: "out_of_memory",
        texts: &["out of memory", "busy or unavailable"],
        summary: "a GPU ran out of memory, or is held by another process",
        fix: "end other work on the GPUs, or lower the largest size (-e)",
        ..USUAL
    },
    Cause {
        reason: "peer_access",
        texts: &[
            "IpcGetMemHandle failed",
            "IpcOpenMemHandle failed",
            "failed to open CUDA IPC handle",
            "failed to peer with device",
            "peer access is not supported",
            "peer mapping resources exhausted",
        ],
        quotes: true,
        summary: "GPUs of one host could not share memory (P2P, IPC)",
        fix: "let all ranks of a host see all its GPUs and share an IPC namespace, and check the IOMMU; \
              with RCCL, try HSA_ENABLE_IPC_MODE_LEGACY=0. NCCL_P2P_DISABLE=1 shows whether all else works",
        ..USUAL
    },
];
