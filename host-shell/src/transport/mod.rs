//! Transports turn a job into connected queues and registered memory. Each hands kernels the same
//! kind of rings and doorbells, so device code cannot tell them apart.

mod choice;
#[cfg(feature = "verbs")]
pub(crate) mod direct;
#[cfg(feature = "verbs")]
mod proxy;
mod shared;
mod soft;
mod target;
#[cfg(feature = "verbs")]
pub(crate) mod verbs;
pub(crate) mod wire;

pub(crate) use choice::{NO_VERBS, connect, together};
pub(crate) use shared::{Locator, SharedMemory};
pub use soft::Fault;
pub(crate) use soft::port::Plan;
pub(crate) use target::{Target, Turns};

use crate::gpu::{Gpu, Memory};
use crate::job::Job;
use crate::{Access, Error, Rank, Region, Result};
use std::fmt;
use std::sync::Arc;
use wavebell_core::raw::{CqNumber, Depth, Position, Psn, RegionRecord};
use wavebell_core::{QpNumber, Status};

/// How requests travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportKind {
    /// A CPU thread plays the NIC, between the ranks of one machine.
    Soft,
    /// A CPU thread posts the kernel's requests to any NIC, through libibverbs.
    Proxy,
    /// The NIC reads the kernel's rings itself.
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

/// What a rank's NICs have done so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The send requests carried out on each NIC.
    pub wqes_by_nic: Vec<u64>,
    /// The send doorbells seen. Of two that come between looks at a register, only one is.
    pub doorbells: u64,
    /// The bytes moved.
    pub bytes: u64,
    /// The highest count of entries that a send queue has reached, not wrapped.
    pub end_index: u64,
}

impl Counts {
    /// The send requests carried out.
    pub fn wqes(&self) -> u64 {
        self.wqes_by_nic.iter().sum()
    }
}

/// A queue pair of this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QpId {
    pub peer: Rank,
    pub index: u32,
}

impl QpId {
    /// The error for one that is not connected.
    pub fn unknown(self) -> Error {
        Error::setting("qp", format!("there is no QP {} to rank {}", self.index, self.peer))
    }
}

/// Where a kernel finds a work queue and its CQ. Addresses are the device's.
#[derive(Clone, Copy)]
pub(crate) struct QueueParts {
    pub ring: u64,
    pub depth: Depth,
    pub table: u64,
    pub doorbell: u64,
    pub record: u64,
    pub cq: u64,
    pub cq_depth: Depth,
    pub cq_bell: u64,
    pub cq_number: CqNumber,
}

/// A connected queue pair.
#[derive(Clone, Copy)]
pub(crate) struct QpParts {
    pub number: QpNumber,
    pub mtu: u32,
    /// Where its rings start.
    pub position: Position,
    pub psn: Psn,
    pub send: QueueParts,
    pub receive: QueueParts,
}

/// The first failure that a NIC itself saw on a queue pair.
#[derive(Clone, Debug)]
pub(crate) struct NicFault {
    pub qp: QpId,
    /// What it reports to the kernel, if it still answers.
    pub status: Option<Status>,
    /// The real NIC's own code for that.
    pub syndrome: Option<u32>,
    /// What was wrong, if it knows more than the status says.
    pub detail: Option<String>,
    /// Whether the failure began at the peer.
    pub echo: bool,
}

pub(crate) trait Transport: Send + Sync {
    fn kind(&self) -> TransportKind;

    /// The queue pair's parts, if it is connected.
    fn parts(&self, qp: QpId) -> Option<QpParts>;

    /// `len` zeroed bytes, as near the kernels as this transport can reach.
    fn alloc(&self, gpu: &Gpu, len: usize) -> Result<Memory> {
        Memory::on_host(gpu, len)
    }

    /// Registers `memory` as this rank's part of `region`, together with all ranks. Returns a record
    /// for each rank and NIC.
    fn register(
        &self,
        job: &Job,
        region: Region,
        memory: &Arc<Memory>,
        access: Access,
    ) -> Result<Vec<RegionRecord>>;

    /// Makes the region's keys invalid.
    fn deregister(&self, region: Region);

    /// Says whether a kernel is running.
    fn set_busy(&self, busy: bool);

    /// Waits until everything that has been rung is done, or is waiting for a peer.
    fn settle(&self);

    /// [`Self::settle`] at the end of a launch, unless requests are meant to outlive that.
    fn finish_launch(&self) {
        self.settle();
    }

    /// Copies from the device's `address`, which lies in a ring or a CQ of [`Self::parts`].
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;

    /// Stops this end of a connected queue pair for good, and makes another in its place. Returns
    /// the number that the peer needs. No kernel uses its parts from now on, until `rejoin`.
    fn renew(&self, qp: QpId) -> Result<QpNumber>;

    /// Connects the new end, once the peer has renewed its own, and forgets the old one's faults.
    fn rejoin(&self, qp: QpId, theirs: QpNumber) -> Result<()>;

    /// Puts every queue pair into the error state, so that kernels' waits end.
    fn cancel(&self);

    /// The failures seen so far, oldest first.
    fn faults(&self) -> Vec<NicFault>;

    fn counts(&self) -> Option<Counts>;
}
