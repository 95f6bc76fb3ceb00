//! The text of a file that a user wrote.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Diagnostic;
use crate::text::read_text;

const LARGEST_MIB: u64 = 32;

/// A file's name and its text, in UTF-8 with LF line ends however it was saved.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    /// Wraps text. A name that ends in `.toml` makes it TOML; anything else is YAML.
    pub fn new(name: impl Into<String>, text: &str) -> Arc<Self> {
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        Arc::new(Self {
            name: name.into(),
            text,
        })
    }

    /// Reads a file with [`read_text`], and refuses one that is damaged or is not text.
    pub fn read(path: &Path) -> Result<Arc<Self>, Diagnostic> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        let text = File::open(path)
            .and_then(|file| file.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes))
            .and_then(|length| match length as u64 {
                length if length > LARGEST_MIB << 20 => Err(ErrorKind::FileTooLarge.into()),
                _ => read_text(bytes.as_slice(), LARGEST_MIB),
            })
            .map_err(|error| match error.kind() {
                ErrorKind::FileTooLarge => format!("{name} is larger than {LARGEST_MIB} MiB"),
                _ => format!("cannot read {name}: {error}"),
            })
            .map_err(Diagnostic::new)?;
        // U+FFFD marks damage, unless the file is UTF-8 and holds that very character.
        let bad = str::from_utf8(&bytes).is_err();
        let source = Self::new(name, &text);
        match source
            .text
            .find(|c| c == '\0' || (bad && c == char::REPLACEMENT_CHARACTER))
        {
            None => Ok(source),
            Some(at) => Err(Diagnostic::new("this file is not UTF-8 text")
                .at(&source, at..at)
                .with_hint("save it as UTF-8")),
        }
    }

    /// The name that messages show.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text, which spans point into.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_toml(&self) -> bool {
        Path::new(&self.name)
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    }
}
