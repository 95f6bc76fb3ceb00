//! `flow sim` and `sim.fattree`.

mod codes_yaml;
mod command;
mod playbooks;
mod reference;
