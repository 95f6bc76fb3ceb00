//! What is wrong with an input.

use std::ops::Range;
use std::path::Path;

/// A range of bytes in a config file.
pub type Span = Range<usize>;

/// A mistake in the input, or a remark on a setting that has no effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What is wrong. For a file other than the config, it starts with that file and line.
    pub message: String,
    /// What to try.
    pub hint: Option<String>,
    /// Where in the config file, if that is where the mistake is.
    pub span: Option<Span>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            span: None,
        }
    }

    pub(crate) fn on_line(file: &Path, line: usize, message: impl std::fmt::Display) -> Self {
        Self::new(format!("{}:{line}: {message}", file.display()))
    }

    pub(crate) fn at(self, span: impl Into<Option<Span>>) -> Self {
        Self {
            span: span.into(),
            ..self
        }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    /// Offers the nearest of the `known` words, if one is near.
    pub(crate) fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let word = word.to_lowercase();
        let scored = known.into_iter().map(|known| {
            (
                strsim::damerau_levenshtein(&word, &known.to_lowercase()),
                known,
            )
        });
        match scored.min() {
            Some((distance, near)) if distance <= 1 + word.len() / 4 => {
                self.hint(format!("did you mean `{near}`?"))
            }
            _ => self,
        }
    }
}
