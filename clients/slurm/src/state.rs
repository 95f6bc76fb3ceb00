//! Job states.

/// The states in which a job has ended. Any other word means that it may still run: Slurm gains
/// new ones with each release.
const ENDED: [&str; 9] = [
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "DEADLINE",
    "NODE_FAIL",
    "PREEMPTED",
    "BOOT_FAIL",
];

/// The state of a job or a step, as Slurm spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    word: String,
    /// What follows `CANCELLED by`. Empty when a narrow column cut it off.
    by: Option<String>,
}

impl State {
    /// Reads `RUNNING`, `CANCELLED by 2001`, or a word cut short such as `OUT_OF_ME+`.
    pub fn parse(text: &str) -> Self {
        let text = text.trim().to_uppercase();
        let cut = text.ends_with('+');
        let mut words = text.trim_end_matches('+').split_whitespace();
        let first = words.next().unwrap_or_default();
        let mut meant = ENDED.iter().filter(|state| cut && state.starts_with(first));
        // `COMPLET+` may as well be COMPLETING.
        let word = match (meant.next(), meant.next()) {
            (Some(state), None) if !"COMPLETING".starts_with(first) => state,
            _ => first,
        };
        let by = match words.nth(1) {
            Some(uid) if !cut => Some(uid.to_owned()),
            _ => (cut && first == "CANCELLED").then(String::new),
        };
        Self {
            word: word.to_owned(),
            by,
        }
    }

    /// The state's name, such as `CANCELLED`.
    pub fn word(&self) -> &str {
        &self.word
    }

    /// Whether nothing more will happen in this attempt.
    pub fn has_ended(&self) -> bool {
        ENDED.contains(&self.word())
    }

    /// Whether Slurm may start the job again by itself, under the same id.
    pub fn may_requeue(&self) -> bool {
        matches!(
            self.word(),
            "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL" | "REQUEUED" | "RESIZING"
        )
    }

    /// Whether root cancelled it, as Slurm does to enforce memory by polling. A cut name may be root's.
    pub(crate) fn cancelled_by_root(&self) -> bool {
        matches!(self.by.as_deref(), Some("0" | ""))
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_states_have_ended() {
        for (text, word, ended) in [
            ("CANCELLED by 2001", "CANCELLED", true),
            ("CANCELLED+", "CANCELLED", true),
            ("OUT_OF_ME+", "OUT_OF_MEMORY", true),
            ("COMPLET+", "COMPLET", false),
            ("COMPLETING", "COMPLETING", false),
            ("EXPEDITING", "EXPEDITING", false),
            ("+", "", false),
            ("", "", false),
        ] {
            let state = State::parse(text);
            assert_eq!((state.word(), state.has_ended()), (word, ended), "{text:?}");
        }
    }
}
