//! Separates `flow`'s own flags from sbatch's flags and from the script's arguments.
//!
//! clap cannot do that. It would take sbatch's `-o` for the format, and does not know which of sbatch's
//! flags have a value. So the line is put in the order `OWN FLAGS -- SBATCH FLAGS SCRIPT ARGS` first.

use std::ffi::OsString;

use clap::Args;
use flow_slurm_client::Options;

use super::{estimate, submit_args};
use crate::global::Global;

/// Rearranges the process's arguments before clap sees them.
pub(crate) fn arrange(arguments: Vec<OsString>) -> Vec<OsString> {
    let words: Option<Vec<String>> = arguments
        .iter()
        .map(|word| word.to_str().map(str::to_owned))
        .collect();
    words.and_then(rearranged).map_or(arguments, |words| {
        words.into_iter().map(OsString::from).collect()
    })
}

fn rearranged(words: Vec<String>) -> Option<Vec<String>> {
    let mut words = words.into_iter();
    let mut own = vec![words.next()?];
    let globals = Global::augment_args(clap::Command::new("flow"));
    let name = loop {
        let word = words.next()?;
        if !take_own(&globals, true, &word, &mut words, &mut own) {
            break word;
        }
    };
    let command = match name.as_str() {
        "submit" => submit_args::Args::augment_args(globals),
        "estimate" => estimate::Args::augment_args(globals),
        _ => return None,
    };
    let is_estimate = name == "estimate";
    own.push(name);

    let mut theirs = Vec::new();
    while let Some(word) = words.next() {
        if take_own(&command, is_estimate, &word, &mut words, &mut own) {
            continue;
        }
        theirs.push(word.clone());
        let mut values = words.by_ref().inspect(|value| theirs.push(value.clone()));
        // A mistake among sbatch's flags is reported when they are read again later.
        if Options::default().take(&word, &mut values) != Ok(true) {
            let mut rest: Vec<String> = words.collect();
            if is_estimate && word != "--" {
                own.extend(trailing_globals(&mut rest));
            }
            theirs.extend(rest);
            break;
        }
    }
    own.push("--".to_owned());
    Some([own, theirs].concat())
}

/// If `word` is one of `command`'s flags, moves it and its value to `own`.
fn take_own(
    command: &clap::Command,
    shorts: bool,
    word: &str,
    rest: &mut impl Iterator<Item = String>,
    own: &mut Vec<String>,
) -> bool {
    let (flag, attached) = match word.split_once('=') {
        Some((flag, _)) => (flag, true),
        None if word.starts_with("-o") => ("-o", word.len() > 2),
        None => (word, false),
    };
    let is_named = |arg: &&clap::Arg| {
        arg.get_long()
            .is_some_and(|long| flag.strip_prefix("--") == Some(long))
            || shorts
                && arg
                    .get_short()
                    .is_some_and(|short| flag == format!("-{short}"))
    };
    let takes_value = match command.get_arguments().find(is_named) {
        Some(arg) => arg.get_action().takes_values(),
        None if matches!(word, "-h" | "--help") => false,
        None => return false,
    };
    match (takes_value && !attached).then(|| rest.next()).flatten() {
        Some(value) => own.push(format!("{word}={value}")),
        None => own.push(word.to_owned()),
    }
    true
}

/// `flow estimate job.sh -o json` is how every other command is written, so it means the same here.
fn trailing_globals(args: &mut Vec<String>) -> Vec<String> {
    let mut taken = Vec::new();
    loop {
        let count = match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [.., "-o" | "--format", "json" | "text"] | [.., "--state-dir", _] => 2,
            [.., "--format=json" | "--format=text"] => 1,
            _ => return taken,
        };
        taken.extend(args.split_off(args.len() - count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_goes_to_its_owner() {
        for (line, want) in [
            (
                "submit -o x.log -n 2 --ssh h --detach job.sh --ssh -o",
                "submit --ssh=h --detach -- -o x.log -n 2 job.sh --ssh -o",
            ),
            (
                "-o json submit -J --detach --format=text job.sh",
                "-o=json submit --format=text -- -J --detach job.sh",
            ),
            (
                "submit --exclusive job.sh --format json",
                "submit -- --exclusive job.sh --format json",
            ),
            (
                "estimate -o json -N2 job.sh a",
                "estimate -o=json -- -N2 job.sh a",
            ),
            ("estimate job.sh a -o json", "estimate -o json -- job.sh a"),
            (
                "estimate -- job.sh -o json",
                "estimate -- -- job.sh -o json",
            ),
            ("run submit -o json", "run submit -o json"),
        ] {
            let arranged = arrange(
                format!("flow {line}")
                    .split(' ')
                    .map(OsString::from)
                    .collect(),
            );
            assert_eq!(arranged[1..].join(" ".as_ref()), want);
        }
    }
}
