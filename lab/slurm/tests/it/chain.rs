//! What the tests of `flow submit` share.

use std::fs::File;
use std::process::Child;

use flow_lab_slurm::{Folder, Ran, wait_for};
use serde_json::Value;

pub(crate) const DOUBLING: &str = "--on-oom=bump_mem(2x, max=1G)";

/// Asks for 100 MiB, and needs 150 at first and then 300. Its job is COMPLETED even when its step is killed.
pub(crate) const HUNGRY: &str = "#!/bin/bash\n#SBATCH --mem=100M\necho $FLOW_HOP >>hops\nsrun hog $((FLOW_HOP ? 300 : 150)) 3\necho done\n";

/// Runs until the file `go` exists.
pub(crate) const WAITING: &str = "#!/bin/bash\n#SBATCH --mem=100M\necho $SLURM_JOB_ID >>started\nuntil [ -e go ]; do sleep 1; done\n";

pub(crate) fn submit(folder: &Folder<'_>, args: &[&str]) -> Ran {
    folder.flow(&[&["submit", "--format=json"], args].concat())
}

/// Each hop's request and outcome.
pub(crate) fn ladder(chain: &Value) -> String {
    let hop = |hop: &Value| {
        format!(
            "{} {}",
            hop["mem_mib"],
            hop["outcome"].as_str().unwrap_or("unknown")
        )
    };
    chain["hops"]
        .as_array()
        .expect("a chain has hops")
        .iter()
        .map(hop)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The state of every job that was submitted from this folder, by id.
pub(crate) fn jobs(folder: &Folder<'_>) -> Vec<String> {
    let listing = folder.bash(r#"squeue --me -h -t all -S i -o '%Z %j %T' | awk -v here="$PWD" '$1 == here { print $2, $3 }'"#);
    listing.lines().map(str::to_owned).collect()
}

/// Commits these files to the folder's repository, which is made if need be.
pub(crate) fn commit(folder: &Folder<'_>, files: &str) {
    folder.bash(&format!(
        "git init -q; git config user.name a; git config user.email a@lab; git add {files}; git commit -qm a"
    ));
}

/// Submits with `--detach`, and gives the job's id.
pub(crate) fn detach(folder: &Folder<'_>, args: &[&str]) -> String {
    submit(folder, &[&["--detach"], args].concat())
        .succeeded()
        .json()["job"]
        .to_string()
}

/// Waits until Slurm has ended a job, without `flow` looking at it, and gives its state.
pub(crate) fn left_the_queue(folder: &Folder<'_>, job: &str) -> String {
    wait_for("the job's end", || {
        let state = folder.bash(&format!("squeue -h -t all -j {job} -o %T | sort -u"));
        Some(state.trim().to_owned()).filter(|state| !state.is_empty() && !state.contains("ING"))
    })
}

/// Waits until `name` has `count` lines, and gives the last.
pub(crate) fn line(folder: &Folder<'_>, name: &str, count: usize) -> String {
    wait_for(name, || {
        folder.read(name).lines().nth(count - 1).map(str::to_owned)
    })
}

/// Waits until the latest chain has ended, and gives it.
pub(crate) fn ended(folder: &Folder<'_>) -> Value {
    end_of(folder, "last")
}

/// Waits until a chain has ended, and gives it.
pub(crate) fn end_of(folder: &Folder<'_>, name: &str) -> Value {
    wait_for("the chain's end", || {
        Some(folder.flow(&["show", name, "-o", "json"]).json())
            .filter(|chain| chain["outcome"] != "live")
    })
}

/// A `flow` that runs while the test does other things.
pub(crate) struct Background<'a> {
    folder: &'a Folder<'a>,
    child: Child,
}

impl<'a> Background<'a> {
    pub(crate) fn flow(folder: &'a Folder<'a>, args: &[&str]) -> Self {
        let file = |name| File::create(folder.path(name)).expect("the folder is writable");
        let mut command = folder.command("bash");
        command
            .args([
                "-c",
                r#"echo $$ >pid; exec env --default-signal flow "$@""#,
                "bash",
            ])
            .args(args)
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        Self {
            folder,
            child: command.spawn().expect("bash starts"),
        }
    }

    pub(crate) fn submit(folder: &'a Folder<'a>, args: &[&str]) -> Self {
        Self::flow(folder, &[&["submit", "--format=json"], args].concat())
    }

    pub(crate) fn wait_until_it_says(&self, text: &str) {
        wait_for(text, || {
            self.folder.read("stderr").contains(text).then_some(())
        });
    }

    pub(crate) fn signal(self, name: &str) -> Ran {
        self.folder.bash(&format!("kill -{name} $(cat pid)"));
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Ran {
        let status = wait_for("flow to exit", || {
            self.child.try_wait().expect("it is our child")
        });
        Ran {
            code: status.code(),
            stdout: self.folder.read("stdout"),
            stderr: self.folder.read("stderr"),
        }
    }
}
