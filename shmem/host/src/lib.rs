//! The one implementation behind the headers for rocSHMEM, MORI and NVSHMEM, on the host.
//!
//! A process is one PE. Those interfaces return no status, so a call that fails ends the program with
//! its cause. `shmem/include/wavebell/shmem.h` declares the exported functions and says what their
//! pointers must be.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod connection;
mod exports;
mod failure;
mod heap;
mod pe;
mod request;
mod settings;
mod teams;
