//! A state disk that is full or read-only: a small tmpfs, in a mount namespace of the test's own.

use flow_lab_faults::Verb;
use flow_lab_kubernetes::{Ran, Running};

use crate::seat::{Pair, Seat, UNDISTURBED, calm};
use crate::{flow_binary, verdict};

/// The mount goes with the shell, so the journal is copied out first.
const ON_A_SMALL_DISK: &str = r#"
    mkdir state && mount -t tmpfs -o "$0" tmpfs state || exit 99
    "$@"
    code=$?
    cat state/runs/*/journal.jsonl >journal 2>/dev/null
    exit $code"#;

/// Runs `gb200-eks`, and checks that all it made was in the journal, and is gone.
fn run_on(mount_options: &str) -> (Seat, Ran) {
    let seat = Seat::new(Pair::Healthy);
    let mut command = seat.command("unshare");
    command
        .args(["--mount", "sh", "-c", ON_A_SMALL_DISK, mount_options])
        .arg(flow_binary());
    command.args(seat.launch(&["gb200-eks"]).get_args());
    let ran = Running::start(&mut command).finish();

    let journal = std::fs::read_to_string(seat.path("journal")).unwrap();
    for kind in ["jobs", "computedomains", "trainingruntimes", "trainjobs"] {
        for name in seat.proxy.traffic().made(kind) {
            let is_its_record = |line: &str| {
                line.contains(&format!("\"{kind}\"")) && line.contains(&format!("\"{name}\""))
            };
            assert!(
                journal.lines().any(is_its_record),
                "{name} was made without a record, with {mount_options}"
            );
        }
    }
    seat.assert_empty();
    (seat, ran)
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_read_only_disk_starts_nothing() {
    let _calm = calm();
    let (seat, ran) = run_on("ro");
    assert_eq!(ran.exited(4).json["reason"], "state_unusable");
    assert!(ran.stderr.contains("Read-only file system"), "{ran}");
    assert!(
        seat.proxy
            .traffic()
            .exchanges
            .iter()
            .all(|exchange| exchange.request.verb != Verb::Create)
    );
}

/// A page more each time, so that the disk fills at every stage of the run.
#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_disk_that_fills_stops_the_run_before_it_makes_what_it_cannot_record() {
    const AT_ONCE: usize = 6;
    let _calm = calm();
    let mut jobs_made = Vec::new();
    for first in (1..100).step_by(AT_ONCE) {
        let start = |pages| std::thread::spawn(move || run_on(&format!("nr_blocks={pages}")));
        let threads: Vec<_> = (first..first + AT_ONCE).map(start).collect();
        let mut had_room = false;
        for (seat, ran) in threads.into_iter().map(|thread| thread.join().unwrap()) {
            if ran.json["status"] == "pass" {
                assert_eq!(verdict(&ran.exited(0).json), *UNDISTURBED);
                had_room = true;
            } else {
                assert!(
                    ran.exited(4)
                        .json
                        .to_string()
                        .contains("No space left on device"),
                    "{ran}"
                );
                jobs_made.push(seat.proxy.traffic().made("trainjobs").len());
            }
        }
        if had_room {
            assert!(
                (0..=2).all(|jobs| jobs_made.contains(&jobs)),
                "a stage was missed: {jobs_made:?}"
            );
            return;
        }
    }
    panic!("no disk was large enough");
}
