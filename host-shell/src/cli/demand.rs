//! Refusing a job that this machine cannot hold, before any rank takes memory.

use super::problem::{Problem, Result};
use wavebell::limits::machine;
use wavebell::{Config, GpuKind};

/// What a process takes before it has a queue or a buffer, with its threads' stacks.
const PROCESS: u64 = 4 << 20;
const ADDRESSES: u64 = 96 << 20;

/// About how many bytes a program needs, besides its queues.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The flags that make it large.
    pub flags: &'static str,
    /// Each rank's registered buffers.
    pub buffers: u64,
    /// What else each rank holds.
    pub private: u64,
    /// What one rank holds for the whole job.
    pub once: u64,
    /// The most peers of a rank, as a rule.
    pub peers: u32,
}

impl Demand {
    /// That of ranks which are all connected, and hold only these `buffers`.
    pub fn of(flags: &'static str, buffers: u64) -> Self {
        Self { flags, buffers, private: 0, once: 0, peers: u32::MAX }
    }

    /// That of a benchmark between two ranks, with requests of these `sizes`.
    pub fn of_pair(sizes: &[u64]) -> Self {
        let size = sizes.iter().copied().max().unwrap_or(0);
        Self { private: size, once: 2 * size, peers: 1, ..Self::of("--sizes", 2 * size) }
    }

    /// `here` of the job's `ranks` are on this machine. A GPU's own memory is not counted.
    pub fn check(self, config: &Config, gpu: GpuKind, ranks: u32, here: u32) -> Result<()> {
        let peers = self.peers.min(ranks);
        let [rings, records] = machine::queue_bytes(config, ranks, peers).map(u128::from);
        let buffers = if gpu == GpuKind::Cpu { self.buffers.into() } else { 0u128 };
        let (private, once) = (u128::from(self.private), u128::from(self.once));
        let check = |queues: u128, data: u128, free: Option<u64>, what: &str, limit: &str| {
            let Some(free) = free.filter(|&free| queues + data > free.into()) else {
                return Ok(());
            };
            let flags = if data > queues { self.flags } else { "--queue-depth, --qps" };
            let (needed, free) = ((queues + data) >> 20, free >> 20);
            Err(Problem::usage(format_args!(
                "{flags}, --ranks: {what} about {needed} MiB, and {limit} {free} MiB"
            )))
        };
        let (each, all) = (rings + records + u128::from(PROCESS), u128::from(here));
        let data = all * (buffers + private) + once;
        check(
            all * each,
            data,
            machine::available_memory(),
            "the job needs",
            "this machine can give",
        )?;
        // The soft NIC maps its peers' queues and buffers too.
        let mapped = u128::from(peers.saturating_add(1).min(here));
        let (queues, data) = (mapped * rings + records, mapped * buffers + private + once);
        let limit = "the address space (ulimit -v) is";
        check(queues + u128::from(ADDRESSES), data, machine::address_space(), "a rank maps", limit)
    }
}
