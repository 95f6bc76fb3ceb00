//! A row of `flow runs`, which lists both workflows' runs and the chains of `flow submit`.

use flow_engine::{State, Status};
use flow_sbatch::submit::{ChainDetails, ChainSummary};
use serde::Serialize;

/// One row of the list.
#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) run: String,
    pub(crate) workflow: String,
    /// In RFC 3339.
    pub(crate) started_at: String,
    pub(crate) state: State,
    /// Null until it has ended.
    pub(crate) status: Option<Status>,
    pub(crate) duration_s: Option<f64>,
    pub(crate) simulated: bool,
    /// How many things it made and has not removed.
    pub(crate) leftovers: usize,
    /// Set if it is a chain of `flow submit`.
    #[serde(flatten)]
    pub(crate) chain: Option<ChainDetails>,
}

impl From<ChainSummary> for Summary {
    fn from(chain: ChainSummary) -> Self {
        Self {
            run: chain.id,
            workflow: format!("submit {}", chain.name),
            started_at: chain.began.to_string(),
            state: chain.state,
            status: chain.status,
            duration_s: chain.run_time.map(|time| time.as_secs_f64()),
            simulated: false,
            leftovers: 0,
            chain: Some(chain.details),
        }
    }
}
