//! Which options sbatch has. Without this, `--mem 4G job.sh` and `--exclusive job.sh` could not be
//! told apart.

/// Whether an option without `=` takes the next word as its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Takes {
    Word,
    NoWord,
}

const WITH_A_WORD: &str = "account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment \
    constraint container container-id container-type core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task \
    deadline delay-boot dependency distribution error exclude export export-file extra extra-node-info gid gpu-bind \
    gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name kill-on-invalid-dep \
    licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist \
    nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition power \
    prefer priority profile qos reservation resources segment signal sockets-per-node switches thread-spec \
    threads-per-core time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap";

const WITHOUT: &str = "consolidate-segments contiguous exclusive get-user-env help hold ignore-pbs nice no-kill \
    no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job \
    spread-segments stepmgr test-only usage use-min-nodes verbose version wait x11";

const LETTERS: &str = "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency \
    e:error F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes \
    n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version v:verbose \
    W:wait w:nodelist x:exclude";

pub(super) fn all() -> impl Iterator<Item = (&'static str, Takes)> {
    let named =
        |names: &'static str, takes| names.split_whitespace().map(move |name| (name, takes));
    named(WITH_A_WORD, Takes::Word).chain(named(WITHOUT, Takes::NoWord))
}

fn exact(name: &str) -> Option<(&'static str, Takes)> {
    all().find(|(known, _)| *known == name)
}

/// The option that a long name, an old name or an unambiguous abbreviation stands for.
pub(super) fn long(name: &str) -> Option<(&'static str, Takes)> {
    let name = match name {
        "cluster" => "clusters",
        "tasks-per-node" => "ntasks-per-node",
        "workdir" => "chdir",
        name => name,
    };
    let mut longer = all().filter(|(known, _)| known.starts_with(name));
    exact(name).or_else(|| longer.next().filter(|_| longer.next().is_none()))
}

pub(super) fn short(letter: char) -> Option<(&'static str, Takes)> {
    exact(
        LETTERS
            .split_whitespace()
            .find_map(|pair| pair.strip_prefix(letter)?.strip_prefix(':'))?,
    )
}

/// The option that a variable such as `SBATCH_TIMELIMIT` stands for, and whether it takes a value.
/// It also names options for variables that sbatch never reads, such as `SBATCH_MEM`.
pub fn option_of_variable(variable: &str) -> Option<(&'static str, bool)> {
    let name = variable
        .strip_prefix("SBATCH_")?
        .to_lowercase()
        .replace('_', "-");
    let name = match name.as_str() {
        "array-inx" => "array",
        "burst-buffer" => "bb",
        "mem-per-node" => "mem",
        "req-switch" => "switches",
        "timelimit" => "time",
        name => name,
    };
    exact(name).map(|(name, takes)| (name, takes == Takes::Word))
}
