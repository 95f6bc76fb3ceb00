//! The playbooks `gpu`, `net-checks` and `burn-in`, and `flow inspect` of the tools behind them.

mod inspect;
pub(crate) mod playbooks;
