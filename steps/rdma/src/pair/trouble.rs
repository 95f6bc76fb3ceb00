//! Why a test of a pair gave no result, as far as one end can tell.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use flow_engine::text::shorten;
use flow_engine::{Component, Finding, Status};
use serde::Serialize;

/// A failure, with the line that shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Trouble {
    /// What kind it is.
    pub cause: Cause,
    /// The tool's error message.
    #[serde(rename = "error")]
    pub line: String,
}

/// The kinds of failure, starting with the one that explains most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The tool was built without a feature, or does not know a flag.
    Tool,
    /// This end's device is missing, down or unusable.
    Device,
    /// Memory could not be registered with the NIC.
    Memory,
    /// The two ends' addresses give no route.
    Addressing,
    /// Packets were sent, and lost or refused.
    Path,
    /// The other end did not listen, or left.
    Peer,
}

/// What perftest and `ibv_rc_pingpong` say of a port that has no link.
const PORT_NOT_ACTIVE: &str = "Port number ";
const NO_LID: &str = "Couldn't get local LID";

/// The messages about the TCP connection over which an RDMA tool's two ends first meet.
const OF_SOCKET: [&str; 4] = [
    "Couldn't connect to",
    "failed to connect",
    "Couldn't listen to port",
    "Unable to init the socket connection",
];

/// The messages of perftest, `ibv_rc_pingpong` and `fi_pingpong`.
const MESSAGES: &[(Cause, &[&str])] = &[
    (
        Cause::Tool,
        &[
            "Unsupported memory type",
            "unrecognized option",
            "Parser function exited",
            "error while loading shared libraries",
            "symbol lookup error",
            "not detected in libibverbs",
            "SRD connection only possible",
            "verb is not supported with this EFA device",
            "Invalid Connection type",
        ],
    ),
    (
        Cause::Device,
        &[
            PORT_NOT_ACTIVE,
            NO_LID,
            "IB device ",
            "No IB devices found",
            "Failed to get IB devices",
            "Did not detect devices",
            "Unable to find the Infiniband/RoCE device",
            "Couldn't get context for",
            "Couldn't create QP",
            "Unable to create QP",
            "Couldn't create CQ",
            "Couldn't allocate PD",
            "fi_getinfo()",
        ],
    ),
    (
        Cause::Memory,
        &[
            "Couldn't allocate MR",
            "Couldn't register MR",
            "failed to create mr",
            "cuInit(0) returned",
            "cuDeviceGetByPCIBusId failed",
            "Couldn't init GPU context",
            "Couldn't initialize ROCm device",
            "Failed to init memory",
            "DMA-BUF is not supported",
        ],
    ),
    (
        Cause::Addressing,
        &[
            "Failed to modify QP",
            "can't read sgid",
            "Unable to Connect the HCA's",
        ],
    ),
    (
        Cause::Path,
        &[
            "Failed status",
            "Completion with error",
            "invalid data in page",
            "cq_readerr",
            "Found 1 corrupted",
            "corrupted bytes",
        ],
    ),
    (
        Cause::Peer,
        &[
            "Couldn't connect to",
            "failed to connect",
            "Couldn't read/write remote address",
            "Couldn't read remote address",
            "Couldn't listen to port",
            "Failed to exchange data",
            "Unable to init the socket connection",
            "Unable to perform rdma_",
            "Unexpected CM event",
        ],
    ),
];

impl Trouble {
    /// A failure in these words, which are cut to one line's length.
    pub fn new(cause: Cause, line: &str) -> Self {
        Self {
            cause,
            line: shorten(line.trim(), 200).into_owned(),
        }
    }

    /// The failure in `text` that explains most. Its position in the text means nothing, because
    /// these tools buffer their results but not their errors.
    pub(super) fn find(text: &str) -> Option<Self> {
        // Nearly every output has no error, and one pass over it shows that.
        static ANY_MESSAGE: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
            AhoCorasick::new(MESSAGES.iter().flat_map(|(_, messages)| *messages)).ok()
        });
        if ANY_MESSAGE.as_ref().is_some_and(|any| !any.is_match(text)) {
            return None;
        }
        MESSAGES.iter().find_map(|(cause, messages)| {
            let message = messages.iter().find(|message| text.contains(**message))?;
            let line = text.lines().find(|line| line.contains(message))?;
            Some(Self::new(*cause, line))
        })
    }

    /// The status of a failed work completion: 12 is retries exhausted.
    pub(super) fn completion_status(&self) -> Option<u32> {
        let (_, rest) = self.line.split_once("Failed status")?;
        rest.split(|c: char| !c.is_ascii_digit())
            .find_map(|digits| digits.parse().ok())
    }

    /// Whether it shows a test that could not be set up, and so says nothing of the hardware. A
    /// device that is known to be active, and that a tool cannot open, was not given to its pod,
    /// or the image lacks its driver library.
    pub fn is_of_setup(&self) -> bool {
        let says = |words: &[&str]| words.iter().any(|word| self.line.contains(word));
        match self.cause {
            Cause::Tool | Cause::Memory => true,
            Cause::Device => !says(&[PORT_NOT_ACTIVE, NO_LID]),
            Cause::Addressing => says(&["can't read sgid"]),
            Cause::Path => false,
            Cause::Peer => says(&OF_SOCKET),
        }
    }

    /// What to try.
    pub fn fix(&self) -> &'static str {
        match self.cause {
            Cause::Tool if self.line.contains("SRD") => {
                "use a perftest that was built against libefa, as EFA needs"
            }
            Cause::Tool if self.line.contains("Write verb") => {
                "the first EFA devices cannot write: set `operation` to `read`"
            }
            Cause::Device if self.is_of_setup() => {
                "check the device's name, that the pod or user may open it (the RDMA resource, /dev/infiniband), and that the image has its driver library; EFA has no RC queue pairs"
            }
            Cause::Tool => {
                "check that the tool can run there and that its port is free, or use a build that has this feature; perftest needs CUDA or ROCm compiled in to use GPU memory"
            }
            Cause::Device => "check that its port is Active, then its cable and the subnet manager",
            Cause::Memory => {
                "for GPU memory, load nvidia_peermem or use dmabuf: this is no fault of the link. For host memory, raise `ulimit -l`"
            }
            Cause::Addressing => {
                "on RoCE, give each end the index of its RoCE v2 GID, and check the route between the two addresses"
            }
            Cause::Path => {
                "check the GID index and the MTU at both ends, then test each end against another partner: this alone does not prove a bad cable"
            }
            Cause::Peer => {
                "read the other end's output, and check that no firewall closes the test's TCP port"
            }
        }
    }

    pub(super) fn finding(self) -> Finding {
        let (status, component, summary) = match self.cause {
            Cause::Tool => (
                Status::Error,
                Component::Node,
                "the tool cannot run this test",
            ),
            Cause::Device => (Status::Fail, Component::Nic, "the device cannot be used"),
            Cause::Memory => (
                Status::Fail,
                Component::Node,
                "memory cannot be registered with the NIC",
            ),
            Cause::Addressing => (
                Status::Fail,
                Component::Link,
                "the two ends have no route to each other",
            ),
            Cause::Path => (Status::Fail, Component::Link, "data did not arrive"),
            Cause::Peer => (
                Status::Fail,
                Component::Link,
                "the other end did not answer",
            ),
        };
        Finding {
            fix: Some(self.fix().to_owned()),
            evidence: vec![self.line.clone()],
            ..Finding::new(status, component, format!("{summary}: {}", self.line))
        }
    }
}
