//! The tests of a check folder: its samples, and rehearsals with and without a planted fault.

use std::path::Path;

use flow_checks::folder::{CheckFolders, SampleResult};
use flow_engine::{Diagnostic, Source};

use super::suite::{Suite, Tested};
use crate::failure::Failure;
use crate::global::Global;
use crate::{check_folders, embedded, loading};

pub(super) struct CheckTests {
    pub(super) samples: Vec<Tested>,
    pub(super) rehearsals: Option<Suite>,
    /// The kinds of test that this check lacks, each with the reason.
    pub(super) gaps: Vec<String>,
}

impl CheckTests {
    pub(super) fn read(folder: &Path, global: &Global) -> Result<Self, Failure> {
        let shown = folder.display();
        let check = CheckFolders::new(&loading::detached_registry(global)?).at(folder);
        let check = check.ok_or_else(|| Diagnostic::new(format!("{shown} holds no check")))??;
        let playbook = check_folders::playbook_path(&check)?;
        let files = embedded::files_for(playbook.parent().map(Path::to_owned));
        let tested = |sample: SampleResult| Tested {
            playbook: folder.to_owned(),
            name: format!("sample {}", sample.name),
            passed: sample.differences.is_empty(),
            details: sample.differences,
        };
        let samples: Vec<Tested> = check
            .test_samples(&files)?
            .into_iter()
            .map(tested)
            .collect();
        let mut gaps = Vec::from_iter(samples.is_empty().then(|| format!("{shown} (no samples)")));
        let rehearsals = match check.rehearsal_tests(&files) {
            Ok(text) => {
                let source = Source::new(format!("the rehearsals of {}", check.name()), &text);
                Some(Suite::new(folder, &source, global)?)
            }
            Err(why) if samples.is_empty() => {
                let message = format!("{shown} has no samples, and cannot be rehearsed: {why}");
                return Err(Diagnostic::new(message).into());
            }
            Err(why) => {
                gaps.push(format!("{shown} (not rehearsed: {why})"));
                None
            }
        };
        Ok(Self {
            samples,
            rehearsals,
            gaps,
        })
    }
}
