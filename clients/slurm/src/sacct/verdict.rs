//! How a job really ended. Its own row often does not say: a job whose `srun` step ran out of
//! memory is FAILED, TIMEOUT or even COMPLETED.

use serde::{Deserialize, Serialize};

use super::record::{Record, Step};
use crate::{Mib, State};

const SIGKILL: u32 = 9;
/// The signal number with which Slurm reports a cgroup's OOM kill.
const SIG_OOM: u32 = 125;

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It exited 0 and none of its steps ran out of memory.
    Completed,
    /// It has not ended.
    Live,
    /// Someone cancelled it.
    Cancelled,
    /// One of its nodes failed.
    NodeFail,
    /// It reached its time limit.
    Timeout,
    /// It, or one of its steps, ran out of memory.
    Oom,
    /// It ended badly in any other way.
    Failed,
}

impl Outcome {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Live => "live",
            Self::Cancelled => "cancelled",
            Self::NodeFail => "node_fail",
            Self::Timeout => "timeout",
            Self::Oom => "oom",
            Self::Failed => "failed",
        }
    }
}

/// An outcome and the grounds for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// What the rows prove.
    pub outcome: Outcome,
    /// The grounds, as a phrase.
    pub evidence: String,
    /// Something got SIGKILL, and the rows do not say why. The job's log may.
    pub killed: bool,
    /// That kill looks like one by a site that polls memory, but the rows or columns that would
    /// prove it are missing.
    pub probably_oom: bool,
    /// Something odd that does not change the outcome.
    pub warning: Option<String>,
}

fn is(state: Option<&State>, word: &str) -> bool {
    state.is_some_and(|state| state.word() == word)
}

impl Step {
    fn failed(&self) -> bool {
        is(self.state.as_ref(), "FAILED") || self.got_sigkill()
    }

    /// Without an `ExitCode` column, a cancel by root is the only sign.
    fn got_sigkill(&self) -> bool {
        self.signal.map_or_else(
            || self.state.as_ref().is_some_and(State::cancelled_by_root),
            |signal| signal == SIGKILL,
        )
    }
}

impl Record {
    /// Judges the attempt. None if the job's state is missing and no step ran out of memory.
    pub fn verdict(&self) -> Option<Verdict> {
        let word = self.state.as_ref().map(State::word);
        let (outcome, evidence) = match (word, self.oom_evidence()) {
            // A person's cancel stands, whatever happened before it.
            (Some("CANCELLED"), _) if !self.cancelled_for_memory() => {
                (Outcome::Cancelled, "the job is CANCELLED".into())
            }
            (None | Some("REQUEUED"), Some(evidence)) => (Outcome::Oom, evidence),
            (Some(_), Some(evidence)) if self.state.as_ref().is_some_and(State::has_ended) => {
                (Outcome::Oom, evidence)
            }
            (word, _) => self.by_state(word?),
        };
        let killed = matches!(
            outcome,
            Outcome::Completed | Outcome::Failed | Outcome::Timeout
        ) && self.was_killed();
        Some(Verdict {
            probably_oom: killed && outcome != Outcome::Timeout && self.looks_polled(),
            warning: (outcome == Outcome::Completed)
                .then(|| self.oddity())
                .flatten(),
            outcome,
            evidence,
            killed,
        })
    }

    /// Whether a step failed or was killed. A cancel by signal 15 is how a script stops a helper.
    pub fn has_failed_step(&self) -> bool {
        self.own_steps().any(Step::failed)
    }

    fn by_state(&self, word: &str) -> (Outcome, String) {
        let outcome = match word {
            "COMPLETED" if !self.is_settled() => {
                return (Outcome::Live, "a step has not ended".into());
            }
            "COMPLETED" | "OUT_OF_MEMORY" => Outcome::Completed,
            "TIMEOUT" => Outcome::Timeout,
            "NODE_FAIL" | "BOOT_FAIL" => Outcome::NodeFail,
            "FAILED" | "DEADLINE" | "PREEMPTED" => Outcome::Failed,
            _ => Outcome::Live,
        };
        let evidence = match (word, self.exit_code, self.signal) {
            ("FAILED", _, Some(signal @ 1..)) => format!("the job is FAILED, by signal {signal}"),
            ("FAILED", Some(code), _) => format!("the job is FAILED, with exit code {code}"),
            _ => format!("the job is {word}"),
        };
        (outcome, evidence)
    }

