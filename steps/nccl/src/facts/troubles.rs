//! The warnings and failures of a run, gathered by their cause.

use std::collections::BTreeSet;
use std::ptr;

use flow_engine::text::{printable, shorten};

use super::causes::{Cause, Weight};
use super::{Citation, HostId, Line, launcher, warnings};

const LONGEST_DETAIL: usize = 160;

/// All messages of one cause.
pub(crate) struct Trouble {
    pub(crate) cause: &'static Cause,
    /// The cause with what its first message adds, such as a peer's address.
    pub(crate) summary: String,
    /// The NIC that the first message names.
    pub(crate) device: Option<String>,
    pub(crate) citation: Citation,
    pub(crate) hosts: BTreeSet<HostId>,
}

#[derive(Default)]
pub(crate) struct Troubles {
    /// In the order in which they first appear.
    pub(crate) known: Vec<Trouble>,
    /// The last warning of no known cause. Good runs have these too.
    pub(crate) last_warning: Option<Citation>,
    /// The first line in which nccl-tests says that it failed.
    pub(crate) failure: Option<Citation>,
    /// Whether the launcher gave up before the test began.
    pub(crate) never_started: bool,
}

impl Troubles {
    /// Records a warning. Its `text` may start with the source file that printed it.
    pub(crate) fn add_warning(&mut self, host: HostId, citation: Citation, text: &str) {
        let cause = warnings::cause_of(text);
        if cause.is_none_or(|cause| cause.can_be_harmless) {
            self.last_warning = Some(citation.clone());
        }
        if let Some(cause) = cause {
            self.add(cause, host, text, || citation);
        }
    }

    pub(crate) fn add_failure(&mut self, host: HostId, line: Line<'_>, text: &str) {
        super::note(&mut self.failure, line);
        if let Some(cause) = warnings::cause_of(text) {
            self.add(cause, host, text, || line.cite());
        }
    }

    pub(crate) fn add_launcher_line(&mut self, cause: &'static Cause, line: Line<'_>) {
        self.add(cause, HostId::default(), line.text, || line.cite());
    }

    /// The launcher's report that a rank crashed or was killed, or that its node was lost.
    pub(crate) fn killed(&self) -> Option<&Trouble> {
        let is_death = |cause: &Cause| launcher::DEATHS.iter().any(|death| ptr::eq(cause, *death));
        self.known.iter().find(|trouble| is_death(trouble.cause))
    }

    /// Among the troubles for which `count` is true, the earliest of those that explain most.
    pub(crate) fn main(&self, counts: impl Fn(&Cause) -> bool) -> Option<&Trouble> {
        // On a host that has lost its peer, `unhandled system error` is only the consequence.
        let follows_an_echo = |trouble: &Trouble| {
            trouble.cause.weight == Weight::Unexplained
                && trouble.hosts.iter().all(|host| self.has_echoed(*host))
        };
        let known = self.known.iter().rev();
        known
            .filter(|trouble| counts(trouble.cause) && !follows_an_echo(trouble))
            .max_by_key(|trouble| trouble.cause.weight)
    }

    fn has_echoed(&self, host: HostId) -> bool {
        let mut known = self.known.iter();
        known.any(|known| known.cause.weight == Weight::Echo && known.hosts.contains(&host))
    }

    fn add(
        &mut self,
        cause: &'static Cause,
        host: HostId,
        text: &str,
        cite: impl FnOnce() -> Citation,
    ) {
        if matches!(cause.weight, Weight::Unexplained | Weight::Clue) && self.has_echoed(host) {
            return;
        }
        let is_same = |known: &&mut Trouble| ptr::eq(known.cause, cause);
        if let Some(known) = self.known.iter_mut().find(is_same) {
            known.hosts.insert(host);
            return;
        }
        let device = device(text).map(tidy);
        let details = if cause.quotes {
            vec![own_words(text).to_owned()]
        } else {
            let peer = peer(text).map(|peer| format!("peer {peer}"));
            let device = device.as_ref().map(|device| format!("device {device}"));
            peer.into_iter().chain(device).collect()
        };
        let summary = match tidy(&details.join(", ")) {
            details if details.is_empty() => cause.summary.to_owned(),
            details => format!("{} ({details})", cause.summary),
        };
        self.known.push(Trouble {
            cause,
            summary,
            device,
            citation: cite(),
            hosts: [host].into(),
        });
    }
}

pub(super) fn word_after<'a>(text: &'a str, mark: &str) -> Option<&'a str> {
    text.split_once(mark)?.1.split([' ', ',', '\'']).next()
}

/// The NIC in `hca mlx5_3`, `on dev mlx5_3:1` or `NET/IB : mlx5_3:1 Got async event`.
fn device(text: &str) -> Option<&str> {
    let port = |mark| Some(word_after(text, mark)?.split_once(':')?.0);
    word_after(text, " hca ")
        .or_else(|| port(" on dev "))
        .or_else(|| port("NET/IB : "))
}

/// The other end: its address, its GID or, on EFA, its instance.
fn peer(text: &str) -> Option<&str> {
    let marks = ["from peer ", "remote GID ", "Peer host id: ", "onnect to "];
    let word = marks.into_iter().find_map(|mark| word_after(text, mark))?;
    word.split(['<', ')']).next().filter(|peer| *peer != "N/A")
}

/// All of a message, but only the error of `Test NCCL failure FILE:LINE 'error (advice) / '`.
fn own_words(text: &str) -> &str {
    let quoted = text
        .split('\'')
        .nth(1)
        .filter(|_| text.starts_with("Test "));
    let error = quoted.and_then(|error| error.split(" (run with").next());
    error.map_or(text.trim(), |error| error.trim_end_matches([' ', '/']))
}

fn tidy(text: &str) -> String {
    let before_secrets = text.split("\"env\"").next().unwrap_or_default();
    printable(&shorten(before_secrets, LONGEST_DETAIL)).into_owned()
}
