//! The kernels that ship with wavebell.
#![no_std]
