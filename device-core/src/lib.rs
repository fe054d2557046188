//! GPU-initiated RDMA: the half that is compiled into kernels.
#![no_std]

mod ids;

pub use ids::Rank;
