//! Writes the files of `flow sim`.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Writes a draft beside the file and renames it, so that a full disk leaves the old file whole.
pub(super) fn replace(path: &Path, content: impl Display) -> io::Result<()> {
    let fill = |file: &File| {
        let mut file = BufWriter::new(file);
        write!(file, "{content}").and_then(|()| file.flush())
    };
    let old = fs::metadata(path).ok();
    // A pipe or a device is not to be replaced, and neither is what `/dev/stdout` stands for.
    let is_stream = path.starts_with("/dev/fd") || path.parent() == Some(Path::new("/dev"));
    if is_stream || old.as_ref().is_some_and(|old| !old.is_file()) {
        return fill(&File::create(path)?);
    }
    let mut path = path.to_owned();
    if old.is_some() || path.is_symlink() {
        // This refuses a file that is read-only, and makes the one that a loose link names.
        File::options().append(true).create(true).open(&path)?;
        path = path.canonicalize()?;
    }
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(Path::new(".").join(&path).with_file_name(""));
    let draft = match draft {
        // The file may be ours to write in a folder that is not.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return fill(&File::create(&path)?);
        }
        draft => draft?,
    };
    if let Some(old) = old {
        // Some file systems keep no permissions.
        let _ = draft.as_file().set_permissions(old.permissions());
    }
    fill(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