    fn own_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| !step.is_extern())
    }

    fn oom_evidence(&self) -> Option<String> {
        if let Some(step) = self
            .own_steps()
            .find(|step| is(step.state.as_ref(), "OUT_OF_MEMORY"))
        {
            return Some(format!("step {}.{} is OUT_OF_MEMORY", self.id, step.name));
        }
        if is(self.state.as_ref(), "OUT_OF_MEMORY") && !self.only_extern_ran_out() {
            return Some("the job is OUT_OF_MEMORY".into());
        }
        if self.own_steps().next().is_none() && self.derived_signal == Some(SIG_OOM) {
            return Some("its DerivedExitCode is 0:125, so a step ran out of memory".into());
        }
        self.own_steps().find_map(|step| self.polled_kill(step))
    }

    /// Some sites mark `.extern` on jobs that did well.
    fn only_extern_ran_out(&self) -> bool {
        self.signal != Some(SIG_OOM)
            && self
                .steps
                .iter()
                .any(|step| step.is_extern() && is(step.state.as_ref(), "OUT_OF_MEMORY"))
            && self.own_steps().next().is_some()
            && self
                .own_steps()
                .all(|step| is(step.state.as_ref(), "COMPLETED"))
    }

    /// A site that polls memory never says OUT_OF_MEMORY. It sends SIGKILL to what it finds over
    /// the limit.
    fn polled_kill(&self, step: &Step) -> Option<String> {
        let limit = step
            .memory
            .into_iter()
            .chain(self.memory)
            .min()
            .filter(|_| step.got_sigkill())?;
        let task = Mib::from_bytes(step.max_rss?);
        // A sum over tasks counts shared pages twice, so it counts only if Slurm did the killing.
        let by_slurm = step.state.as_ref().is_some_and(State::cancelled_by_root);
        let node = self.usage()?.node;
        let used = if task > limit {
            task
        } else if by_slurm && self.memory.is_some_and(|memory| node > memory) {
            node
        } else {
            return None;
        };
        Some(format!(
            "step {}.{} was killed at {used}, over its limit of {limit}",
            self.id, step.name
        ))
    }

    fn cancelled_for_memory(&self) -> bool {
        self.state.as_ref().is_some_and(State::cancelled_by_root)
            && self
                .own_steps()
                .any(|step| self.polled_kill(step).is_some())
    }

    fn was_killed(&self) -> bool {
        [self.signal, self.derived_signal].contains(&Some(SIGKILL))
            || self.own_steps().any(Step::got_sigkill)
    }

    fn looks_polled(&self) -> bool {
        let killed_by_slurm = |step: &Step| {
            step.got_sigkill() && step.state.as_ref().is_some_and(State::cancelled_by_root)
        };
        let could_be_proved = self.has_max_rss && self.memory.is_some();
        !self.has_steps() || !could_be_proved && self.own_steps().any(killed_by_slurm)
    }

    fn oddity(&self) -> Option<String> {
        let step = self.steps.iter().find(|step| {
            if step.is_extern() {
                is(step.state.as_ref(), "OUT_OF_MEMORY")
            } else {
                step.failed()
            }
        })?;
        Some(if step.is_extern() {
            format!(
                "only {}.extern is OUT_OF_MEMORY, which some sites report for good jobs",
                self.id
            )
        } else {
            format!(
                "step {}.{} failed or was killed, and the script went on",
                self.id, step.name
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Cancelled, Completed, Failed, Live, NodeFail, Oom, Timeout};
    use crate::sacct::parse;

    #[test]
    fn the_steps_decide() {
        for (job, step, want) in [
            ("COMPLETED|0:0", "0|OUT_OF_MEMORY|0:125||99M", Oom),
            ("TIMEOUT|0:0", "0|OUT_OF_MEMORY|0:125||99M", Oom),
            (
                "CANCELLED by 7|0:0",
                "0|OUT_OF_MEMORY|0:125||99M",
                Cancelled,
            ),
            (
                "CANCELLED by 0|0:0",
                "0|OUT_OF_MEMORY|0:125||99M",
                Cancelled,
            ),
            ("RUNNING|0:0", "0|OUT_OF_MEMORY|0:125||99M", Live),
            ("COMPLETED|0:0", "extern|OUT_OF_MEMORY|0:125||1M", Completed),
            ("COMPLETED|0:0", "0|RUNNING|0:0||", Live),
            ("COMPLETED|0:0", "0|CANCELLED by 0|0:9||150M", Oom),
            ("FAILED|0:9", "batch|CANCELLED|0:9||20M", Failed),
            ("FAILED|137:0", "batch|FAILED|137:0||150M", Failed),
            ("TIMEOUT|0:0", "batch|CANCELLED|0:9||99M", Timeout),
            ("NODE_FAIL|1:0", "batch|CANCELLED|||", NodeFail),
            ("EXPEDITING|0:0", "batch|CANCELLED|||", Live),
        ] {
            let report = parse(&format!(
                "JobID|State|ExitCode|ReqMem|MaxRSS\n5|{job}|100M|\n5.{step}\n"
            ))
            .unwrap();
            let verdict = report.records[0].verdict().unwrap();
            assert_eq!(
                (verdict.outcome, verdict.probably_oom),
                (want, false),
                "{job} {step}"
            );
        }
    }

    #[test]
    fn free_text_does_not_shift_columns() {
        let text = "JobID|JobName|State|Comment\n1|a|b|FAILED|x\n2|two\nlines|TIMEOUT|c|d\n3|n|COMPLETED|e\nf\n";
        let records = parse(text).unwrap().records;
        let outcomes: Vec<_> = records
            .iter()
            .map(|record| record.verdict().unwrap().outcome)
            .collect();
        assert_eq!(outcomes, [Failed, Timeout, Completed]);
        assert_eq!(records[2].label.trim(), "e\nf");
    }

    #[test]
    fn a_torn_row_is_an_error_with_its_line() {
        let error = parse("JobID|State|ExitCode\n1|COMPLETED|0:0\n1.0|OUT_OF").unwrap_err();
        assert_eq!(
            error.to_string(),
            "line 3: 2 columns, where the header has 3"
        );
    }
}
