//! Wrong verdicts, losses and leaks that must not come back, by area.

mod controllers;
mod engine;
mod fabric;
mod gpu;
mod leaks;
mod nccl;
mod slurm;
mod submit;
