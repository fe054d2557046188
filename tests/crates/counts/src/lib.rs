//! Runs the probe kernels on the gfx942 interpreter and counts their work, beside MORI's.
//!
//! Both libraries post the same [`requests`] to the same [`nic`], which reads the ring in the
//! instant that a doorbell lands. The figures are counts of work, not times.

pub mod listing;
pub mod measure;
pub mod mori;
pub mod nic;
pub mod ours;
pub mod requests;
mod wire;

pub use wire::Send;
