//! The machine: lanes, scoped memory accesses, fences and the clock. Nothing here knows of RDMA.
//!
//! Each of `amdgpu`, `nvptx` and `cpu` offers the same functions. Their contracts stand here, and
//! the rule of each memory model that makes them right stands beside their code. With `cfg(loom)`,
//! `model.rs` takes the place of `cpu`.
//!
//! Memory is named by address. Every access requires an aligned address in live memory that the
//! kernel may use in that way.
//!
//! | Access | Seen by |
//! |---|---|
//! | `constant` | never changes during a launch |
//! | `constant_here` | the same; an NVIDIA GPU loads it where it stands, neither earlier nor later |
//! | `device` | all waves of this GPU, without a fence |
//! | `system` | the NIC and the host too, without a fence |
//! | plain (`store_slot`, [`Word`]) | others only after a release |
//!
//! | Fence | Orders |
//! |---|---|
//! | `release_to_publisher` | this wave's plain stores before its later `device` accesses, such that the NIC sees them once another wave has seen those accesses and called `order_system` |
//! | `release_to_nic` | this wave's plain stores before its later `system` stores |
//! | `order_device` | earlier `device` and `system` accesses before later `device` ones |
//! | `order_system` | earlier `device` and `system` accesses before later `system` ones |
//! | `order_doorbell` | the same, for a NIC alone, and only as far as its queue needs |
//! | `acquire_from_nic` | earlier `device` and `system` loads before later plain loads |
#![allow(unsafe_code)]

#[cfg(target_arch = "amdgpu")]
mod amdgpu;
mod compute;
#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
#[cfg_attr(loom, path = "model.rs")]
pub mod cpu;
mod lanes;
#[cfg(target_arch = "nvptx64")]
mod nvptx;
mod system;

#[cfg(target_arch = "amdgpu")]
use amdgpu as machine;
#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
use cpu as machine;
#[cfg(target_arch = "nvptx64")]
use nvptx as machine;

#[cfg(target_arch = "amdgpu")]
pub use amdgpu::arguments;
pub use compute::*;
pub use lanes::{Group, Lanes};
#[cfg(not(target_arch = "nvptx64"))]
pub use machine::constant as constant_here;
pub use machine::{
    NIC_SEES_DEVICE_SCOPE, ORDERING_RELEASES, SCAN_WORDS, Thread, acquire_from_nic, constant,
    load_system, order_device, order_system, release_to_nic, release_to_publisher, store_record,
    store_register, store_slot, store_slot_system, uniform,
};
#[cfg(target_arch = "nvptx64")]
pub use nvptx::constant_here;
pub use system::SystemWord;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Whether this code runs on a GPU.
pub const IS_GPU: bool = cfg!(any(target_arch = "amdgpu", target_arch = "nvptx64"));

/// Whether a function that is not inlined costs little. On an AMD GPU it starts by waiting for all
/// of the wave's accesses. And if it calls another or takes a struct it needs scratch memory, which
/// slows the launch of the whole kernel.
pub const CHEAP_CALLS: bool = !cfg!(target_arch = "amdgpu");

/// A block has this many numbered shared arrays of each size.
pub const SHARED_ARRAYS: u32 = 6;
/// The least and the greatest size of a shared array. Every size is a power of two.
pub const SHARED_BYTES: core::ops::RangeInclusive<usize> = 256..=32 << 10;

/// Sixteen bytes of a ring, which are stored with one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(16))]
pub struct Slot(pub [u32; 4]);

impl Slot {
    /// All zero.
    pub const ZERO: Self = Self([0; 4]);

    /// The first eight bytes.
    #[inline(always)]
    pub fn head(self) -> u64 {
        zerocopy::transmute!([self.0[0], self.0[1]])
    }

    /// The last eight bytes.
    #[inline(always)]
    pub fn tail(self) -> u64 {
        zerocopy::transmute!([self.0[2], self.0[3]])
    }
}

