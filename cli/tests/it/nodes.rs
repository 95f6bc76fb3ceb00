//! The playbooks `gpu`, `net-checks` and `burn-in`, and `flow inspect` of the tools behind them.

mod inspect;
mod measurements;
pub(crate) mod playbooks;
mod roster;
