//! GPU-initiated RDMA: the host library.
//!
//! The host starts ranks, connects their queues, registers memory and launches kernels. The
//! kernels, written with [`wavebell_core`], then drive the NICs themselves. With no GPU and no NIC
//! they run on CPU threads against a strict soft NIC.
//!
//! ```
//! use wavebell::{Config, Gpu, Net, Nic, Rank, Region, Shape, Signal, kernel};
//!
//! /// Adds 1 to the next rank's word, and waits for the same from the rank before.
//! fn greet<N: Nic>(net: Net<N>, word: Region) -> wavebell_core::Result<()> {
//!     let neighbour = |step| net.qp(Rank((net.rank().0 + step) % net.ranks()), 0);
//!     let (next, previous) = (neighbour(1)?, neighbour(net.ranks() - 1)?);
//!     next.signal(next.remote(word)?, Signal::Add(1))?;
//!     previous.wait_signal(&net.memory(word)?, 0, 1).map(drop)
//! }
//! kernel!(Greet = greet(Region));
//!
//! let words = wavebell::run_threads(3, &Gpu::cpu(), &Config::default(), |fabric| {
//!     let word = fabric.alloc(8)?;
//!     fabric.launch(Greet, Shape::new(1, 1), word.region())?;
//!     Ok(word.to_vec::<u64>()?[0])
//! })?;
//! assert_eq!(words, [1, 1, 1]);
//! # Ok::<(), wavebell::Error>(())
//! ```
//!
//! Under a launcher, each process calls [`job::Job::join`] and [`Fabric::connect`] instead.
//! Frameworks and bindings to other languages use a [`Context`], which any thread may call and
//! whose launches borrow nothing.

pub mod build;
mod config;
#[doc(hidden)]
pub mod discover;
#[doc(hidden)]
pub mod doctor;
mod error;
mod fabric;
mod gpu;
pub mod halo;
#[doc(hidden)]
pub mod inspect;
pub mod job;
pub mod layout;
pub mod limits;
mod memory;
pub mod moe;
mod os;
mod runtime;
mod sdma;
mod transport;
mod verbs;

pub use config::{Config, Connections, Fault, LinkOptions, NicHandler, TransportKind};
pub use error::{Error, FailedRequest, Failure, Operation, QueueCounters, Result};
#[allow(deprecated)]
pub use fabric::{DeviceContext, Fabric, Loan, Running, run_threads};
pub use gpu::{Code, Gpu, GpuKind, GpuStream, Shape};
pub use memory::Access;
pub use runtime::{Buffer, Cause, Context, Heap, Held, MoeShape, StreamCalls, Symmetric};
pub use sdma::SdmaEngine;
pub use transport::Counts;
pub use wavebell_core::{
    Collective, Compare, ErrorKind, Family, Handle, Kernel, Net, Nic, Rank, Reduce, Refusal,
    Region, Scope, Signal, Status, Sym, Team, View, Wait, kernel,
};
