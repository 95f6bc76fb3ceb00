use flow_slurm_client::sacct::Outcome;

use super::*;
use crate::Identity;

fn sample(key: &str, job: u32) -> Sample {
    let measured = Measured {
        submitted: Some(job.into()),
        ..Measured::default()
    };
    Sample {
        identity: Identity::of_key(key),
        chain: None,
        command: None,
        job: job.to_string(),
        outcome: Outcome::Completed,
        measured,
    }
}

#[test]
fn version_1_is_read() {
    let state = tempfile::tempdir().unwrap();
    let history = History::of(state.path(), "lab");
    replace_file(
        &history.path,
        include_str!("../../fixtures/history-v1.jsonl"),
    )
    .unwrap();
    let samples = history.samples().unwrap();
    let seen: Vec<_> = samples
        .iter()
        .map(|run| (run.outcome, run.measured.request_mib, run.measured.peak_mib))
        .collect();
    assert_eq!(
        seen,
        [
            (Outcome::Oom, Some(Mib(2048)), Some(Mib(2046))),
            (Outcome::Completed, Some(Mib(4096)), Some(Mib(3000)))
        ]
    );
    assert_eq!(samples[0].identity.shape.as_deref(), Some("N1"));
    let contents = history.read().unwrap();
    assert_eq!(contents.backfilled, Some(1_790_000_500));
    assert_eq!(contents.cleared[0].key.as_deref(), Some("k0"));
}

#[test]
fn a_newer_version_is_left_alone() {
    let state = tempfile::tempdir().unwrap();
    let history = History::of(state.path(), "lab");
    replace_file(&history.path, "{\"history\":2}\n").unwrap();
    assert!(
        history
            .add(&[sample("k", 1)])
            .unwrap_err()
            .to_string()
            .contains("version 2")
    );
    assert_eq!(
        fs::read_to_string(&history.path).unwrap(),
        "{\"history\":2}\n"
    );
}

#[test]
fn a_torn_line_costs_only_itself_and_a_run_is_kept_once() {
    let state = tempfile::tempdir().unwrap();
    let history = History::of(state.path(), "me@a/../b");
    history.add(&[sample("k", 2)]).unwrap();
    File::options()
        .append(true)
        .open(&history.path)
        .unwrap()
        .write_all(b"{\"run\":{\"ke")
        .unwrap();
    assert_eq!(history.add(&[sample("k", 2), sample("k", 1)]).unwrap(), 1);
    assert_eq!(history.samples().unwrap(), [sample("k", 1), sample("k", 2)]);
    assert_eq!(History::clusters(state.path()), ["me@a/../b"]);
}

#[test]
fn fifty_writers_lose_nothing_while_another_key_is_cleared() {
    let state = tempfile::tempdir().unwrap();
    let history = &History::of(state.path(), "lab");
    std::thread::scope(|scope| {
        for job in 0..50 {
            scope.spawn(move || {
                history
                    .add(&[sample("kept", job), sample("gone", job)])
                    .unwrap();
                history.clear(Some("gone")).unwrap();
            });
        }
    });
    assert_eq!(
        history.samples().unwrap(),
        (0..50).map(|job| sample("kept", job)).collect::<Vec<_>>()
    );
}
