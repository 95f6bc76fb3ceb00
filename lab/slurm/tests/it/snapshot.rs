//! `--snapshot`.

use flow_lab_slurm::Cluster;

use crate::chain::{Background, DOUBLING, commit, detach, end_of, ladder, line};

#[test]
fn every_hop_runs_what_was_submitted_and_goes_on_from_its_checkpoint() {
    let folder = Cluster::shared().folder("frozen");
    folder.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH --mem=100M\ncd $SLURM_SUBMIT_DIR\n\
         echo $(srun cat model.py) $(git show $GIT_COMMIT:model.py) $(cat data) \"$1\" | tee -a checkpoint\nhog 150 3\n",
    );
    folder.write("model.py", "committed\n");
    commit(&folder, "job.sh model.py");
    folder.write("model.py", "submitted\n");
    let far = ["--ssh=lab", "--remote-dir=~/frozen"];
    let job = detach(
        &folder,
        &[
            far[0],
            far[1],
            DOUBLING,
            "--snapshot",
            "--hold",
            "job.sh",
            "a b",
        ],
    );
    folder.write("model.py", "later\n");
    folder.write("data", "rows\n");
    folder.bash(&format!("scontrol release {job}"));

    let chain = end_of(&folder, &job);
    assert_eq!(
        (ladder(&chain), &chain["status"]),
        ("100 oom, 200 completed".into(), &"pass".into())
    );
    let each_hop = "submitted submitted rows a b\n";
    assert_eq!(folder.read("checkpoint"), each_hop.repeat(2));
    assert_eq!(
        folder.read(&format!("slurm-{}.out", chain["job"])),
        each_hop
    );

    let snapshot = std::path::Path::new(chain["snapshot"].as_str().unwrap());
    drop(folder.flow(&["runs", "--prune=1d"]).succeeded());
    assert!(snapshot.exists());
    assert_eq!(
        folder.flow(&["runs", "--prune"]).succeeded().stdout,
        "no runs yet\n"
    );
    assert!(!snapshot.exists());
    assert_eq!(
        folder.bash("cat model.py data; ls -d checkpoint*"),
        "later\nrows\ncheckpoint\n"
    );
}

#[test]
fn signals_reach_the_script_and_no_result_is_lost() {
    let folder = Cluster::shared().folder("two-results");
    folder.write("flow.toml", "[submit]\nsnapshot = true\n");
    folder.write(
        "job.sh",
        "#!/bin/sh\ntrap 'echo $1 >result; exit 0' USR1\necho draft >$1.part\necho $SLURM_JOB_ID >>\"$FLOW_WORKDIR/$1\"\nwhile sleep 0.3; do :; done\n",
    );
    commit(&folder, "job.sh");
    let attached = Background::submit(&folder, &["job.sh", "a"]);
    let [second, third] = ["b", "c"].map(|name| detach(&folder, &["job.sh", name]));
    let first = line(&folder, "a", 1);
    for name in ["b", "c"] {
        line(&folder, name, 1);
    }
    assert!(
        folder
            .flow(&["runs", "--prune"])
            .stderr
            .contains("deleted 0 chains")
    );
    folder.bash(&format!(
        "scancel -b -s USR1 {first} {second}; flow cancel {third}"
    ));
    drop(attached.finish().succeeded());
    assert_eq!(end_of(&folder, &second)["status"], "pass");
    assert_eq!(
        folder.bash("cat result* | sort; cat c.part"),
        "a\nb\ndraft\n"
    );
}
