//! What `flow submit` and the commands around it do. The binary adds only arguments and printing.
//!
//! A [`Setup`] gathers the settings for one cluster. [`prepare`] turns a command line into a chain
//! that this process has claimed, a [`Session`], and [`follow`] carries that to its end. The other
//! functions look at, cancel or delete the chains that are stored in a state folder.

mod cancel;
mod catch_up;
mod cluv;
mod context;
mod estimate;
mod find;
mod follow;
mod history;
mod job_line;
mod log_reader;
mod phase;
mod prepare;
mod prune;
mod rehearse;
mod remote;
mod remote_calls;
mod repeat;
mod session;
mod setup;
mod summary;
mod upstream;

pub use cancel::cancel;
pub use catch_up::{Checked, catch_up, catch_up_on};
pub use context::{Console, Context};
pub use estimate::{Advice, advise_for_job, advise_for_key};
pub use find::{find, find_for_logs, find_to_cancel};
pub use follow::{Followed, Interrupts, follow, resume};
pub use history::{Imported, KeyHistory, import_history, list_history};
pub use job_line::JobLine;
pub use log_reader::{LogSink, read_logs};
pub use phase::activity;
pub use prepare::{Choices, Prepared, prepare};
pub use prune::prune;
pub use rehearse::rehearse;
pub use remote_calls::{RemoteCall, answer};
pub use session::Session;
pub use setup::{Project, Setup, Where};
pub use summary::{ChainDetails, ChainSummary};
