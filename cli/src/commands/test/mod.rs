//! `flow test`.

mod checks;
mod scenario;
mod suite;

use std::path::{Path, PathBuf};

use flow_checks::folder::CheckFolders;
use flow_engine::document::Document;
use flow_engine::text::printable;
use flow_engine::{Diagnostic, Exit, Source, Status};
use serde_json::json;

use self::checks::CheckTests;
pub(super) use self::scenario::TestFile;
use self::suite::Tested;
pub(super) use self::suite::{Suite, tests_of};
use crate::embedded;
use crate::failure::Failure;
use crate::global::{Format, Global, print};
use crate::render::{indent, paint, style_of};

/// What a playbook's name may end in.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "toml"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Playbooks, check folders, or folders that hold them. The tests of NAME.yaml are in
    /// tests/NAME.yaml beside it, and those of a check in its samples/
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Accept each plan as it is now
    #[arg(long)]
    update: bool,
}

pub(super) fn run(args: &Args, global: &Global) -> Result<Exit, Failure> {
    let (mut suites, mut checks, mut untested) = (Vec::new(), Vec::new(), Vec::new());
    for path in &args.paths {
        let folders = check_folders(path);
        untested.extend(without_tests(path));
        if folders.is_empty() || !files_in(&path.join("tests")).is_empty() {
            for playbook in playbooks(path)? {
                suites.push(Suite::read(&playbook, global)?);
            }
        }
        for folder in folders {
            let check = CheckTests::read(&folder, global)?;
            untested.extend(check.gaps.iter().cloned());
            checks.push(check);
        }
    }
    let mut all = Vec::new();
    let mut record = |tested: Tested| {
        if global.format == Format::Text {
            print(&line(&tested))?;
        }
        all.push(tested);
        Ok::<_, Failure>(())
    };
    for suite in &suites {
        record(suite.plan(args.update, global)?)?;
        (suite.names()).try_for_each(|name| record(suite.rehearse(name, global)?))?;
    }
    for check in checks {
        check.samples.into_iter().try_for_each(&mut record)?;
        if let Some(suite) = &check.rehearsals {
            (suite.names()).try_for_each(|name| record(suite.rehearse(name, global)?))?;
        }
    }
    let failed = all.iter().filter(|tested| !tested.passed).count();
    let status = if failed == 0 {
        Status::Pass
    } else {
        Status::Fail
    };
    global.emit(
        &json!({"status": status, "simulated": true, "tests": all, "untested": untested}),
        || {
            let remark = if untested.is_empty() {
                String::new()
            } else {
                format!(
                    "without tests of their own: {}\n",
                    printable(&untested.join(", "))
                )
            };
            format!(
                "\n{remark}SIMULATED: {} passed, {failed} failed\n",
                all.len() - failed
            )
        },
    )?;
    Ok(status.into())
}

/// The check folders at `path`. The working folder also has those beside `flow.toml`.
fn check_folders(path: &Path) -> Vec<PathBuf> {
    if path != Path::new(".") {
        return CheckFolders::folders_at(path);
    }
    let own = CheckFolders::folders_at(path);
    let is_inside_one = own.iter().any(|folder| !folder.starts_with("checks"));
    let files = embedded::files_for(None);
    let places = files
        .folders_for("checks")
        .filter(|place| *place != path && !is_inside_one);
    let of_project = places.flat_map(CheckFolders::folders_at);
    own.into_iter().chain(of_project).collect()
}

/// The playbook at `path`, or those in that folder that have tests.
fn playbooks(path: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let none = || {
        Diagnostic::new(format!("{} has no tests", path.display()))
            .with_hint("`flow init PLAYBOOK` and `flow init --check NAME` write one with its tests")
    };
    if path.is_file() {
        return if tests_of(path).is_file() {
            Ok(vec![path.to_owned()])
        } else {
            Err(none())
        };
    }
    let mut tests = files_in(&path.join("tests"));
    if let Some(stray) = tests
        .iter()
        .find(|test| ends_in(test, "yml") || ends_in(test, "toml"))
    {
        return Err(
            Diagnostic::new(format!("{} would not be run", stray.display()))
                .with_hint("tests end in .yaml; keep other files in a folder of their own"),
        );
    }
    tests.retain(|test| ends_in(test, "yaml"));
    let playbook_of = |test: PathBuf| {
        let named = path
            .strip_prefix(".")
            .unwrap_or(path)
            .join(test.file_name().unwrap_or_default());
        let found = EXTENSIONS
            .into_iter()
            .map(|extension| named.with_extension(extension))
            .find(|playbook| playbook.is_file());
        // Skipping it would let a renamed playbook go untested.
        found.ok_or_else(|| {
            Diagnostic::new(format!(
                "{} tests no playbook: there is no {}",
                test.display(),
                named.display()
            ))
            .with_hint("keep cluster files in a folder of their own, such as tests/clusters")
        })
    };
    if tests.is_empty() {
        Err(none())
    } else {
        tests.into_iter().map(playbook_of).collect()
    }
}

/// The playbooks in `folder` that have no tests. Other files, such as clusters, may lie there too.
fn without_tests(folder: &Path) -> impl Iterator<Item = String> {
    let is_playbook = |file: &Path| {
        let document = Source::read(file).map(|source| Document::parse(&source));
        matches!(document, Ok(Ok(document)) if document.has(&["flow"]))
    };
    files_in(folder)
        .into_iter()
        .filter(|file| EXTENSIONS.iter().any(|ending| ends_in(file, ending)))
        .filter(move |file| !tests_of(file).is_file() && is_playbook(file))
        .map(|file| {
            file.strip_prefix(".")
                .unwrap_or(&file)
                .display()
                .to_string()
        })
}

/// The entries of `folder`, in order of name. There are none if it is not a folder.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    files.sort();
    files
}

fn ends_in(file: &Path, ending: &str) -> bool {
    file.extension().is_some_and(|found| found == ending)
}

fn line(tested: &Tested) -> String {
    let status = if tested.passed {
        Status::Pass
    } else {
        Status::Fail
    };
    let name = printable(&format!("{} {}", tested.playbook.display(), tested.name)).into_owned();
    format!(
        "{} {name}\n{}",
        paint(style_of(status), status.name()),
        indent(&printable(&tested.details.join("\n")), "     ")
    )
}
