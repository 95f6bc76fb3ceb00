//! What a run claims, hides and leaves behind, whatever its steps are.

mod attempts;
mod baseline;
mod bundle;
mod coverage;
mod daemons;
mod language;
mod stale_reports;
