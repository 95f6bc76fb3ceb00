//! A small Kubernetes API over JSON objects.
//!
//! [`Api`] adds deadlines, retries and paging to a [`Backend`], which is a real API server
//! ([`Connection`]) or a rehearsal's store. [`Mirror`] keeps a watched copy of some objects.
//! Nothing here knows workflows or GPUs.

mod api;
mod backend;
mod backoff;
mod connection;
mod error;
mod http;
mod kind;
mod login;
mod mirror;
mod object;
mod quantity;
#[cfg(test)]
mod tests;

pub use api::Api;
pub use backend::{Address, Backend, Bytes, Call, Change, Changes, Deletion, Query};
pub use backoff::Backoff;
pub use connection::{Connection, ConnectionError, Endpoint};
pub use error::ApiError;
pub use json_patch::merge as merge_patch;
pub use kind::Kind;
pub use mirror::{Mirror, WATCH_LIFE};
pub use object::{Json, Object};
pub use quantity::whole_quantity;
