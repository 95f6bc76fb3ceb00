use flow_slurm_client::{JobId, State};

use super::dependants::Change;
use super::*;

/// Tasks 0 and 1 ran as job 41. Task 1 ran out of memory, and waits as job 44.
fn upstream() -> Chain {
    Chain::from_json(include_str!("../../fixtures/chain-v1.json")).unwrap()
}

fn ended(outcome: Outcome) -> Chain {
    let mut chain = upstream();
    let mut result = chain.progress.earlier[0].results[1].clone();
    (result.id, result.outcome) = ("44_1".into(), Some(outcome));
    chain.progress.current.results = vec![result];
    chain.close();
    chain
}

fn waiting(id: &str, dependency: &str, comment: &str) -> QueuedJob {
    QueuedJob {
        id: JobId::parse(id).unwrap(),
        state: State::parse("PENDING"),
        nodes: String::new(),
        reason: String::new(),
        started: None,
        dependency: dependency.into(),
        comment: comment.into(),
    }
}

#[test]
fn a_plain_job_follows_the_hop_that_runs_what_it_waits_for() {
    let to = |dependency: &str| Some(Change::Dependency(dependency.into()));
    let cancel = || Some(Change::Cancel("flow:unmet:41".into()));
    let (live, passed, failed) = (
        upstream(),
        ended(Outcome::Completed),
        ended(Outcome::Failed),
    );
    let mut lost = upstream();
    lost.progress.earlier[0].results[0].outcome = Some(Outcome::Failed);
    for (chain, id, dependency, want) in [
        (
            &live,
            "50",
            "afterok:41_*(failed),afterok:7(unfulfilled)",
            to("afterok:44,afterok:7"),
        ),
        (
            &live,
            "50",
            "afterok:41_1(failed)?singleton(unfulfilled)",
            to("afterok:44_1?singleton"),
        ),
        (&live, "50", "afterok:410(failed)", None),
        (&live, "50", "afterok:44_*(unfulfilled)", None),
        (&live, "50_0", "aftercorr:41_*(unfulfilled)", None),
        (&live, "50_1", "aftercorr:41_*(failed)", to("aftercorr:44")),
        (&lost, "50", "afterok:41_*(failed)", cancel()),
        (&passed, "50", "afterok:41_*(failed)", to("afterany:41")),
        (&failed, "50", "afterok:44_*(failed)", cancel()),
        (
            &failed,
            "50",
            "afterok:44_*(failed)?afterok:7(unfulfilled)",
            None,
        ),
    ] {
        assert_eq!(
            chain.change_for(&waiting(id, dependency, "")),
            want,
            "{dependency}"
        );
    }
}

#[test]
fn a_held_job_is_released_by_the_last_chain_that_it_waits_for() {
    let change = |chain: &Chain, list: &str| {
        chain.change_for(&waiting("50", "", &format!("note flow:after:{list} token")))
    };
    let passed = ended(Outcome::Completed);
    assert_eq!(change(&upstream(), "o41"), None);
    assert_eq!(change(&passed, "o410"), None);
    assert_eq!(
        change(&passed, "o41"),
        Some(Change::Comment("note token".into(), true))
    );
    assert_eq!(
        change(&passed, "o7,a41,hold"),
        Some(Change::Comment(
            "note flow:after:o7,hold token".into(),
            false
        ))
    );
    assert!(matches!(change(&passed, "n41"), Some(Change::Cancel(_))));
    assert!(matches!(
        change(&ended(Outcome::Oom), "o41"),
        Some(Change::Cancel(_))
    ));
}

#[test]
fn a_dependency_is_settled_against_the_whole_chain_at_submission() {
    let submitted = |dependency: &str, upstream: Chain| {
        let mut chain = Chain::new(
            "j-2".into(),
            upstream.job.clone(),
            upstream.policy.clone(),
            None,
        );
        chain.job.flags = crate::options_of(&format!("-d {dependency}"));
        chain.wait_for(&[upstream])?;
        let sbatch = chain.sbatch();
        Ok::<_, Error>((sbatch.flags.join(" "), sbatch.comment.unwrap_or_default()))
    };
    assert_eq!(
        submitted("afterok:j-0a1b2c3d:7", upstream()).unwrap(),
        (
            "--dependency=afterany:44,afterok:7".into(),
            "flow:after:o41".into()
        )
    );
    assert_eq!(
        submitted("afterok:41_1", upstream()).unwrap().0,
        "--kill-on-invalid-dep=no --dependency=afterok:44_1"
    );
    assert_eq!(
        submitted("afterok:41", ended(Outcome::Completed)).unwrap(),
        (
            "--kill-on-invalid-dep=yes --dependency=afterany:44".into(),
            String::new()
        )
    );
    let refusal = submitted("afterok:41", ended(Outcome::Failed)).unwrap_err();
    assert!(
        refusal.to_string().contains("could never start"),
        "{refusal}"
    );
}
