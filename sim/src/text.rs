//! Reads the text files that a simulation needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::Error;

const MIB: u64 = 1 << 20;

/// Reads a file of up to `most_mib` MiB, in UTF-8 or in UTF-16 with a byte-order mark. It may be a pipe.
pub(crate) fn read_text(path: &Path, most_mib: u64) -> Result<String, Error> {
    let name = path.display();
    let unreadable = |error| Error::new(format!("cannot read {name}: {error}"));
    let too_large = || Error::new(format!("{name} is larger than the limit of {most_mib} MiB"));
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > most_mib * MIB {
        return Err(too_large());
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let mut file = decoder.utf8_passthru(true).strip_bom(true).build(file);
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
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