/// A pointer to `address` in the GPU's global memory. Accesses through it need not find out at
/// run time which kind of memory they are in.
#[inline(always)]
pub fn global_ptr<T>(address: u64) -> *mut T {
    machine::global(address).cast()
}

/// A launch that the GPU describes itself, in each of three dimensions.
pub struct Launch {
    pub thread: Thread<'static>,
    /// The blocks of the launch, and the threads of a block.
    pub shape: ([u32; 3], [u32; 3]),
    /// The calling thread's block, and its place in that.
    pub place: ([u32; 3], [u32; 3]),
}

/// The launch that the calling thread is part of. The CPU does not know it.
#[inline(always)]
pub fn launch() -> Option<Launch> {
    #[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
    {
        Some(Launch { thread: Thread::default(), shape: machine::shape(), place: machine::place() })
    }
    #[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
    None
}

/// An integer that [`Memory`](crate::Memory) loads and stores whole.
pub trait Word: Copy + sealed::Plain {}

pub(crate) mod sealed {
    /// Plain accesses. Racing ones give an old or a new value.
    pub trait Plain {
        /// # Safety
        /// `address` is aligned and readable.
        unsafe fn load(address: u64) -> Self;
        /// # Safety
        /// `address` is aligned and writable.
        unsafe fn store(self, address: u64);
    }
}

#[cfg(not(loom))]
macro_rules! words {
    ($($word:ty => $atomic:ident),*) => {$(
        impl Word for $word {}

        impl sealed::Plain for $word {
            #[inline(always)]
            unsafe fn load(address: u64) -> Self {
                let word = global_ptr::<Self>(address);
                // SAFETY: the caller guarantees that the word is aligned and readable. A relaxed
                // access is the CPU's plain one, while on a GPU it would go past the caches.
                unsafe {
                    if IS_GPU {
                        word.read()
                    } else {
                        core::sync::atomic::$atomic::from_ptr(word).load(RELAXED)
                    }
                }
            }

            #[inline(always)]
            unsafe fn store(self, address: u64) {
                let word = global_ptr::<Self>(address);
                // SAFETY: the caller guarantees that the word is aligned and writable.
                unsafe {
                    if IS_GPU {
                        word.write(self);
                    } else {
                        core::sync::atomic::$atomic::from_ptr(word).store(self, RELAXED);
                    }
                }
            }
        }
    )*};
}
#[cfg(not(loom))]
const RELAXED: core::sync::atomic::Ordering = core::sync::atomic::Ordering::Relaxed;
#[cfg(not(loom))]
words!(u8 => AtomicU8, u16 => AtomicU16, u32 => AtomicU32, u64 => AtomicU64);

/// Calls `visit` with each index below `N`, with no loop if `N` is small. An array that a loop
/// indexes goes into a GPU's scratch memory.
#[inline(always)]
pub fn unrolled<const N: usize>(mut visit: impl FnMut(usize)) {
    macro_rules! first {
        ($($index:literal)*) => {$(
            if const { N > $index } {
                visit($index);
            }
        )*};
    }
    first!(0 1 2 3 4 5 6 7);
    if const { N > 8 } {
        (8..N).for_each(visit);
    }
}

/// `order_system` before a store to a doorbell. If all that the NIC will read `is_in_gpu` memory,
/// and `NIC_SEES_DEVICE_SCOPE`, `order_device` is enough.
#[inline(always)]
#[cfg_attr(loom, track_caller)]
pub fn order_doorbell(is_in_gpu: bool) {
    if is_in_gpu { order_device() } else { order_system() }
}

/// `value`, which an NVIDIA GPU then reads from its stack, rather than keeping it in registers from
/// long before.
#[inline(always)]
pub fn in_memory<T>(value: &T) -> &T {
    if cfg!(target_arch = "nvptx64") { core::hint::black_box(value) } else { value }
}

/// Keeps the compiler from reusing earlier loads for later ones. It takes no instruction.
#[inline(always)]
pub fn forget_loads() {
    cfg_select! {
        // SAFETY: the assembly is empty.
        target_arch = "nvptx64" => unsafe { core::arch::asm!("") },
        _ => core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Acquire),
    }
}

