//! `flow submit`, `estimate`, `history`, `inspect` of sacct, and the step `slurm.sbatch`, as far as
//! they go without Slurm. The rest is in `lab/slurm`.

mod cluv;
mod driver;
mod history;
mod rehearsal;
mod sacct;
mod settings;
mod simulated_slurm;
mod snapshot;
mod stored;
