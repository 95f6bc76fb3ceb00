//! Checks that are folders: `checks/NAME/check.yaml` says what `run.sh` measures and what passes.
//!
//! [`CheckFolders`] finds a folder by the name in its file, and loads it as a [`CheckFolder`]. The
//! step sends the script to every node, reads the values from what it prints, and judges them.
//! Saved output, from `samples/` or `flow inspect`, goes through the same reader and judge.

mod catalog;
mod command;
mod definition;
mod devices;
mod file;
mod healthy;
mod judge;
mod list_step;
mod location;
mod outcome;
mod params;
mod playbook;
mod read;
mod run;
mod sample;
mod saved;
mod slots;
mod starter;
mod step;
#[cfg(test)]
mod tests;
mod thresholds;
mod validate;

use std::rc::Rc;

use flow_cluster::Site;
use flow_engine::Registry;

pub use self::catalog::CheckFolders;
pub use self::definition::CheckFolder;
pub use self::file::CheckFile;
pub use self::judge::Judged;
pub use self::sample::{SampleFile, SampleResult};
pub use self::starter::starter;

/// Adds the step `checks.run`, and lets workflows use check folders by name. Call it after all
/// other steps have been added, so that a folder which takes one of their names is refused.
pub fn register(registry: &mut Registry, site: &Rc<Site>) {
    let folders = Rc::new(CheckFolders::new(registry));
    registry.add(list_step::RunChecks {
        folders: Rc::clone(&folders),
        site: Rc::clone(site),
    });
    registry.set_finder(step::Finder {
        folders,
        site: Rc::clone(site),
    });
}
