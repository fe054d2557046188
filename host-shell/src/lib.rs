//! GPU-initiated RDMA: the host library.

pub mod job;

pub use wavebell_core::Rank;
