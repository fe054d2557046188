//! GPU-initiated RDMA (IBGDA): the library that is compiled into kernels.
//!
//! A kernel is a function of a [`Net`]. From it the kernel takes queue pairs ([`Qp`]), builds the
//! NIC's work queue entries, rings its doorbell and polls its completions, on an AMD GPU, an
//! NVIDIA GPU or the CPU. The `wavebell` crate makes the queues and launches the kernel.
//!
//! ```
//! use wavebell_core::{Net, Nic, Rank, Region, Result, kernel};
//!
//! /// Copies this rank's `data` into the same buffer of rank 0.
//! fn report<N: Nic>(net: Net<N>, data: Region) -> Result<()> {
//!     let qp = net.qp(Rank(0), 0)?;
//!     qp.put(qp.remote(data)?, qp.local(data)?)?;
//!     qp.quiet()
//! }
//! kernel!(pub Report = report(Region));
//! ```
#![no_std]
#![cfg_attr(target_arch = "amdgpu", feature(stdarch_amdgpu))]
#![cfg_attr(target_arch = "nvptx64", feature(asm_experimental_arch, link_llvm_intrinsics))]
#![cfg_attr(
    any(target_arch = "amdgpu", target_arch = "nvptx64"),
    feature(allow_internal_unstable),
    allow(internal_features)
)]

mod arch;
mod collective;
mod compute;
mod deadline;
mod diagnostics;
mod error;
pub mod float;
pub mod halo;
mod handle;
mod ids;
mod kernel;
mod launch;
pub mod layout;
mod memory;
pub mod moe;
mod net;
mod nic;
mod queue;
mod queue_check;
mod racy;
mod request;
mod scope;
mod sdma;
mod shmem;
mod signature;
mod span;
mod sym;
mod view;
mod view_signal;

pub use arch::{Word, global_ptr, unrolled};
pub use collective::{Channel, Collective, Team};
pub use compute::{AtomicRef, Integer, Scalar, SharedArray, Wave};
pub use error::{Error, ErrorKind, Refusal, Result, Wait};
pub use handle::Handle;
pub use ids::{Address, LocalKey, QpNumber, Rank, RemoteKey};
pub use kernel::Kernel;
pub use memory::{Memory, Region};
pub use moe::Reduce;
pub use net::Net;
pub use nic::{Bnxt, Family, Ionic, Mlx5, Nic, Status};
pub use queue::{Owned, Qp, Received, Shared, Sharing, Signal, Ticket, WorkRing};
pub use request::{MAX_MESSAGE, Masked, Request};
pub use scope::{Items, Scope};
pub use sdma::{Mapped, Sdma};
pub use shmem::{Atomic, AtomicWord, Compare, Peer};
pub use span::{Local, Remote, Span};
pub use sym::Sym;
pub use view::View;

/// What the host library and the [`kernel!`] macro share with this crate. It changes with any
/// release, so the two crates go together at one version.
#[doc(hidden)]
pub mod raw {
    #[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
    pub use crate::arch::cpu::{CpuThread, Scheduler};
    pub use crate::arch::{SHARED_ARRAYS, SHARED_BYTES, Slot, Thread, uniform64};
    pub use crate::collective::{schedule::Schedule, stage::Step};
    pub use crate::deadline::TimeoutWords;
    #[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
    pub use crate::diagnostics::observe_bounds;
    pub use crate::diagnostics::{Diagnostics, LineHeader, Printable, Value};
    pub use crate::handle::{HandleRecord, constant, handle_at, net_of};
    pub use crate::ids::{CqNumber, Position, Psn};
    pub use crate::kernel::{Parameters, RELEASE_SYMBOL, enter};
    pub use crate::launch::LaunchRecord;
    pub use crate::memory::RegionRecord;
    pub use crate::net::{NetRecord, Paths};
    pub use crate::nic::{
        Completion, CqeBytes, Depth, Doorbell, Entry, Format, KnownFamily, NonCompletion, Place,
        Side, Wqe,
    };
    pub use crate::queue::record::{
        Counters, Layout, Placement, Progress, QpRecord, QueueRecord, Reserved,
    };
    pub use crate::queue::trace::{Activity, TraceEvent, TraceHeader};
    pub use crate::queue::{FlushWords, mark_image, mark_words};
    pub use crate::queue_check::{CheckedWords, wavebell_check_queue};
    pub use crate::racy::copy as racy_copy;
    pub use crate::sdma::packet::Entry as SdmaEntry;
    pub use crate::sdma::ring::{SdmaLayout, SdmaRecord};
    pub use crate::shmem::words::{Wanted, Words};
    pub use crate::signature::Signature;
}
