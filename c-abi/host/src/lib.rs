//! The host's side of the C ABI: jobs, fabrics, the heap, and lending a fabric to kernels.
//!
//! The header is generated from these files, so the comments of what is public speak to C. Every
//! exported function does its work inside `call::guard`. One that is unsafe takes pointers that are
//! null or valid for what its comment says.
#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]

mod call;
mod fabric;
mod heap;
mod job;
mod registry;
mod settings;
