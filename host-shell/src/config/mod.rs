//! The settings of a [`Context`](crate::Context) or a [`Fabric`](crate::Fabric).

mod fault;
mod link;
mod name_list;
pub mod settings;

pub use fault::Fault;
pub use link::{LinkOptions, NicHandler};
pub(crate) use name_list::NameList;

use crate::limits::{
    MAX_BUFFERS, MAX_NICS, MAX_QPS, MAX_QPS_PER_RANK, MAX_START_INDEX, MAX_TIMEOUT,
    MAX_TRACE_EVENTS,
};
use crate::{Error, Family, Rank, Result};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;
use wavebell_core::raw::{Depth, Format};
use wavebell_core::with_nic;

/// How requests travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportKind {
    /// A CPU thread emulates the NIC, between the ranks of one machine.
    Soft,
    /// A CPU thread posts the kernel's requests to any NIC, through libibverbs.
    Proxy,
    /// The NIC reads the kernel's rings itself, as in NVSHMEM's IBGDA.
    Direct,
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Soft => "soft",
            Self::Proxy => "proxy",
            Self::Direct => "direct",
        })
    }
}

/// Which of a rank's peers get queue pairs on the NIC.
///
/// Anything but [`Full`](Self::Full) applies only with [peer memory](Config::peer_memory), and if all
/// hosts have equally many ranks with consecutive numbers. Any other job is connected fully.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Connections {
    /// All of them.
    #[default]
    Full,
    /// Those on other hosts. That serves puts, gets, [`Signal::Set`](crate::Signal::Set), waits,
    /// collectives, MoE and halos. Within a host, a call that needs the NIC fails its queue pair with
    /// [`Refusal::NoSuchQp`](crate::Refusal::NoSuchQp): any request on a `Qp`, and an atomic or a
    /// `Signal::Add` unless the job has one host whose GPUs take each other's atomics.
    Remote,
    /// As `Remote`, but on each other host only the rank with the same number there is a peer at all.
    Rail,
}

/// The settings of a rank's queues. All ranks give the same, except for `peers`, `timeout` and
/// `faults`.
///
/// ```
/// let mut config = wavebell::Config::default();
/// config.nic = wavebell::Family::Bnxt;
/// config.faults.push("jitter,seed=7".parse()?);
/// # Ok::<(), wavebell::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How requests travel. The default is what `WAVEBELL_TRANSPORT` names, or else the first of
    /// direct, proxy and soft that works on all ranks. A named transport never falls back.
    pub transport: Option<TransportKind>,
    /// If no transport is named, rank 0 calls this with the one that was chosen and the reason.
    /// With real NICs it also says which of NCCL's variables apply, and why the CPU rings doorbells.
    pub announce: Option<fn(&str)>,
    /// Which real NICs to use, and how. Ranks may differ in it.
    pub link: LinkOptions,
    /// The NIC family. The default is that of this machine's NICs, or else mlx5.
    pub nic: Family,
    /// The entries in a send queue's ring, from 2 to the NIC's limit. It is rounded up to a power
    /// of two, and for bnxt to 256. The default is 256.
    pub queue_depth: u32,
    /// The entries in a receive queue's ring, rounded in the same way. The default is 64.
    pub receive_depth: u32,
    /// The queue pairs to each peer. The default is 1.
    pub qps: u32,
    /// The NICs of each rank. Queue pair `q` is on NIC `q % nics`. The default is 1.
    pub nics: u32,
    /// The ranks to connect to, besides those that name this one. By default it is all of them,
    /// this one too.
    pub peers: Option<Vec<Rank>>,
    /// Whether one-sided calls between the ranks of a host use loads and stores in each other's
    /// memory, instead of the NIC. The default is false.
    pub peer_memory: bool,
    /// Which peers get queue pairs on the NIC. By default all do.
    pub connections: Connections,
    /// How long a kernel's wait may pass without progress. The default is 10 s.
    pub timeout: Duration,
    /// Starts the soft NIC's queues as if this many requests had completed.
    pub start_index: u64,
    /// The faults to inject into the soft NIC. If this is empty, they come from `WAVEBELL_FAULT`,
    /// which has `;` between them.
    pub faults: Vec<Fault>,
    /// Where to write a timeline of posts, doorbells, completions and waits, which Perfetto opens.
    /// Each rank adds its part when its fabric ends. A GPU's code must be built
    /// [for tracing](crate::build::Source::traced).
    pub trace: Option<PathBuf>,
    /// How many of a rank's newest events the timeline has, rounded up to a power of two. Each takes
    /// 40 bytes until then. The default is 65,536.
    pub trace_events: u32,
    /// The most buffers at one time. The table in which kernels look them up is reserved when
    /// connecting, with 32 bytes for each buffer, rank and NIC. The default is the limit, 4,096.
    pub max_buffers: u32,
    /// Whether this rank's queue pairs are aborted as soon as another rank is known to have died or
    /// failed, so that kernels do not wait for their timeout. By default a `Context` does so. A
    /// `Fabric` does not, and its kernels go on with the other ranks.
    pub abort_on_rank_failure: Option<bool>,
}

