//! What all of the simulated commands share: reading flags, filling in formats, and replying.

/// What a command printed, and its exit code.
#[derive(Debug, Default)]
pub(super) struct Reply {
    pub(super) code: i32,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

/// A command's standard output, or else its whole reply if it wrote to standard error.
pub(super) type Answer<T = String> = Result<T, Reply>;

impl Reply {
    pub(super) fn success(stdout: String) -> Self {
        Self {
            stdout,
            ..Self::default()
        }
    }

    /// Prints `message` on standard error, and exits with 1.
    pub(super) fn error(message: impl std::fmt::Display) -> Self {
        Self {
            code: 1,
            stdout: String::new(),
            stderr: format!("{message}\n"),
        }
    }

    /// Exits with `code` instead.
    pub(super) fn exiting(self, code: i32) -> Self {
        Self { code, ..self }
    }
}

/// The arguments of one of Slurm's query commands.
pub(super) struct Arguments<'a> {
    flags: Vec<(&'a str, &'a str)>,
    /// The words after the last flag.
    pub(super) words: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// `switches` are the flags that take no value, and `valued` those that take one. Any other
    /// flag is refused.
    pub(super) fn parse(
        program: &str,
        args: &'a [String],
        switches: &[&str],
        valued: &[&str],
    ) -> Answer<Self> {
        let mut args = args.iter().map(String::as_str).peekable();
        let mut flags = Vec::new();
        while let Some(word) = args.next_if(|word| word.starts_with('-')) {
            let (flag, attached) = word.split_once('=').unzip();
            let flag = flag.unwrap_or(word);
            if switches.contains(&word) {
                flags.push((word, ""));
            } else if valued.contains(&flag) || flag == "--clusters" {
                let missing =
                    || Reply::error(format!("{program}: option '{flag}' requires an argument"));
                flags.push((flag, attached.or_else(|| args.next()).ok_or_else(missing)?));
            } else {
                return Err(Reply::error(format!(
                    "{program}: unrecognized option '{word}'"
                )));
            }
        }
        Ok(Self {
            flags,
            words: args.collect(),
        })
    }

    /// The value of a flag. If the flag is repeated, the last one counts.
    pub(super) fn get(&self, wanted: &str) -> Option<&'a str> {
        let (_, value) = self.flags.iter().rfind(|(flag, _)| *flag == wanted)?;
        Some(value)
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.get(flag).is_some()
    }
}

/// Appends a line in a format such as `%N %T`, in which `field` gives the value of each letter.
pub(super) fn write_row(
    out: &mut String,
    program: &str,
    format: &str,
    field: impl Fn(char) -> Option<String>,
) -> Answer<()> {
    let mut pieces = format.split('%');
    out.extend(pieces.next());
    for piece in pieces {
        let mut rest = piece.chars();
        let unknown = || {
            Reply::error(format!(
                "{program}: error: Invalid format specification: {piece}"
            ))
        };
        out.push_str(&rest.next().and_then(&field).ok_or_else(unknown)?);
        out.push_str(rest.as_str());
    }
    out.push('\n');
    Ok(())
}

/// `text`, or `placeholder` if it is empty.
pub(super) fn or_else(text: &str, placeholder: &str) -> String {
    if text.is_empty() { placeholder } else { text }.to_owned()
}
