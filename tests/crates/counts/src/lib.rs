//! Runs the probe kernels on the simulated GPUs and counts their work, beside MORI's and
//! GPUNetIO's.
//!
//! All libraries post the same [`requests`] to the same [`nic`], which reads the ring in the
//! instant that a doorbell lands. The figures are counts of work, not times.

pub mod header;
pub mod listing;
pub mod measure;
pub mod mori;
pub mod nic;
pub mod nvidia;
pub mod ours;
pub mod requests;
pub mod sass;
mod wire;

pub use wire::Send;
