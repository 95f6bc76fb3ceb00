//! Wrong verdicts, losses and leaks that must not come back, by area.

mod applied_objects;
mod gpu;
mod links;
mod nccl;
mod runs;
mod sacct;
