//! The ways in which `flow submit` behaves like cluv, in a project that has `[tool.cluv]`.

use std::path::Path;

use flow_engine::text::{shell_line, some_of};
use flow_slurm_client::{Options, Slurm};

use super::context::Console;
use super::job_line::{JobLine, flag_among};
use crate::{Code, Error, Folder, Workplace};

/// Reads `job.sh --time=1 -- --lr 3` as cluv does: sbatch's flags come after the script, and the
/// script's arguments after `--`. `has_default` says that the settings name a script.
pub(super) fn reorder(
    line: &mut JobLine,
    has_default: bool,
    own_flags: &[String],
    console: &dyn Console,
) -> Result<(), Error> {
    if line.is_after_dashes {
        if has_default && line.script.as_deref().is_some_and(|word| !is_script(word)) {
            line.args.splice(..0, line.script.take());
        }
        return Ok(());
    }
    let dashes = line.args.iter().position(|word| word == "--");
    let before = &line.args[..dashes.unwrap_or(line.args.len())];
    let (mut flags, mut words) = (Options::default(), before.iter().cloned());
    let (mut taken, mut all_are_flags) = (0, true);
    while let Some(word) = words.next() {
        all_are_flags &= flags.take(&word, &mut words) == Ok(true);
        taken += usize::from(all_are_flags);
    }
    let is_sbatchs = all_are_flags && flags.unknown().next().is_none();
    let known = flags.flags().len() - flags.unknown().count();
    let script = line.script.clone().unwrap_or_default();
    let Some(dashes) = dashes else {
        if is_sbatchs && before.iter().any(|word| word.starts_with("--")) {
            console.note(&format!(
                "`{}` goes to {script}, where cluv would give it to sbatch; put it before the script if it is sbatch's",
                shell_line(before)
            ));
        }
        return Ok(());
    };
    if is_sbatchs {
        line.flags = line.flags.under(&flags);
        line.args.drain(..=dashes);
    } else if taken > 0
        && (known > 0
            || before
                .iter()
                .any(|word| flag_among(word, own_flags).is_some()))
    {
        let spelt = [
            before,
            std::slice::from_ref(&script),
            &line.args[dashes + 1..],
        ]
        .concat();
        return Err(Error::mistake(
            format!("in cluv's order, only sbatch's flags may stand between {script} and `--`"),
            format!(
                "write `flow submit {}`, or put `--` before the script to give it all that follows",
                shell_line(&spelt)
            ),
        ));
    }
    Ok(())
}

fn is_script(word: &str) -> bool {
    let ending = Path::new(word)
        .extension()
        .and_then(|ending| ending.to_str());
    matches!(ending, Some("sh" | "bash" | "sbatch" | "slurm"))
        || std::fs::read_to_string(word).is_ok_and(|text| text.contains("\n#SBATCH"))
}

/// Whether the user has set the variable with which cluv allows uncommitted edits.
fn edits_are_allowed() -> bool {
    std::env::var("SKIP_CLEAN_GIT_CHECK").is_ok_and(|value| value == "1")
}

/// cluv submits only what is committed, since its scripts check out `GIT_COMMIT`.
pub(super) fn refuse_edits(code: &Code, place: &str, hint: &str) -> Result<(), Error> {
    if code.edits.is_empty() || edits_are_allowed() {
        return Ok(());
    }
    Err(Error::mistake(
        format!(
            "the working tree{place} is dirty, and a cluv project submits only committed code; uncommitted changes: {}",
            some_of(code.edits.keys(), 10)
        ),
        format!("{hint}, or set SKIP_CLEAN_GIT_CHECK=1"),
    ))
}

/// Says so if the code here differs from the code on `host`. cluv would copy this checkout to the
/// cluster first. `flow` does not, so edits here would not run.
pub(super) async fn compare_with_here(
    host: &str,
    remote: Option<&Code>,
    console: &dyn Console,
) -> Result<(), Error> {
    let here = Slurm::local();
    let place = Workplace::survey(&here, &Folder::Default, None, None).await?;
    let Some(own) = Code::read(&here, &place).await? else {
        return Ok(());
    };
    let Some(remote) = remote else { return Ok(()) };
    if (&own.commit, &own.edits) != (&remote.commit, &remote.edits) {
        refuse_edits(
            &own,
            " here",
            &format!("commit them and run `cluv sync {host}`"),
        )?;
        console.note(&format!(
            "the code on {host} is what runs, at commit {:.12}, and it differs from the code here; `cluv sync {host}` sends this one",
            remote.commit
        ));
    }
    Ok(())
}
