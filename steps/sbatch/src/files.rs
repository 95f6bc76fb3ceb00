//! Keeps state files safe, with locks and with writes that either complete or change nothing.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

/// Replaces a file durably, and makes its folder if that is missing. The caller holds the file's
/// lock. Only its owner may read it, since a job's variables may be secret.
pub(crate) fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    flow_engine::write_privately(path, text.as_bytes())?;
    // The rename must be on disk before sbatch is called. Some network file systems cannot sync a
    // folder, and do not need to.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// Takes a lock that lasts until the file is dropped or the process dies. Without `wait`, None
/// means that another process has it.
pub(crate) fn lock_file(path: &Path, wait: bool) -> io::Result<Option<File>> {
    fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
    let file = File::options().append(true).create(true).open(path)?;
    match if wait {
        file.lock().map_err(TryLockError::Error)
    } else {
        file.try_lock()
    } {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        // Lustre is often mounted without locks. Refusing to work there would help nobody.
        Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Unsupported => {
            Ok(Some(file))
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
}
