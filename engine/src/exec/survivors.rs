//! Tells whether a command that has exited left processes running.
//!
//! Reading all of `/proc` takes longer than a short command does. But Linux hands out process ids
//! in order, so only those between the command's own and the newest one need a look.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{
    Pid, WaitId, WaitIdOptions, getpid, test_kill_process, test_kill_process_group, waitid,
};

/// Marks a command's processes, so that a later `flow` finds them without trusting an old pid.
pub(super) const MARK: &str = "FLOW_EXEC_ID";

/// Past this many ids, it is quicker to list the processes than to try each id.
const MOST_TRIED: i32 = 4096;

/// The least time in which ids could wrap around, were 200,000 processes started every second.
static WRAP_TIME: LazyLock<Duration> = LazyLock::new(|| {
    let ids = kernel_setting("pid_max").as_ref().and_then(number_in);
    let ids = ids.unwrap_or_default();
    Duration::from_micros(5) * ids.unsigned_abs()
});

/// What a command left running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Survivors {
    None,
    /// Processes in its own process group, as `command &` leaves them.
    InItsGroup,
    /// Only processes in other groups, as `setsid`, `timeout` and daemons make them.
    Detached,
}

impl Survivors {
    /// Finds what a command left running. It had the process id `command`, started after `began`,
    /// and has exited.
    pub(super) fn of(command: Pid, began: Instant, mark: &str) -> Self {
        if test_kill_process_group(command).is_ok() {
            Self::InItsGroup
        } else if has_marked(command.as_raw_pid(), began, mark) {
            Self::Detached
        } else {
            Self::None
        }
    }
}

/// The newest process id, as the last command to exit saw it.
#[derive(Clone, Copy)]
struct Newest {
    id: i32,
    seen_at: Instant,
    /// Process ids have not wrapped around since this time: the counter was read often enough, and
    /// never went down.
    rising_since: Instant,
}

impl Newest {
    fn read() -> Option<Self> {
        static LAST: Mutex<Option<Newest>> = Mutex::new(None);
        // It is read after every command, and opening it costs more than reading it.
        static COUNTER: LazyLock<Option<File>> = LazyLock::new(|| kernel_setting("ns_last_pid"));
        let mut last = LAST.lock().ok()?;
        let (id, seen_at) = (number_in(COUNTER.as_ref()?)?, Instant::now());
        let unbroken = last.filter(|last| last.id <= id && seen_at - last.seen_at < *WRAP_TIME);
        *last = Some(Self {
            id,
            seen_at,
            rising_since: unbroken.map_or(seen_at, |last| last.rising_since),
        });
        *last
    }
}

fn has_marked(mut seen: i32, mut since: Instant, mark: &str) -> bool {
    // A daemon may start a child and exit during the scan, so the scan repeats until there are no
    // new ids. A busy machine always has new ids, but a few passes take longer than any daemon
    // needs to start.
    for _ in 0..8 {
        let Some(Newest {
            id: newest,
            seen_at,
            rising_since,
        }) = Newest::read()
        else {
            return !marked_groups(mark).is_empty();
        };
        let may_have_wrapped = since < rising_since && seen_at - since >= *WRAP_TIME;
        let found = if may_have_wrapped || !(0..MOST_TRIED).contains(&(newest - seen)) {
            !marked_groups(mark).is_empty()
        } else if newest == seen {
            break;
        } else {
            let mut ids = (seen + 1..=newest).filter_map(Pid::from_raw);
            ids.any(|id| could_be_an_orphan(id) && is_marked(&folder_of(id), mark))
        };
        if found {
            return true;
        }
        // The time is counted from the end of the scan, so that a slow scan does not trigger
        // another.
        (seen, since) = (newest, Instant::now());
    }
    false
}

/// Most new ids are gone already, or belong to the commands of other steps.
fn could_be_an_orphan(id: Pid) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    // The first process of a container becomes the parent of every orphan.
    let is_own_command = || !getpid().is_init() && waitid(WaitId::Pid(id), peek).is_ok();
    test_kill_process(id) != Err(Errno::SRCH) && !is_own_command()
}

fn folder_of(id: Pid) -> PathBuf {
    format!("/proc/{}", id.as_raw_pid()).into()
}

fn kernel_setting(name: &str) -> Option<File> {
    File::open(format!("/proc/sys/kernel/{name}")).ok()
}

/// The value that a file of `/proc/sys` has now.
fn number_in(file: &File) -> Option<i32> {
    let mut text = [0; 16];
    let length = file.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
}

/// What `/proc/ID/stat` says of a process that is not a zombie.
struct Living {
    group: i32,
    /// It is inside `execve`, and its new environment cannot be read yet.
    is_loading: bool,
}

impl Living {
    fn read(folder: &Path) -> Option<Self> {
        let stat = std::fs::read(folder.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name may hold anything. The fields after it are numbered as in proc(5), from 3.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3).copied();
        let (state, group, memory, end_of_code) = (field(3)?, field(5)?, field(23)?, field(27)?);
        (state != "Z" && state != "X").then_some(Self {
            group: group.parse().ok()?,
            // The kernel records the address of the code only after it has set up the environment.
            is_loading: memory != "0" && end_of_code == "0",
        })
    }
}

fn is_marked(folder: &Path, mark: &str) -> bool {
    let environment = || std::fs::read(folder.join("environ"));
    let mut read = environment();
    if read.as_ref().is_ok_and(Vec::is_empty) {
        for _ in 0..1000 {
            if !Living::read(folder).is_some_and(|process| process.is_loading) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        read = environment();
    }
    let wanted = format!("{MARK}={mark}");
    read.is_ok_and(|all| {
        all.split(|byte| *byte == 0)
            .any(|one| one == wanted.as_bytes())
    })
}

/// Each process that is not a zombie, as its folder in `/proc` and its group.
fn living() -> Option<impl Iterator<Item = (PathBuf, i32)>> {
    let entries = std::fs::read_dir("/proc").ok()?.flatten();
    Some(entries.filter_map(|entry| {
        let folder = entry.path();
        Living::read(&folder).map(|process| (folder, process.group))
    }))
}

/// The process groups that have a process with this marker in its environment.
pub(super) fn marked_groups(mark: &str) -> Vec<i32> {
    // Under `kubectl exec` our group's leader is outside the namespace, and `getpgrp` would panic.
    let own = Living::read(Path::new("/proc/self")).map_or(0, |own| own.group);
    living()
        .into_iter()
        .flatten()
        .filter(|(folder, group)| *group > 1 && *group != own && is_marked(folder, mark))
        .map(|(_, group)| group)
        .collect()
}

/// Zombies do not count. They still accept signals, and in a container they may never be reaped.
pub(super) fn is_alive(group: i32) -> bool {
    Pid::from_raw(group).is_some_and(|pid| test_kill_process_group(pid).is_ok())
        && living().is_none_or(|mut all| all.any(|(_, own)| own == group))
}
