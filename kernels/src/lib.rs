//! The kernels that ship with wavebell: the examples, the benchmarks, and probes whose machine code
//! is counted. They use device-core's public API only.
#![no_std]

pub mod allgather;
pub mod bench;
pub mod halo;
pub mod layout;
pub mod moe;
pub mod one_sided;
pub mod probes;
