//! Transports turn a job into connected queues and registered memory. Each hands kernels the same
//! kind of rings and doorbells, so device code cannot tell them apart.

mod choice;
#[cfg(feature = "verbs")]
pub(crate) mod direct;
#[cfg(feature = "verbs")]
mod nics;
#[cfg(feature = "verbs")]
mod proxy;
mod rings;
mod soft;

pub(crate) use choice::connect;
pub(crate) use rings::RingLayout;

use crate::gpu::Gpu;
use crate::job::Job;
use crate::limits::{MAX_BUFFERS, MAX_CHECKED_ARRAYS};
use crate::memory::Memory;
use crate::{Access, Config, Error, Family, NicHandler, Rank, Result, TransportKind};
use std::sync::Arc;
use wavebell_core::raw::{CqNumber, Depth, Position, Psn, RegionRecord};
use wavebell_core::{QpNumber, Status};

/// What a rank's NICs have done so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The send requests executed on each NIC.
    pub wqes_by_nic: Vec<u64>,
    /// The send doorbells seen. Several that are rung between two polls of a register count as one.
    pub doorbells: u64,
    /// The bytes moved.
    pub bytes: u64,
    /// The highest producer index of any send queue, without wrapping.
    pub end_index: u64,
    bytes_by_peer: std::collections::BTreeMap<Rank, u64>,
}

impl Counts {
    /// The bytes that requests to `peer` have moved.
    pub fn bytes_with(&self, peer: Rank) -> u64 {
        self.bytes_by_peer.get(&peer).copied().unwrap_or(0)
    }

    /// Counts a request to `peer` that `nic` has executed.
    fn add(&mut self, nic: usize, peer: Rank, bytes: u32) {
        self.wqes_by_nic[nic] += 1;
        self.bytes += u64::from(bytes);
        *self.bytes_by_peer.entry(peer).or_default() += u64::from(bytes);
    }

    /// The send requests executed on all NICs.
    pub fn wqes(&self) -> u64 {
        self.wqes_by_nic.iter().sum()
    }
}

/// The number of a memory region (MR), which is the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct MrId(pub u32);

impl MrId {
    /// That of the word which takes unwanted results. Kernels cannot look it up.
    pub const SINK: Self = Self(MAX_BUFFERS + MAX_CHECKED_ARRAYS + 1);
}

/// Whether NICs of this family may place a write before earlier ones. mlx5 does so with adaptive
/// routing, and keeps only atomics and messages behind earlier writes.
fn reorders_writes(family: Family) -> bool {
    family == Family::Mlx5
}

/// A queue pair of this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QpId {
    pub peer: Rank,
    pub index: u32,
}

impl QpId {
    /// The error for a queue pair that is not connected.
    pub fn unknown(self) -> Error {
        Error::setting("qp", format!("there is no QP {} to rank {}", self.index, self.peer))
    }
}

/// Where a kernel finds a work queue and its CQ. Addresses are the device's.
#[derive(Clone, Copy)]
pub(crate) struct QueueResources {
    pub ring: u64,
    pub depth: Depth,
    pub table: u64,
    pub doorbell: u64,
    pub record: u64,
    pub cq: u64,
    pub cq_depth: Depth,
    pub cq_doorbell: u64,
    pub cq_number: CqNumber,
}

/// A connected queue pair.
#[derive(Clone, Copy)]
pub(crate) struct QpResources {
    pub number: QpNumber,
    pub mtu: u32,
    /// The initial producer index of its rings.
    pub position: Position,
    pub psn: Psn,
    pub send: QueueResources,
    pub receive: QueueResources,
}

impl QpResources {
    /// Those of a queue pair that no NIC has, on which kernels only wait for the peer's signals.
    pub const WITHOUT_RINGS: Self = {
        let queue = QueueResources {
            ring: 0,
            // Every family allows this depth.
            depth: Depth(256),
            table: 0,
            doorbell: 0,
            record: 0,
            cq: 0,
            cq_depth: Depth(512),
            cq_doorbell: 0,
            cq_number: CqNumber(0),
        };
        let (number, position, psn) = (QpNumber(0), Position(0), Psn(0));
        Self { number, mtu: 4096, position, psn, send: queue, receive: queue }
    };

    pub fn has_rings(&self) -> bool {
        self.send.cq != 0
    }
}

/// The first failure that a NIC itself saw on a queue pair.
#[derive(Clone, Debug)]
pub(crate) struct NicFault {
    pub qp: QpId,
    /// The status that it reports to the kernel, unless it has stopped answering.
    pub status: Option<Status>,
    /// The vendor's syndrome, from a real NIC.
    pub syndrome: Option<u32>,
    /// What was wrong, if it knows more than the status says.
    pub detail: Option<String>,
    /// Whether the failure began at the peer.
    pub echo: bool,
}

