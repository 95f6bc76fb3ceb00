//! What `flow inspect` prints about one file.

use flow_engine::{Finding, Status};
use serde::Serialize;
use serde_json::Value;

/// The verdict on the contents of one file.
#[derive(Serialize)]
pub(super) struct Judgement {
    /// The tool that printed it, if that was recognised.
    pub(super) tool: Option<&'static str>,
    pub(super) status: Status,
    /// One line about the whole file.
    pub(super) summary: String,
    pub(super) facts: Value,
    pub(super) findings: Vec<Finding>,
    /// The facts and findings as they are printed for a person.
    #[serde(skip)]
    pub(super) text: String,
}
