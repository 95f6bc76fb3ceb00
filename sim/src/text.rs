//! Reads the text files that a simulation needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::Error;

const MIB: u64 = 1 << 20;

/// Reads a file of up to `most_mib` MiB, without its byte-order mark. It may be a pipe.
pub(crate) fn read_text(path: &Path, most_mib: u64) -> Result<String, Error> {
    let name = path.display();
    let unreadable = |error| Error::new(format!("cannot read {name}: {error}"));
    let too_large = || Error::new(format!("{name} is larger than the limit of {most_mib} MiB"));
    let mut file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > most_mib * MIB {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    loop {
        let before = bytes.len();
        let read = file.by_ref().take(MIB).read_to_end(&mut bytes);
        if read.map_err(unreadable)? == 0 {
            break;
        } else if bytes[before..].contains(&0) {
            let error = Error::new(format!("{name} is not UTF-8 text"));
            return Err(error.hint(format!(
                "save it as plain text or CSV in UTF-8, within the limit of {most_mib} MiB"
            )));
        } else if bytes.len() as u64 > most_mib * MIB {
            return Err(too_large());
        }
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(String::from_utf8_lossy(text).into_owned())
}
