//! Jobs that wait for a chain.

use flow_lab_slurm::Cluster;

use crate::chain::{
    Background, DOUBLING, WAITING, detach, end_of, ladder, left_the_queue, line, submit,
};

#[test]
fn dependants_start_after_the_hop_that_passes() {
    let folder = Cluster::shared().folder("dependants");
    // The first hop of one is FAILED, and that of the other COMPLETED without its work done.
    folder.write("fails.sh", &format!("{WAITING}hog 150 3\ntouch a\n"));
    folder.write(
        "hides.sh",
        &format!("{WAITING}srun hog 150 3 && touch b\ntrue\n"),
    );
    let far = ["--ssh=lab", "--remote-dir=~/dependants"];
    let attached = Background::submit(&folder, &[DOUBLING, "fails.sh"]);
    let first = line(&folder, "started", 1);
    let second = detach(&folder, &[far[0], far[1], DOUBLING, "hides.sh"]);
    let both = format!("--dependency=afterok:{first}:{second}");
    let ours = detach(&folder, &[&both, "--wrap=ls a b"]);
    let plain = folder.bash(&format!(
        "sbatch --parsable -d afterok:{first} --wrap='ls a'"
    ));
    let listed = folder.flow(&["runs"]).stdout;
    assert!(
        listed.contains("pending (Dependency on the chain of job"),
        "{listed}"
    );

    folder.bash("touch go");
    assert_eq!(
        ladder(&attached.finish().succeeded().json()),
        "100 oom, 200 completed"
    );
    assert_eq!(left_the_queue(&folder, plain.trim()), "COMPLETED");
    assert_eq!(left_the_queue(&folder, &ours), "COMPLETED");
    // The first hop's id still means the chain once that has ended.
    drop(submit(&folder, &[&both, "--wrap=true"]).succeeded());
}

#[test]
fn dependants_end_with_the_reason_when_the_chain_fails() {
    let folder = Cluster::shared().folder("stranded");
    folder.write("job.sh", &format!("{WAITING}exit 7\n"));
    let (watched, bare) = (
        detach(&folder, &[DOUBLING, "job.sh"]),
        detach(&folder, &["job.sh"]),
    );
    let after = |kind: &str, job: &str| format!("--dependency={kind}:{job}");
    let unattended = detach(&folder, &[&after("afterok", &bare), "--wrap=true"]);
    let cleanup = detach(&folder, &[&after("afternotok", &watched), "--wrap=true"]);
    let plain = folder.bash(&format!(
        "sbatch --parsable {} --wrap=true",
        after("afterok", &watched)
    ));
    let attached = Background::submit(&folder, &[&after("afterok", &watched), "--wrap=true"]);
    attached.wait_until_it_says("PENDING (Dependency");

    folder.bash("touch go");
    assert_eq!(
        attached.finish().exited(3).json()["reason"],
        "dependency_failed"
    );
    assert_eq!(left_the_queue(&folder, plain.trim()), "CANCELLED");
    assert_eq!(left_the_queue(&folder, &cleanup), "COMPLETED");
    assert_eq!(end_of(&folder, &unattended)["reason"], "dependency_failed");
    let late = submit(&folder, &[&after("afterok", &watched), "--wrap=true"]).exited(2);
    assert!(late.stderr.contains("exit code 7"), "{}", late.stderr);
}
