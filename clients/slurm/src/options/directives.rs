//! A script's `#SBATCH` lines.

use super::{NEXT_PART, Options};

/// Reads the lines that sbatch would: those before the first command. An error has its line number.
pub fn directives(script: &str) -> Result<Options, (usize, String)> {
    let mut options = Options::default();
    let header = (1..)
        .zip(script.lines())
        .take_while(|(_, line)| line.trim().is_empty() || line.trim().starts_with('#'));
    for (number, line) in header {
        let Some(text) = line.strip_prefix("#SBATCH") else {
            continue;
        };
        let mut words = words(text).map_err(|cause| (number, cause))?.into_iter();
        while let Some(word) = words.next() {
            let word = if matches!(word.as_str(), "hetjob" | "packjob") {
                NEXT_PART
            } else {
                &word
            };
            if !options
                .take(word, &mut words)
                .map_err(|cause| (number, cause))?
            {
                return Err((number, format!("`{word}` is not an option of sbatch")));
            }
        }
    }
    Ok(options)
}

/// Splits at blanks outside quotes, up to a comment. Nothing is expanded.
fn words(text: &str) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('\\', _) => word.get_or_insert_default().extend(chars.next()),
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            ('#', None) => break,
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(format!("the {open} is never closed")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_before_the_first_command_count() {
        let script = "#!/bin/bash\n\n#SBATCH --mem 2G -J 'my job' # was 1G\n##SBATCH --mem=9G\n #SBATCH -t 1\n\
                      #SBATCH --comment=\"a # b\"\nset -e\n#SBATCH --mem=7G\n";
        assert_eq!(
            directives(script).unwrap().flags(),
            ["--mem=2G", "--job-name=my job", "--comment=a # b"]
        );
    }

    #[test]
    fn a_heterogeneous_job_has_parts() {
        assert_eq!(
            directives("#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2\n")
                .unwrap()
                .parts(),
            2
        );
    }

    #[test]
    fn a_bad_line_is_named() {
        assert_eq!(
            directives("#!/bin/sh\n#SBATCH mem=2G\n").unwrap_err(),
            (2, "`mem=2G` is not an option of sbatch".into())
        );
    }
}
