//! The three dimensions of a launch.

use crate::arch;
use crate::net::NetRecord;
use crate::{Net, Nic};
use bytemuck::{Pod, Zeroable};

/// What a launch tells a kernel about itself. The sizes in z follow from the numbers of blocks and
/// of threads.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LaunchRecord {
    grid: [u32; 2],
    block: [u16; 2],
    /// The host's number for the kernel, or 0 if the status is a single word.
    pub(crate) kernel: u32,
}

impl LaunchRecord {
    /// The number of every kernel that the user launches.
    pub const USERS_KERNEL: u32 = u32::MAX;

    /// A launch of `grid` blocks with `block` threads each, which are at most 1,024 in all.
    #[inline(always)]
    pub fn new(grid: [u32; 3], block: [u32; 3], kernel: u32) -> Self {
        Self { grid: [grid[0], grid[1]], block: [block[0] as u16, block[1] as u16], kernel }
    }
}

/// `number` as coordinates in a box that has these sizes in x and y.
#[inline(always)]
fn coordinates(number: u32, [x, y]: [u32; 2]) -> [u32; 3] {
    let (x, y) = (x.max(1), y.max(1));
    [number % x, number / x % y, number / x / y]
}

/// The sizes of a box of `all` places, which has these sizes in x and y.
#[inline(always)]
fn sizes(all: u32, [x, y]: [u32; 2]) -> [u32; 3] {
    [x, y, all / (x * y).max(1)]
}

impl<N: Nic> Net<'_, N> {
    /// The calling thread's `Net` in a launch that the GPU describes.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[allow(unsafe_code)]
    #[inline(always)]
    pub(crate) unsafe fn in_launch(record: NetRecord, launch: arch::Launch) -> Self {
        let arch::Launch { thread, shape: (grid, block), place } = launch;
        let number = |[x, y, z]: [u32; 3], sizes: [u32; 3]| (z * sizes[1] + y) * sizes[0] + x;
        let launch = LaunchRecord::new(grid, block, LaunchRecord::USERS_KERNEL);
        // SAFETY: `new` has the same contract as this function.
        let mut net = unsafe { Self::new(record, launch, thread) };
        net.numbers = [number(place.0, grid), number(place.1, block)];
        net
    }

    #[inline(always)]
    fn block_sizes(&self) -> [u32; 2] {
        [self.launch.block[0].into(), self.launch.block[1].into()]
    }

    /// This thread's block in x, y and z.
    #[doc(alias = "blockIdx")]
    #[inline(always)]
    pub fn block_idx(&self) -> [u32; 3] {
        coordinates(self.block(), self.launch.grid)
    }

    /// This thread's place in its block, in x, y and z.
    #[doc(alias = "threadIdx")]
    #[inline(always)]
    pub fn thread_idx(&self) -> [u32; 3] {
        coordinates(self.here().thread(), self.block_sizes())
    }

    /// The blocks of the launch in x, y and z.
    #[doc(alias = "gridDim")]
    #[inline(always)]
    pub fn grid_dim(&self) -> [u32; 3] {
        sizes(self.blocks(), self.launch.grid)
    }

    /// The threads of a block in x, y and z.
    #[doc(alias = "blockDim")]
    #[inline(always)]
    pub fn block_dim(&self) -> [u32; 3] {
        sizes(self.threads(), self.block_sizes())
    }

    /// This thread's place in the whole launch: `blockIdx * blockDim + threadIdx` in x, y and z.
    #[inline(always)]
    pub fn global_idx(&self) -> [u32; 3] {
        let (block, size, thread) = (self.block_idx(), self.block_dim(), self.thread_idx());
        let along = |axis: usize| block[axis] * size[axis] + thread[axis];
        [along(0), along(1), along(2)]
    }
}