impl Config {
    /// The defaults for a NIC family. [`Config::default`] takes the family of this machine.
    pub(crate) fn for_family(nic: Family) -> Self {
        Self {
            transport: None,
            announce: None,
            link: LinkOptions::default(),
            nic,
            queue_depth: 256,
            receive_depth: 64,
            qps: 1,
            nics: 1,
            peers: None,
            peer_memory: false,
            connections: Connections::Full,
            timeout: Duration::from_secs(10),
            start_index: 0,
            faults: Vec::new(),
            trace: None,
            trace_events: 1 << 16,
            max_buffers: MAX_BUFFERS,
            abort_on_rank_failure: None,
        }
    }
}

pub(crate) fn within<T: PartialOrd + fmt::Debug>(
    name: &'static str,
    value: T,
    least: T,
    most: T,
) -> Result<()> {
    if value < least || value > most {
        return Err(Error::setting(
            name,
            format!("must be from {least:?} to {most:?}, not {value:?}"),
        ));
    }
    Ok(())
}

impl Config {
    /// Refuses what a job of `ranks` ranks cannot have, as connecting would.
    pub fn check(&self, ranks: u32) -> Result<()> {
        self.resolved(ranks).map(drop)
    }

    /// These settings with the environment's filled in, once they have passed the check.
    pub(crate) fn resolved(&self, ranks: u32) -> Result<Self> {
        let config = self.with_environment()?;
        config.check_values(ranks).map(|()| config)
    }

    fn check_values(&self, ranks: u32) -> Result<()> {
        let deepest = self.depths().1;
        within("queue-depth", self.queue_depth, 2, deepest)?;
        within("receive-depth", self.receive_depth, 2, deepest)?;
        within("nics", self.nics, 1, MAX_NICS)?;
        within("qps", self.qps, 1, MAX_QPS.min(MAX_QPS_PER_RANK / ranks.max(1)))?;
        within("timeout", self.timeout, Duration::from_millis(1), MAX_TIMEOUT)?;
        within("start-index", self.start_index, 0, MAX_START_INDEX)?;
        within("trace-events", self.trace_events, 1, MAX_TRACE_EVENTS)?;
        within("max-buffers", self.max_buffers, 2, MAX_BUFFERS)?;
        self.link.check()?;
        match self.transport {
            Some(real @ (TransportKind::Proxy | TransportKind::Direct))
                if !self.faults.is_empty() =>
            {
                return Err(Error::setting("fault", format!("it is for the soft NIC, not {real}")));
            }
            Some(TransportKind::Direct) if self.start_index != 0 => {
                return Err(Error::setting("start-index", "direct queues start at 0"));
            }
            _ => {}
        }
        let exists = |name, rank: Rank| match rank.0 < ranks {
            true => Ok(()),
            false => {
                Err(Error::setting(name, format!("a job of {ranks} ranks has no rank {rank}")))
            }
        };
        self.peers.iter().flatten().try_for_each(|&peer| exists("peers", peer))?;
        for &fault in &self.faults {
            fault.trigger().map_or(Ok(()), |(rank, _)| exists("fault", rank))?;
            if let Fault::Status { status, .. } = fault
                && !wavebell_wire::of(self.nic).can_report(status)
            {
                return Err(Error::setting(
                    "fault",
                    format!("{} cannot fail with {}", self.nic, status.name()),
                ));
            }
        }
        Ok(())
    }

    fn depths(&self) -> (u32, u32) {
        with_nic!(self.nic, N => N::DEPTHS)
    }

    fn ring(&self, depth: u32) -> Depth {
        let (least, most) = self.depths();
        Depth(depth.clamp(least, most).next_power_of_two())
    }

    pub(crate) fn send_ring(&self) -> Depth {
        self.ring(self.queue_depth)
    }

    pub(crate) fn receive_ring(&self) -> Depth {
        self.ring(self.receive_depth)
    }

    pub(crate) fn nic_of(&self, qp: u32) -> u32 {
        qp % self.nics
    }

    pub(crate) fn has_jitter(&self) -> bool {
        self.faults.iter().any(|fault| matches!(fault, Fault::Jitter { .. }))
    }

    pub(crate) fn injects_failures(&self) -> bool {
        self.faults.iter().any(|fault| fault.trigger().is_some())
    }

    /// The settings on which all ranks must agree.
    pub(crate) fn common(&self) -> [(&'static str, u64); 11] {
        [
            ("transport", self.transport.map_or(u64::MAX, |kind| kind as u64)),
            ("nic", self.nic as u64),
            ("queue-depth", self.send_ring().0.into()),
            ("receive-depth", self.receive_ring().0.into()),
            ("qps", self.qps.into()),
            ("nics", self.nics.into()),
            ("peer-memory", self.peer_memory.into()),
            ("connections", self.connections as u64),
            ("start-index", self.start_index),
            ("max-buffers", self.max_buffers.into()),
            ("trace", self.trace.is_some().into()),
        ]
    }
}
