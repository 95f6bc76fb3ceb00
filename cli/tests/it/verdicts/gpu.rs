//! Verdicts on GPUs that must be neither a false pass nor a false alarm.

mod fleet;
mod pasted;
