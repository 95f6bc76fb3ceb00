//! `flow submit` and the commands around it, as far as they can be tried without a cluster.

mod cluv;
mod snapshot;
mod stored;
