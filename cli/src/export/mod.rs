//! A report as a file for others: a page, JUnit for CI, Markdown, Prometheus text, or a bundle.

mod aim;
pub(crate) mod bundle;
mod html;
mod junit;
mod markdown;
mod prometheus;
pub(crate) mod retest;
mod stale;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use flow_engine::{Diagnostic, Problem, Report};
use serde::{Deserialize, Serialize};

pub(crate) use self::aim::Aim;
pub(crate) use self::stale::Pending;

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Reports")]
#[serde(default)]
pub(crate) struct Exports {
    /// Write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write JUnit XML, in which what could not be measured is an error
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a Markdown summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write metrics in Prometheus's text format
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
}

/// Takes the report, and whether a warning counts as a failure.
type Writer = fn(&Report, bool) -> String;

impl Exports {
    fn wanted(&self) -> impl Iterator<Item = (&Path, Writer)> {
        let all: [(_, Writer); 4] = [
            (&self.html, |report, _| html::page(report)),
            (&self.junit, junit::xml),
            (&self.markdown, |report, _| markdown::summary(report)),
            (&self.prometheus, prometheus::metrics),
        ];
        all.into_iter()
            .filter_map(|(path, writer)| Some((path.as_deref()?, writer)))
    }

    /// Refuses a file that could not be written, before an hour of work depends on it.
    pub(crate) fn check(&self) -> Result<(), Diagnostic> {
        let mut seen = std::collections::HashSet::new();
        self.wanted().try_for_each(|(path, _)| {
            if !seen.insert(path) {
                return Err(Diagnostic::new(format!(
                    "two reports would be written to {}",
                    path.display()
                )));
            }
            let tried = match draft_of(path) {
                _ if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
                Some(draft) => fs::write(&draft, "").and_then(|()| fs::remove_file(&draft)),
                None => Ok(()),
            };
            tried.map_err(|error| {
                Diagnostic::new(format!("cannot write {}: {error}", path.display()))
            })
        })
    }

    /// Leaves out each report that would take the place of a file that the run reads, and gives
    /// the mistake if there is one.
    pub(crate) fn spare<'a>(
        &mut self,
        read: impl Iterator<Item = &'a Path>,
    ) -> Result<(), Diagnostic> {
        let read: Vec<_> = read
            .filter_map(|path| path.canonicalize().ok().filter(|path| path.is_file()))
            .collect();
        let is_read =
            |path: &mut PathBuf| path.canonicalize().is_ok_and(|path| read.contains(&path));
        let all = [
            &mut self.html,
            &mut self.junit,
            &mut self.markdown,
            &mut self.prometheus,
        ];
        let taken = all.map(|path| path.take_if(is_read));
        taken.into_iter().flatten().next().map_or(Ok(()), |path| {
            Err(Diagnostic::new(format!(
                "a report would overwrite {}, which this run reads",
                path.display()
            )))
        })
    }

    /// Writes each file, going on after one fails.
    pub(crate) fn write(&self, report: &Report, strict: bool) -> Result<(), Problem> {
        let written: Vec<_> = self
            .wanted()
            .map(|(path, writer)| replace(path, |to| fs::write(to, writer(report, strict))))
            .collect();
        written.into_iter().collect()
    }
}

/// Has `write` make the file beside `path`, then moves it there, so that no reader sees half of it.
pub(crate) fn replace(
    path: &Path,
    write: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<(), Problem> {
    let written = match draft_of(path) {
        Some(draft) => write(&draft)
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| drop(fs::remove_file(&draft))),
        None => write(path),
    };
    written.map_err(|error| {
        Problem::error(
            "output_failed",
            format!("cannot write {}: {error}", path.display()),
        )
    })
}

/// `None` for a link, a pipe or a device such as `/dev/stdout`, which must be written in place.
fn draft_of(path: &Path) -> Option<PathBuf> {
    let is_special = path.symlink_metadata().is_ok_and(|found| !found.is_file());
    (!is_special).then(|| path.with_added_extension(format!("{}.new", std::process::id())))
}
