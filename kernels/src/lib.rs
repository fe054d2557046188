//! The kernels that ship with wavebell: the examples, the benchmarks, and probes whose machine code
//! is counted. They use device-core's public API only.
//!
//! They are there to read and for the `wavebell` command to run. **This crate has no stable API.** A
//! crate of kernels may link it, with `use wavebell_kernels as _`, to have them in its GPU code.
#![no_std]

#[doc(hidden)]
pub mod allgather;
#[doc(hidden)]
pub mod bench;
#[doc(hidden)]
pub mod experts;
#[doc(hidden)]
pub mod halo;
#[doc(hidden)]
pub mod layout;
#[doc(hidden)]
pub mod moe;
#[doc(hidden)]
pub mod peer_copy;
#[doc(hidden)]
pub mod probes;
#[doc(hidden)]
pub mod selftest;
#[doc(hidden)]
pub mod stream;

wavebell_core::queue_check_kernel!();
