//! What can go wrong with a request.

use std::time::Duration;

use serde_json::Value;

use crate::Json;

/// A request that the server refused, or that got no answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status; `None` when no answer came, so the request may or may not have been done.
    pub code: Option<u16>,
    /// The server's own words, or what happened to the connection.
    pub message: String,
    /// How long the server asked us to stay away.
    pub retry_after: Option<Duration>,
}

impl ApiError {
    /// The server answered with `code`.
    pub fn refused(code: u16, message: impl Into<String>) -> Self {
        Self {
            code: Some(code),
            message: message.into(),
            retry_after: None,
        }
    }

    /// No answer came.
    pub fn lost(message: impl Into<String>) -> Self {
        Self {
            code: None,
            message: message.into(),
            retry_after: None,
        }
    }

    /// Reads a response's body, which is a `Status` object or, for 404 and 429, may be plain text.
    pub(crate) fn from_body(code: u16, body: &[u8]) -> Self {
        let status: Value = serde_json::from_slice(body).unwrap_or_default();
        let text = String::from_utf8_lossy(body);
        match (status["message"].text(), text.trim()) {
            ("", "") => Self::refused(code, format!("HTTP status {code}")),
            ("", text) => Self::refused(code, text.chars().take(300).collect::<String>()),
            (message, _) => Self::refused(code, message),
        }
    }

    /// Whether the server answered with `code`.
    pub fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        match self.code {
            None | Some(429 | 502..=504) => true,
            // An oversized object and a dead webhook are also reported as internal errors.
            Some(500) => !["too large", "failed calling webhook"]
                .iter()
                .any(|text| self.message.contains(text)),
            Some(_) => false,
        }
    }
}
