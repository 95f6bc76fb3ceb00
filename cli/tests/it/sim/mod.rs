//! `flow sim` and `sim.fattree`.

mod cluster;
mod codes_yaml;
mod command;
mod costs;
mod playbooks;
mod reference;