/// `value`, so that an AMD GPU works out here what depends on it. Its compiler would do that before
/// the outermost loop, and keep all results in vector registers.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    cfg_select! {
        target_arch = "amdgpu" => amdgpu::opaque(value),
        _ => value,
    }
}

/// `uniform` for 64 bits.
#[inline(always)]
pub fn uniform64(value: u64) -> u64 {
    u64::from(uniform((value >> 32) as u32)) << 32 | u64::from(uniform(value as u32))
}

/// A word that the waves of one GPU share. Its accesses are relaxed and of `device` scope.
///
/// Methods that return a value are for one lane of a wave at a time, unless they say so.
#[derive(Clone, Copy)]
pub struct DeviceWord(u64);

macro_rules! read_modify_write {
    ($($name:ident),*) => {$(
        #[inline(always)]
        pub fn $name(self, operand: u64) -> Old {
            // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
            Old(unsafe { machine::$name(self.0, operand) })
        }
    )*};
}

/// What an atomic found. An atomic whose result is not taken is not waited for.
pub struct Old(u64);

impl Old {
    #[inline(always)]
    pub fn get(self) -> u64 {
        uniform64(self.0)
    }

    /// The value, left in the lane's own register, so that it is not waited for yet.
    #[inline(always)]
    pub fn in_lane(self) -> u64 {
        self.0
    }
}

impl DeviceWord {
    /// # Safety
    /// `address` is an aligned word of device memory, live while the result is used.
    #[inline(always)]
    pub unsafe fn at(address: u64) -> Self {
        Self(address)
    }

    /// The word that lies `offset` bytes on, for an atomic by one lane. A C++ compiler for AMD GPUs
    /// combines the atomics of a wave's lanes if it sees that they share their address, which here
    /// would only add instructions and a wait. So the offset is hidden from it.
    ///
    /// # Safety
    /// As for [`Self::at`].
    #[inline(always)]
    pub unsafe fn for_one_lane(address: u64, offset: u32) -> Self {
        Self(address + u64::from(opaque(offset)))
    }

    /// Starts a load, so that several can be under way at once.
    #[inline(always)]
    pub fn fetch(self) -> Old {
        Old(self.load_each())
    }

    #[inline(always)]
    pub fn load(self) -> u64 {
        self.fetch().get()
    }

    /// A load by any lanes, each of its own word.
    #[inline(always)]
    pub fn load_each(self) -> u64 {
        // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
        unsafe { machine::load_device(self.0) }
    }

    /// A load by any lanes that comes before their later stores and `device` accesses.
    #[inline(always)]
    #[cfg_attr(loom, track_caller)]
    pub fn load_first(self) -> u64 {
        // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
        unsafe { machine::load_first(self.0) }
    }

    #[inline(always)]
    pub fn store(self, value: u64) {
        // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
        unsafe { machine::store_device(self.0, value) }
    }

    /// [`Self::store`] for a word whose high half stays zero.
    #[inline(always)]
    pub fn store_low(self, value: u32) {
        cfg_select! {
            // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
            target_arch = "amdgpu" => unsafe { machine::store_low(self.0, value) },
            _ => self.store(value.into()),
        }
    }

    #[inline(always)]
    pub fn compare_swap(self, expected: u64, value: u64) -> Old {
        // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
        Old(unsafe { machine::compare_swap(self.0, expected, value) })
    }

    /// [`Self::fetch_add`] for a word whose high half means nothing. An AMD GPU would reuse the
    /// register of that half, and so wait for the atomic too soon.
    #[inline(always)]
    pub fn fetch_add_low(self, operand: u32) -> Old {
        cfg_select! {
            // SAFETY: the caller of `at` has guaranteed that the word is aligned and live.
            target_arch = "amdgpu" => Old(unsafe { machine::fetch_add_low(self.0, operand) }.into()),
            _ => self.fetch_add(operand.into()),
        }
    }

    read_modify_write!(fetch_add, fetch_and, fetch_or, fetch_xor);
}
