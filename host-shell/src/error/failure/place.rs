//! Where in a launch a kernel's error arose.

use std::fmt;
use std::panic::Location;

#[derive(Clone, Debug)]
pub(crate) struct KernelPlace {
    pub kernel: String,
    /// The blocks of the launch and the threads of a block, in x, y and z.
    pub shape: [[u32; 3]; 2],
    pub block: u32,
    pub thread: u32,
    /// On the CPU, the line of an index that was out of bounds, and the length of its array.
    pub source: Option<(&'static Location<'static>, u64)>,
}

/// `number` as it is in one dimension, or else as its coordinates within `sizes`.
fn coordinates(number: u32, [x, y, z]: [u32; 3]) -> String {
    match (y, z) {
        (1, 1) => number.to_string(),
        (_, 1) => format!("({}, {})", number % x, number / x),
        _ => format!("({}, {}, {})", number % x, number / x % y, number / x / y),
    }
}

impl fmt::Display for KernelPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((source, len)) = self.source {
            write!(f, " of {len} items, at {source}")?;
        }
        let thread = coordinates(self.thread, self.shape[1]);
        let block = coordinates(self.block, self.shape[0]);
        write!(f, ", in thread {thread} of block {block} of the kernel {}", self.kernel)
    }
}
