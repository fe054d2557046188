//! The one implementation behind the headers for rocSHMEM, MORI and NVSHMEM, on the GPU.
//!
//! Its calls name symmetric memory by plain pointers, find their [`State`] in a variable of the
//! program, and return no status. `shmem/include/wavebell/shmem.h` declares them for C.
#![no_std]
// A build with one of the two features does not use every call.
#![cfg_attr(not(all(feature = "library", feature = "kernel")), allow(dead_code))]
// A GPU function takes structs differently in Rust and in clang, so calls have many arguments.
#![allow(clippy::too_many_arguments)]

#[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
mod calls;
#[cfg(all(feature = "library", any(target_arch = "amdgpu", target_arch = "nvptx64")))]
mod exports;
#[cfg(all(feature = "kernel", any(target_arch = "amdgpu", target_arch = "nvptx64")))]
mod kernel;
mod records;

pub use records::*;
