//! `flow completions` and `flow man`, both from the definitions of the commands.

use flow_engine::{Exit, Problem};

use crate::failure::Failure;
use crate::global::print;

#[derive(Debug, clap::Args)]
pub(crate) struct Completions {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Man {
    /// Write a page for flow and one for each command into this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<std::path::PathBuf>,
}

pub(super) fn completions(args: &Completions, mut flow: clap::Command) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut flow, "flow", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
}

pub(super) fn man(args: &Man, flow: clap::Command) -> Result<Exit, Failure> {
    let mut page = Vec::new();
    let written = match &args.dir {
        Some(dir) => {
            std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(flow, dir))
        }
        None => clap_mangen::Man::new(flow).render(&mut page),
    };
    written.map_err(|error| {
        Problem::error("output_failed", format!("cannot write the manual: {error}"))
    })?;
    print(&String::from_utf8_lossy(&page)).map(|()| Exit::Success)
}
