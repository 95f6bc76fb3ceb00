//! A job's output.

use flow_lab_slurm::{Cluster, wait_for};

use crate::chain::{Background, DOUBLING, detach, jobs, submit};

#[test]
fn logs_are_followed_from_hop_to_hop_over_ssh() {
    let folder = Cluster::shared().folder("followed");
    folder.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH --mem=100M -e %x.err\necho begin $FLOW_HOP\necho aside $FLOW_HOP >&2\n\
         until [ -e go ]; do sleep 1; done\nhog 150 3\nprintf end\n",
    );
    let job = detach(
        &folder,
        &["--ssh=lab", "--remote-dir=~/followed", DOUBLING, "job.sh"],
    );
    let logs = Background::flow(&folder, &["logs", "-f"]);
    wait_for("the first line", || {
        folder.read("stdout").contains("begin 0").then_some(())
    });
    folder.bash("touch go");
    for ran in [logs.finish(), folder.flow(&["logs", &job])] {
        let text = ran.succeeded().stdout;
        for part in ["begin 0\n", "aside 0\n", "begin 1\n", "aside 1\n"] {
            assert_eq!(text.matches(part).count(), 1, "{text}");
        }
        assert!(
            text.find("begin 0") < text.find("begin 1") && text.ends_with("end"),
            "{text}"
        );
    }
}

#[test]
fn a_failure_shows_its_log_and_a_missing_folder_is_refused() {
    let folder = Cluster::shared().folder("last-words");
    folder.write("job.sh", "#!/bin/sh\n#SBATCH -o logs/%j.out\nseq 99\necho 'torch.OutOfMemoryError: CUDA out of memory.'\nexit 1\n");
    let refused = submit(&folder, &["job.sh"]).exited(2);
    assert!(refused.stderr.contains("mkdir -p"), "{}", refused.stderr);
    assert_eq!(jobs(&folder), [""; 0]);

    folder.bash("mkdir logs");
    let failed = submit(&folder, &[DOUBLING, "job.sh"]).exited(1);
    assert!(
        failed.stderr.contains("| 99\n") && !failed.stderr.contains("| 1\n"),
        "{}",
        failed.stderr
    );
    assert_eq!(
        (&failed.json()["cause"], jobs(&folder).len()),
        (&"gpu_memory".into(), 1)
    );
}
