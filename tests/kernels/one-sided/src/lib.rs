//! Kernels that make whatever calls a test lists, so that each call is compiled once.
#![no_std]
#![allow(missing_docs)]

pub mod collective;
pub mod launches;
pub mod script;
pub mod words;
