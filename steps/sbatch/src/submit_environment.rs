//! What affects a job but is not in its record: the environment that sbatch exports, and
//! uncommitted edits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::identity::hash;

/// Variables that differ from one terminal or login to the next. A `*` ends a prefix.
const PER_LOGIN: &str = "_ COLORTERM COLUMNS DBUS_* DISPLAY FLOW_* GPG_TTY HOSTNAME INVOCATION_ID \
    JOURNAL_STREAM KRB5CCNAME LINES MOTD_SHOWN NO_COLOR OLDPWD PWD SHLVL SSH_* STY TERM* TMUX* VSCODE_* WINDOW* \
    XAUTHORITY XDG_*";

/// How a word ends in the name of a variable that holds a secret, as in `HF_TOKEN` or `PGPASSWORD`.
/// `MAX_TOKENS` is none.
const SECRET: &str = "TOKEN KEY SECRET SECRETS PASS PASSWD PASSWORD PASSPHRASE PWD PAT CREDENTIAL CREDENTIALS \
    CREDS AUTH AUTHORIZATION JWT COOKIE PRIVATE WEBHOOK";

/// A hash of the environment and one of the edits. Only hashes are stored, because an environment
/// holds secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubmitEnvironment {
    environment: String,
    edits: String,
}

impl SubmitEnvironment {
    pub(crate) fn new(env: &BTreeMap<String, String>, edits: &str) -> Self {
        let lasting = env.iter().filter(|(name, _)| !is_per_login(name));
        Self {
            environment: hash(lasting.flat_map(|(name, value)| [name.as_str(), value])),
            edits: edits.to_owned(),
        }
    }

    /// What is not as in `earlier`, in words.
    pub fn difference(&self, earlier: &Self) -> Option<&'static str> {
        if self.edits == earlier.edits {
            (self.environment != earlier.environment).then_some("another environment")
        } else {
            Some("other uncommitted changes")
        }
    }

    /// The part of an environment that may be stored for later hops: no secret, and nothing that
    /// belongs to one login.
    pub fn lasting(env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut env = env.clone();
        env.retain(|name, value| {
            let has_password = value.contains("://") && value.contains('@');
            !is_per_login(name) && !has_password && !names_a_secret(name)
        });
        env
    }

    /// This process's environment, with the lasting part replaced by `stored`. None if that
    /// changes nothing.
    pub fn restored(stored: BTreeMap<String, String>) -> Option<BTreeMap<String, String>> {
        let mut env = crate::workplace::own_environment();
        let ours = Self::lasting(&env);
        (ours != stored).then(|| {
            env.retain(|name, _| !ours.contains_key(name));
            env.extend(stored);
            env
        })
    }

    /// Whether this process has the same environment.
    pub fn has_our_environment(&self) -> bool {
        Self::new(&crate::workplace::own_environment(), "").environment == self.environment
    }
}

fn is_per_login(name: &str) -> bool {
    PER_LOGIN.split_whitespace().any(|pattern| {
        pattern
            .strip_suffix('*')
            .map_or(pattern == name, |prefix| name.starts_with(prefix))
    })
}

fn names_a_secret(name: &str) -> bool {
    let is_secret = |word: &str| {
        SECRET
            .split_whitespace()
            .any(|ending| word.ends_with(ending))
    };
    name.to_uppercase().split('_').any(is_secret)
}
