//! One run while it is being judged.

use std::cmp::Reverse;

use flow_engine::Status;
use flow_engine::text::{printable, some_of};
use flow_hardware::Fabric;

use super::Criteria;
use crate::facts::{Citation, Extent, Facts, HostId, KeptRow};
use crate::{Concern, Evidence, Launch, Run, Transport};

/// How many hosts a message names, and how many lines a concern cites.
pub(super) const SHOWN: usize = 8;

pub(super) struct Judgement<'a> {
    pub(super) facts: &'a Facts,
    pub(super) limits: &'a Criteria,
    pub(super) launch: Option<&'a Launch>,
    pub(super) extent: Extent,
    pub(super) run: Run,
}

/// A concern that has just been raised, to add its proof to.
pub(super) struct NewConcern<'a> {
    concern: &'a mut Concern,
    evidence: &'a mut Vec<Evidence>,
}

impl<'a> Judgement<'a> {
    pub(super) fn open(facts: &'a Facts, limits: &'a Criteria, launch: Option<&'a Launch>) -> Self {
        let extent = facts.extent();
        let table = &facts.table;
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a sum of whole counts, and the cast saturates"
        )]
        let wrong = table.wrong.map(|wrong| wrong as u64);
        let run = Run {
            status: Status::Pass,
            collective: facts.collective(&extent),
            ranks: extent.ranks,
            hosts: extent.hosts,
            rows: table.rows,
            max_bytes: table.largest.as_ref().map(|largest| largest.row.size),
            peak_busbw: table.peak.as_ref().map(KeptRow::busbw),
            avg_busbw: facts.average,
            expected_busbw: None,
            ceiling_busbw: None,
            wrong,
            complete: facts.footer.is_some(),
            transport: Transport::Unknown,
            evidence: Vec::new(),
            failure: None,
            findings: Vec::new(),
            notes: Vec::new(),
            checks: Vec::new(),
            first_line: facts.first_line,
            last_line: facts.last_line,
            carrier: String::new(),
            curve: table.curve.clone(),
            speed_judged: false,
            met_minimum: false,
            simulated: facts.simulated,
            nccl_version: facts.version.clone(),
        };
        let mut case = Self {
            facts,
            limits,
            launch,
            extent,
            run,
        };
        case.cite("ranks", &facts.placement.size_line);
        case.cite("peak", &table.peak.as_ref().map(KeptRow::cite));
        case.cite("footer", &facts.footer);
        case
    }

    pub(super) fn close(self) -> Run {
        let mut run = self.run;
        run.findings.sort_by_key(|concern| Reverse(concern.status));
        let concerns = run.findings.iter().map(|concern| concern.status);
        let checks = run.checks.iter().map(|check| check.status);
        run.status = concerns.chain(checks).fold(Status::Pass, Status::max);
        run.evidence.sort_by_key(|evidence| evidence.line);
        // A log may hold thousands of runs.
        run.evidence.shrink_to_fit();
        run.findings.shrink_to_fit();
        run.checks.shrink_to_fit();
        run
    }

    /// Adds lines to the evidence.
    pub(super) fn cite<'c>(
        &mut self,
        shows: &'static str,
        citations: impl IntoIterator<Item = &'c Citation>,
    ) {
        for citation in citations {
            add_evidence(&mut self.run.evidence, shows, citation);
        }
    }

    pub(super) fn raise(
        &mut self,
        status: Status,
        reason: &'static str,
        summary: impl Into<String>,
        fix: &'static str,
    ) -> NewConcern<'_> {
        let concern = self.run.findings.push_mut(Concern {
            status,
            reason,
            summary: summary.into(),
            fix,
            hosts: Vec::new(),
            device: None,
            lines: Vec::new(),
            lies_in_setup: false,
        });
        NewConcern {
            concern,
            evidence: &mut self.run.evidence,
        }
    }

    /// The fabric for which advice is given: the log's, or else the hardware's.
    pub(super) fn likely_fabric(&self) -> Option<Fabric> {
        let described = || Some(self.limits.hardware.as_ref()?.nics.fabric);
        self.facts.network.likely_fabric().or_else(described)
    }

    /// Whether `hosts` are all hosts of a run on several. A failure that all share blames none.
    pub(super) fn are_all(&self, hosts: &[String]) -> bool {
        let all = self.extent.hosts.unwrap_or(self.extent.hosts_named);
        all > 1 && hosts.len() >= all as usize
    }

    /// The names of `hosts`: their nodes' where the launch tells, else the log's own.
    pub(super) fn names(&self, hosts: impl IntoIterator<Item = HostId>) -> Vec<String> {
        let in_log = hosts
            .into_iter()
            .filter_map(|host| self.facts.placement.name(host));
        let node = |name| self.launch.and_then(|launch| launch.node_of(name));
        in_log
            .map(|name| printable(node(name).unwrap_or(name)).into_owned())
            .collect()
    }
}

impl NewConcern<'_> {
    pub(super) fn citing<'c>(self, citations: impl IntoIterator<Item = &'c Citation>) -> Self {
        for citation in citations.into_iter().take(SHOWN) {
            add_evidence(self.evidence, self.concern.reason, citation);
            if let Err(at) = self.concern.lines.binary_search(&citation.line) {
                self.concern.lines.insert(at, citation.line);
            }
        }
        self
    }

    /// Blames `hosts`, and puts them at the head of the summary.
    pub(super) fn on(self, hosts: Vec<String>) -> Self {
        if !hosts.is_empty() {
            self.concern.summary = format!("{}: {}", some_of(&hosts, SHOWN), self.concern.summary);
        }
        self.concern.hosts = hosts;
        self
    }

    /// Says where it showed, and blames no host.
    pub(super) fn seen_from(self, hosts: &[String]) -> Self {
        if !hosts.is_empty() {
            let hosts = some_of(hosts, SHOWN);
            self.concern.summary = format!("{}, as seen from {hosts}", self.concern.summary);
        }
        self
    }

    /// Marks it as a fault of the job's tools, permissions or settings.
    pub(super) fn in_setup(self) -> Self {
        self.concern.lies_in_setup = true;
        self
    }

    pub(super) fn at_device(self, device: Option<String>) -> Self {
        self.concern.device = device;
        self
    }
}

fn add_evidence(evidence: &mut Vec<Evidence>, shows: &'static str, citation: &Citation) {
    let is_it = |known: &Evidence| known.line == citation.line && known.text == citation.text;
    if !evidence.iter().any(is_it) {
        evidence.push(Evidence {
            line: citation.line,
            shows,
            text: citation.text.clone(),
        });
    }
}
