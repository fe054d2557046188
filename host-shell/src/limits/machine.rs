//! What this machine can give a job, and what a job takes. Not a stable interface.

use crate::Config;
use crate::transport::Plan;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::path::Path;
use wavebell_core::raw::{QpRecord, TraceEvent};

/// The number after `name`, at the start of a line of the file.
fn field(path: &Path, name: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// How shared memory that is in use counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shared {
    Used,
    Free,
}

/// What the limits of this process's control groups leave, in either version of those. Cached
/// files do not count as used, since they give way.
fn left_by_groups(root: &Path, shared: Shared) -> Option<u64> {
    let groups = std::fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let left = |line: &str| {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (mount, limit, used) = match controllers {
            "" => ("", "memory.max", ["anon ", "shmem "]),
            "memory" => ("memory", "memory.limit_in_bytes", ["total_rss ", "total_shmem "]),
            _ => return None,
        };
        // A container has its own group at the mount, whatever the path says.
        let levels = Path::new(group.trim_start_matches('/')).ancestors();
        let left = |level| {
            let folder = root.join("sys/fs/cgroup").join(mount).join(level);
            let most = field(&folder.join(limit), "")?;
            let used = &used[..if shared == Shared::Used { 2 } else { 1 }];
            let used = used.iter().filter_map(|name| field(&folder.join("memory.stat"), name));
            Some(most.saturating_sub(used.sum()))
        };
        levels.filter_map(left).min()
    };
    groups.lines().filter_map(left).min()
}

/// How many more bytes this process's machine and its control groups can give.
pub fn available_memory() -> Option<u64> {
    room(Shared::Used)
}

pub(super) fn room(shared: Shared) -> Option<u64> {
    let kib = |name| field(Path::new("/proc/meminfo"), name);
    let reclaimed = kib("Shmem:").filter(|_| shared == Shared::Free).unwrap_or(0);
    let free = kib("MemAvailable:").map(|free| (free + reclaimed) << 10);
    free.into_iter().chain(left_by_groups(Path::new("/"), shared)).min()
}

/// The most bytes that a process may map, if that is limited.
pub fn address_space() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// The bytes of one rank's rings to `peers` of `ranks` ranks, and those of its other state.
pub fn queue_bytes(config: &Config, ranks: u32, peers: u32) -> [u64; 2] {
    let rings = Plan::new(config).segment_len(peers as usize * config.qps as usize);
    // The host has a copy of each for a while.
    let records = ranks as usize * config.qps as usize * size_of::<QpRecord>();
    let events = config.trace.as_ref().map_or(0, |_| config.trace_events.next_power_of_two());
    [rings, 2 * (records + events as usize * size_of::<TraceEvent>())].map(|bytes| bytes as u64)
}

/// The limit that a refusal of the system comes from, if it comes from one.
pub(crate) fn limit_behind(error: &io::Error) -> Option<&'static str> {
    match error.raw_os_error()? {
        libc::EMFILE | libc::ENFILE => Some("file descriptors (ulimit -n)"),
        libc::ENOMEM => Some("memory or address space (ulimit -v)"),
        libc::EAGAIN => Some("threads (ulimit -u) or address space (ulimit -v)"),
        _ => None,
    }
}

/// What to add to the text of such a refusal.
pub(crate) fn advice(error: &io::Error) -> String {
    limit_behind(error).map_or(String::new(), |limit| format!("; the job needs more {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        left_by_groups(root.path(), Shared::Used)
    }

    #[test]
    fn the_tightest_group_above_the_process_counts_in_either_version() {
        let second = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 100\nfile 700\nshmem 50\n"),
            ("sys/fs/cgroup/memory.max", "5000\n"),
        ];
        assert_eq!((left(&second), left(&second[..2])), (Some(850), None));
        let first_in_a_container = [
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/not/seen/here\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 300\ntotal_shmem 100\n"),
        ];
        assert_eq!(left(&first_in_a_container), Some(600));
    }
}
