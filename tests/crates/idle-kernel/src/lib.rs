//! Kernels with the names of the examples', which do nothing, so that the examples' checks must fail.
#![no_std]

use wavebell_core::{Net, Nic, Result, kernel};

macro_rules! idle {
    ($($kernel:ident = $name:ident),*) => {$(
        fn $name<N: Nic>(_: Net<'_, N>, _: u8) -> Result<()> {
            Ok(())
        }
        kernel!(pub $kernel = $name(u8));
    )*};
}

idle!(AllGather = allgather, Moe = moe, Stencil = stencil);
