//! A small Kubernetes API over JSON objects.
//!
//! [`Api`] adds deadlines, retries and paging to a [`Backend`], which is a real API server
//! ([`Connection`]) or a rehearsal's store. [`Mirror`] keeps a watched copy of some objects.
//! Nothing here knows workflows or GPUs.

mod api;
mod backend;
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

pub use api::{Api, Backoff};
pub use backend::{Address, Backend, Bytes, Call, Change, Changes, Deletion, Query};
pub use connection::{Connection, ConnectionError, Endpoint};
pub use error::ApiError;
pub use kind::Kind;
pub use mirror::{Mirror, WATCH_LIFE};
pub use object::{Json, Object, merge_patch};
pub use quantity::whole_quantity;
