//! Which code a job ran.

use flow_lab_slurm::Cluster;
use serde_json::json;

use crate::chain::{DOUBLING, commit, detach, end_of, ladder, left_the_queue, submit};

#[test]
fn only_an_edit_before_the_start_counts_even_if_no_flow_saw_it() {
    let folder = Cluster::shared().folder("edited-while-queued");
    let own_path = "scontrol show job $SLURM_JOB_ID | grep -o 'Command=.*'";
    folder.write(
        "bash.sh",
        &format!("#!/bin/bash\ncat model.py; echo \"${{BASH_ENV-unset}}\"; {own_path}\n"),
    );
    folder.write("sh.sh", "#!/bin/sh\n#SBATCH --export=NONE\ncat model.py\n");
    // Any program of that name will do to see how a Python script is started.
    folder.bash("ln -s /bin/sh python3");
    folder.write(
        "py.sh",
        &format!(
            "#!{} -e\n[ \"$1\" = 'a b' ]\n",
            folder.path("python3").display()
        ),
    );
    folder.write("model.py", "one\n");
    commit(&folder, "*.sh model.py");
    let ssh = ["--ssh=lab", "--remote-dir=~/edited-while-queued"];
    let held = || {
        [
            &["bash.sh"][..],
            &["sh.sh"],
            &["py.sh", "a b"],
            &["--wrap=cat model.py"],
            &[ssh[0], ssh[1], "bash.sh", "far"],
        ]
        .map(|line| detach(&folder, &[&["--hold"], line].concat()))
    };
    let run = |jobs: &[String]| {
        folder.bash(&format!("scontrol release {}", jobs.join(",")));
        for job in jobs {
            assert_eq!(left_the_queue(&folder, job), "COMPLETED");
        }
    };
    let (early, late) = (held(), held());
    run(&early);
    folder.write("model.py", "two\n");
    run(&late);
    folder.write("model.py", "one\n");
    for job in &late {
        let chain = end_of(&folder, job);
        assert_eq!(
            (&chain["status"], &chain["hops"][0]["changed"]),
            (&json!("warn"), &json!(["model.py"])),
            "{chain:#}"
        );
        assert!(
            chain["message"]
                .as_str()
                .unwrap()
                .ends_with("and before hop 0 started: model.py")
        );
    }
    folder.write("model.py", "three\n");
    for job in &early {
        assert_eq!(end_of(&folder, job)["status"], "pass");
    }
    assert_eq!(
        folder.read(&format!("slurm-{}.out", early[0])),
        format!("one\nunset\nCommand={}\n", folder.path("bash.sh").display())
    );
    assert_eq!(folder.bash("ls .git/flow"), "");
}

#[test]
fn a_later_hop_keeps_its_arrays_size_passes_the_peak_and_names_other_code() {
    let folder = Cluster::shared().folder("two-codes");
    folder.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH --mem=40M -a 0-1\n[ $SLURM_ARRAY_TASK_ID = 1 ] || exit 0\n\
         srun printenv SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_TASK_MIN >>sizes\necho two >model.py\nhog 100 3\n",
    );
    folder.write("model.py", "one\n");
    commit(&folder, "job.sh model.py");
    let chain = submit(
        &folder,
        &["--on-oom=bump_mem(1.1x)", "--max-hops=9", "job.sh", "x"],
    )
    .succeeded()
    .json();
    let hops = chain["hops"].as_array().unwrap();
    for pair in hops.windows(2) {
        let peak = pair[0]["results"].as_array().unwrap().last().unwrap()["peak_mib"].as_u64();
        assert!(
            peak > pair[0]["mem_mib"].as_u64() && pair[1]["mem_mib"].as_u64() > peak,
            "{chain:#}"
        );
    }
    assert_eq!(folder.read("sizes"), "2\n0\n".repeat(hops.len()));
    assert_eq!(chain["status"], "warn", "{}", ladder(&chain));
    let head = folder.bash("git rev-parse HEAD");
    assert_eq!(
        ["commit", "edits", "args"].map(|field| &hops[1][field]),
        [&json!(head.trim()), &json!(["model.py"]), &json!(["x"])]
    );
}

#[test]
fn a_resumed_chain_keeps_the_environment_of_its_first_hop() {
    let folder = Cluster::shared().folder("environment");
    folder.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH --mem=100M\necho $SEED ${LATE-} $HF_TOKEN >>seen\nhog 150 3\n",
    );
    folder.bash(&format!(
        "SEED=1 HF_TOKEN=hush flow submit '{DOUBLING}' job.sh >/dev/null 2>&1 &
         until [ -s seen ]; do kill -0 $!; sleep 0.2; done; kill -9 $!; wait $! || true
         if grep -r hush state; then exit 1; fi
         SEED=2 LATE=yes HF_TOKEN=new flow resume last"
    ));
    assert_eq!(folder.read("seen"), "1 hush\n1 new\n");
}
