//! What the threads of one GPU do together, with no NIC: shared memory, wave operations, reductions,
//! atomics and the grid barrier.

mod atomic;
mod grid;
mod reduce;
mod shared;
mod wave;

pub use atomic::{AtomicRef, Integer, Scalar};
pub(crate) use reduce::wave_words;
pub(crate) use shared::LIBRARY_ARRAY;
pub use shared::SharedArray;
pub use wave::Wave;
