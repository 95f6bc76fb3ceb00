//! What `flow submit` does as cluv does, in a project that has `[tool.cluv]`.

use std::path::Path;

use flow_engine::Diagnostic;
use flow_engine::text::{shell_line, some_of};
use flow_sbatch::{Code, Folder, Options, Workplace};
use flow_slurm_client::Slurm;

use super::arguments::{JobLine, own_flag};
use super::setup::note;
use crate::failure::Failure;

/// Reads `job.sh --time=1 -- --lr 3` as cluv does: sbatch's flags come after the script, and the
/// script's arguments after `--`. `has_default` says that the settings name a script.
pub(super) fn reorder(line: &mut JobLine, has_default: bool) -> Result<(), Diagnostic> {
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
            note(&format!(
                "`{}` goes to {script}, where cluv would give it to sbatch; put it before the script if it is sbatch's",
                shell_line(before)
            ));
        }
        return Ok(());
    };
    if is_sbatchs {
        line.flags = line.flags.under(&flags);
        line.args.drain(..=dashes);
    } else if taken > 0 && (known > 0 || before.iter().any(|word| own_flag(word).is_some())) {
        let spelt = [
            before,
            std::slice::from_ref(&script),
            &line.args[dashes + 1..],
        ]
        .concat();
        return Err(Diagnostic::new(format!(
            "in cluv's order, only sbatch's flags may stand between {script} and `--`"
        ))
        .with_hint(format!(
            "write `flow submit {}`, or put `--` before the script to give it all that follows",
            shell_line(&spelt)
        )));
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

/// cluv's own switch.
fn edits_are_allowed() -> bool {
    std::env::var("SKIP_CLEAN_GIT_CHECK").is_ok_and(|value| value == "1")
}

/// cluv submits only what is committed, since its scripts check out `GIT_COMMIT`.
pub(super) fn refuse_edits(code: &Code, place: &str, hint: &str) -> Result<(), Diagnostic> {
    if code.edits.is_empty() || edits_are_allowed() {
        return Ok(());
    }
    Err(Diagnostic::new(format!(
        "the working tree{place} is dirty, and a cluv project submits only committed code; uncommitted changes: {}",
        some_of(code.edits.keys(), 10)
    ))
    .with_hint(format!("{hint}, or set SKIP_CLEAN_GIT_CHECK=1")))
}

/// cluv would sync this checkout to the cluster and `flow` does not, so edits here would not run.
pub(super) async fn compare_with_here(host: &str, remote: Option<&Code>) -> Result<(), Failure> {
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
        note(&format!(
            "the code on {host} is what runs, at commit {:.12}, and it differs from the code here; `cluv sync {host}` sends this one",
            remote.commit
        ));
    }
    Ok(())
}
