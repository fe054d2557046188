//! The root of a GPU build: it takes in the crate with the kernels and supplies a panic handler.
#![no_std]
#![feature(core_intrinsics)]
#![allow(internal_features)]

extern crate kernels;

/// Only a kernel's own code can get here: nothing in device-core panics.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    core::intrinsics::abort()
}