/// Lets the host post to a queue whose rings only the NIC reads.
pub(crate) trait HostAccess {
    /// Copies to the device's `address`, which lies in a ring or is a doorbell record.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Stores `word` in a doorbell register of `qp`, which kernels have at `address`.
    fn write_register(&self, qp: QpId, address: u64, word: u64) -> Result<()>;

    /// Puts a queue pair into the error state, in which the NIC flushes its requests.
    fn stop(&self, qp: QpId);
}

pub(crate) trait Transport: Send + Sync {
    fn kind(&self) -> TransportKind;

    /// Whether kernels' doorbells go to a NIC's registers, or to a thread of the host.
    fn nic_handler(&self) -> NicHandler {
        NicHandler::Cpu
    }

    /// What the user should be told of how it was set up.
    fn notes(&self) -> &[String] {
        &[]
    }

    /// The addresses of a queue pair's rings and doorbells, if it is connected.
    fn resources(&self, qp: QpId) -> Option<QpResources>;

    /// Allocates `len` zeroed bytes: in GPU memory if this transport can reach it, else on the
    /// host.
    fn alloc(&self, gpu: &Gpu, len: usize) -> Result<Memory> {
        Memory::on_host(gpu, len)
    }

    /// Registers `memory` as this rank's part of `region`, together with all ranks. Returns a record
    /// for each rank and NIC.
    fn register(
        &self,
        job: &Job,
        region: MrId,
        memory: &Arc<Memory>,
        access: Access,
    ) -> Result<Vec<RegionRecord>>;

    /// Makes the region's keys invalid.
    fn deregister(&self, region: MrId);

    /// The device's address for the words through which kernels ask for a flush of the NICs' writes,
    /// or 0 if they need none.
    fn flush_words(&self) -> u64 {
        0
    }

    /// Tells the transport whether a kernel may be running, and so whether to poll eagerly.
    fn set_busy(&self, busy: bool);

    /// Waits until every request whose doorbell has been rung is done, or is being retried. Returns
    /// the queue pairs that retry one, each with the status that it would fail with.
    fn drain(&self) -> Vec<(QpId, Status)>;

    /// On the direct transport, what the runtime needs to drain the queues itself.
    fn host_access(&self) -> Option<&dyn HostAccess> {
        None
    }

    /// [`Self::drain`] at the end of a launch, unless requests are meant to outlive that.
    fn finish_launch(&self) {
        self.drain();
    }

    /// Copies from the device's `address`, which lies in a ring or a CQ of [`Self::resources`].
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// Stops this end of a connected queue pair for good, and creates another in its place. Returns
    /// the number that the peer needs. No kernel uses the queue pair from now until `connect_qp`.
    fn recreate_qp(&self, qp: QpId) -> Result<QpNumber>;

    /// Connects the new end once the peer has recreated its own, and forgets the old end's faults.
    fn connect_qp(&self, qp: QpId, theirs: QpNumber) -> Result<()>;

    /// Destroys the ends that `recreate_qp` has stopped. No kernel uses their rings any more.
    fn release_stopped_qps(&self) {}

    /// Puts every queue pair into the error state, so that kernels' waits end.
    fn cancel(&self);

    /// The failures seen so far, oldest first.
    fn faults(&self) -> Vec<NicFault>;

    fn counts(&self) -> Option<Counts>;
}

/// A direct queue pair that is connected to itself, for a kernel to try.
#[cfg_attr(not(feature = "verbs"), allow(dead_code))]
pub(crate) struct Loopback<'a> {
    pub qp: QpResources,
    pub nic_handler: NicHandler,
    pub flush_words: u64,
    /// At least five registered words of the GPU's memory, and their keys.
    pub memory: &'a Memory,
    pub record: RegionRecord,
}

/// Has a kernel put and get on a queue pair. It is `None` if the GPU's code has no such kernel.
pub(crate) type QueueCheck<'a> = Option<&'a dyn Fn(&Loopback<'_>) -> Result<()>>;

/// An attempt to connect with one transport, which all ranks make together.
struct Attempt<'a> {
    job: &'a Job,
    gpu: &'a Gpu,
    config: &'a Config,
    /// The peers, in ascending order.
    peers: &'a [Rank],
    #[cfg_attr(not(feature = "verbs"), allow(dead_code))]
    check: QueueCheck<'a>,
    /// Whether another transport will be tried after this one.
    may_fail: bool,
}

impl Attempt<'_> {
    /// Takes the result of a step that each rank has made alone. If another transport may still be
    /// tried, a failure on one rank fails all, so that all give up at the same step.
    fn agree<T>(&self, result: Result<T>) -> Result<T> {
        if !self.may_fail || result.as_ref().is_err_and(Error::is_usage) {
            return result;
        }
        let failure = self.job.first_failure(&result)?;
        failure.map_or(result, Err).map_err(|error| Error::Transport(error.to_string()))
    }
}
