//! Describes how a batch job behaves, for a simulated cluster, which runs no script.

use std::time::Duration;

use crate::Mib;

const NEEDS: &str = "FLOW_WORKLOAD_NEEDS_MIB";
const RUNS_FOR: &str = "FLOW_WORKLOAD_MILLISECONDS";
const EXIT_CODE: &str = "FLOW_WORKLOAD_EXIT_CODE";
const STDOUT: &str = "FLOW_WORKLOAD_STDOUT";

/// What a job's script would do. It reaches the simulated sbatch in the job's environment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    /// The memory that it needs on each node. With `None`, any request is enough.
    pub needs: Option<Mib>,
    /// How long it runs if nothing stops it.
    pub runs_for: Duration,
    /// Its exit code.
    pub exit_code: u8,
    /// What it writes to its log.
    pub stdout: String,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            needs: None,
            runs_for: Duration::from_secs(30),
            exit_code: 0,
            stdout: String::new(),
        }
    }
}

impl Workload {
    /// The name of the only user of a simulated cluster.
    pub const USER: &str = "user";

    /// The variables to add to the job's environment.
    pub fn variables(&self) -> impl Iterator<Item = (String, String)> {
        let values = [
            (NEEDS, self.needs.map(|needs| needs.0.to_string())),
            (RUNS_FOR, Some(self.runs_for.as_millis().to_string())),
            (EXIT_CODE, Some(self.exit_code.to_string())),
            (STDOUT, Some(self.stdout.clone())),
        ];
        (values.into_iter()).filter_map(|(name, value)| Some((name.to_owned(), value?)))
    }

    /// Reads back what [`Self::variables`] wrote. Whatever is missing takes its default.
    pub fn in_environment(env: &[(String, String)]) -> Self {
        let get = |wanted: &str| {
            let (_, value) = env.iter().find(|(name, _)| name == wanted)?;
            Some(value.as_str())
        };
        let number = |name| get(name)?.parse::<u64>().ok();
        let default = Self::default();
        Self {
            needs: number(NEEDS).map(Mib),
            runs_for: number(RUNS_FOR).map_or(default.runs_for, Duration::from_millis),
            exit_code: (get(EXIT_CODE).and_then(|code| code.parse().ok())).unwrap_or_default(),
            stdout: get(STDOUT).unwrap_or_default().to_owned(),
        }
    }
}
