//! What is known of a failure that is recognised by its text.

use flow_hardware::Fabric;

/// How much a message explains. The highest-ranking message of a run is reported as its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// The launcher saw a process end.
    Launcher,
    /// The launcher says why the test did not start.
    Startup,
    /// A frame of the test's stack.
    Trace,
    /// It follows from another rank's error.
    Echo,
    /// The test says where it stopped, and no more.
    Unexplained,
    /// A warning that may or may not be why the test failed.
    Clue,
    /// It names what went wrong, but a fault elsewhere can bring it about.
    Symptom,
    /// It names what went wrong.
    Cause,
}

/// What a message says about the host that printed it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    /// The fault is in that host, or in a link that ends there.
    Host,
    /// The host only saw it.
    Unknown,
    /// The job lacks a tool, a permission or a setting, which says nothing about hardware.
    Setup,
}

pub(crate) struct Cause {
    pub(crate) reason: &'static str,
    /// A message has this cause if it contains any of these phrases.
    pub(super) texts: &'static [&'static str],
    /// If this list is not empty, the message must contain one of these phrases too.
    pub(super) with: &'static [&'static str],
    pub(crate) weight: Weight,
    pub(crate) blame: Blame,
    /// Whether healthy runs print it too, so that it means nothing in a run that got past it.
    pub(crate) can_be_harmless: bool,
    /// Whether the summary should quote the message.
    pub(super) quotes: bool,
    pub(crate) summary: &'static str,
    pub(super) fix: &'static str,
    /// What replaces `fix` where the fabric is known.
    pub(super) fix_on: &'static [(Fabric, &'static str)],
}

/// The fields that most causes share.
pub(super) const USUAL: Cause = Cause {
    reason: "test_failed",
    texts: &[],
    with: &[],
    weight: Weight::Cause,
    blame: Blame::Setup,
    can_be_harmless: false,
    quotes: false,
    summary: "the test failed",
    fix: "look for the first warning on any rank; if the log has none, rerun with NCCL_DEBUG=INFO",
    fix_on: &[],
};

pub(crate) const HANG_FIX: &str = "if the job is still running, look for a rank that never joined, a firewall between \
    the hosts or a dead link; rerun with NCCL_DEBUG=INFO and a time limit (-T)";

pub(super) const GPU_COUNT_FIX: &str = "start one rank for each GPU, and check that `nvidia-smi -L` or `amd-smi list` shows all of them inside the job";

impl Cause {
    pub(crate) fn fix(&self, fabric: Option<Fabric>) -> &'static str {
        let special = self.fix_on.iter().find(|(on, _)| Some(*on) == fabric);
        special.map_or(self.fix, |(_, fix)| fix)
    }

    /// The first of `causes` that `text` shows.
    pub(super) fn find(causes: &'static [Self], text: &str) -> Option<&'static Self> {
        let has_any = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        causes
            .iter()
            .find(|cause| has_any(cause.texts) && (cause.with.is_empty() || has_any(cause.with)))
    }
}
