//! Reads the output of a tool that a user has saved, for `flow inspect` and `flow history import`.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use flow_engine::text::read_text;
use flow_engine::{Diagnostic, Source};
use flow_slurm_client::sacct::Malformed;

/// The most text that one file may hold, in MiB.
const LARGEST_MIB: u64 = 1024;

/// Reads a tool's output. Unlike a file of settings it may be large, and may hold bytes that are not
/// UTF-8, as the name of a job can.
pub(super) fn read(path: &Path) -> Result<Arc<Source>, Diagnostic> {
    let path = if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    };
    // A device such as `/dev/zero` never ends, so it gets the much lower limit of a settings file.
    if path.exists() && !path.is_file() && path != "/dev/stdin" && !path.starts_with("/dev/fd") {
        return Source::read(path);
    }
    let text = File::open(path)
        .and_then(|file| read_text(file, LARGEST_MIB))
        .map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", path.display())))?;
    Ok(Source::new(path.display().to_string(), &text))
}

/// Points at the line of sacct's output that the parser could not read.
pub(super) fn malformed(source: &Arc<Source>, error: &Malformed) -> Diagnostic {
    let mut lines = source.text().split_inclusive('\n');
    let start: usize = lines.by_ref().take(error.line - 1).map(str::len).sum();
    Diagnostic::new(&error.cause).at(
        source,
        start..start + lines.next().unwrap_or_default().trim_end().len(),
    )
}
