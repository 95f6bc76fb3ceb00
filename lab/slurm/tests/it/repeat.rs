//! The same command, given again.

use flow_lab_slurm::Cluster;

use crate::chain::{Background, WAITING, commit, jobs, left_the_queue, line, submit};

#[test]
fn an_edited_untracked_file_never_gets_the_old_result() {
    for (name, place) in [
        ("untracked-here", &[][..]),
        (
            "untracked-far",
            &["--ssh=lab", "--remote-dir=~/untracked-far"],
        ),
    ] {
        let folder = Cluster::shared().folder(name);
        folder.write("job.sh", &format!("{WAITING}cat rate\n"));
        folder.write("rate", "0.1\n");
        if place.is_empty() {
            commit(&folder, "job.sh");
        }
        let command = [place, &["job.sh"]].concat();
        let flow = Background::submit(&folder, &command);
        let job = line(&folder, "started", 1);
        drop(flow.signal("KILL"));
        folder.write("rate", "0.2\n");
        let refused = submit(&folder, &command).exited(2);
        assert!(
            refused.stderr.contains("other untracked files") && refused.stderr.contains("/rate"),
            "{}",
            refused.stderr
        );
        folder.bash(&format!("scancel {job}"));
        left_the_queue(&folder, &job);
        assert_eq!(jobs(&folder).len(), 1);
    }
}

#[test]
fn after_ctrl_c_the_same_command_takes_the_job_up_unless_told_otherwise() {
    let folder = Cluster::shared().folder("interrupted");
    folder.write("job.sh", WAITING);
    let flow = Background::submit(&folder, &["job.sh"]);
    let job = line(&folder, "started", 1);
    drop(flow.signal("INT").exited(130));

    let twin = submit(&folder, &["--again", "--detach", "job.sh"]).succeeded();
    assert!(
        twin.stderr
            .contains(&format!("(job {job}); this submits another")),
        "{}",
        twin.stderr
    );
    let said = folder.bash("flow submit job.sh 2>again & until grep -q 'taking up' again; do kill -0 $!; sleep 0.2; done; touch go; wait $!");
    assert!(said.starts_with(&format!("{job}\n")), "{said}");
    assert_eq!(jobs(&folder).len(), 2);
}
