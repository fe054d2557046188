//! NVIDIA GPUs, in inline PTX: Rust's read-modify-writes lose their scope and ordering here.
//!
//! The rules are those of "Memory Consistency Model" in the PTX manual. A `fence.acq_rel` before a
//! strong write is a release pattern, and after a strong read an acquire pattern. Causality order
//! is transitive through both, and through `bar.warp.sync`. So a poster's fence of `gpu` scope
//! hands its stores to the publisher, whose fence of `sys` scope hands them on to the NIC.

use super::Slot;
use bytemuck::Pod;
use core::arch::asm;
use core::marker::PhantomData;

/// Whether `order_device` and `order_system` release plain stores too.
pub const ORDERING_RELEASES: bool = true;
/// Whether a fence of `device` scope orders stores to the GPU's own memory for a NIC too.
///
/// The PTX manual says nothing of NICs. With rings, records and payloads in GPU memory, NVIDIA's
/// own libraries ring a doorbell after a fence of `gpu` scope: see the default `sync_scope` of
/// `doca_gpu_dev_verbs_ring_db` in GPUNetIO, and `ibgda_post_send` in NVSHMEM.
pub const NIC_SEES_DEVICE_SCOPE: bool = true;
/// How many `device` loads are worth having under way at once.
pub const SCAN_WORDS: usize = 8;

// Unlike inline assembly, these intrinsics are convergent, so LLVM neither moves one across a
// branch nor copies it into both sides.
unsafe extern "C" {
    #[link_name = "llvm.nvvm.activemask"]
    safe fn active_mask() -> u32;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    fn ballot_sync(lanes: u32, vote: bool) -> u32;
    #[link_name = "llvm.nvvm.match.any.sync.i32"]
    fn match_any_sync(lanes: u32, key: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle_sync(lanes: u32, value: u32, from: u32, last_lane: u32) -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn sync_warp(lanes: u32);
}

/// Declares the shared arrays, and defines `shared`, which finds one. A kernel takes the memory of
/// only those that it names.
macro_rules! shared_arrays {
    ($($bytes:literal)*) => {
        shared_arrays!(@all $((0 $bytes) (1 $bytes) (2 $bytes) (3 $bytes) (4 $bytes) (5 $bytes))*);
    };
    (@all $(($id:literal $bytes:literal))*) => {
        core::arch::global_asm!($(
            concat!(".shared .align 16 .b8 wavebell_shared_", $id, "_", $bytes, "[", $bytes, "];")
        ),*);

        #[inline(always)]
        fn shared(id: u32, bytes: usize) -> *mut u8 {
            let mut start = core::ptr::null_mut();
            $(if (id, bytes) == ($id, $bytes) {
                // SAFETY: it only takes the address of a variable.
                unsafe {
                    asm!(
                        concat!("cvta.shared.u64 {}, wavebell_shared_", $id, "_", $bytes, ";"),
                        out(reg64) start, options(pure, nomem),
                    );
                }
            })*
            start
        }
    };
}
shared_arrays!(256 512 1024 2048 4096 8192 16384 32768);

/// The calling thread. Lanes do not run in lock-step, so every exchange names its lanes.
#[derive(Clone, Copy, Default)]
pub struct Thread<'k>(PhantomData<&'k ()>);

macro_rules! special_register {
    ($name:literal) => {{
        let value: u32;
        // SAFETY: reads a register that is fixed for the thread.
        unsafe { asm!(concat!("mov.u32 {}, %", $name, ";"), out(reg32) value, options(pure, nomem)) };
        value
    }};
}

impl Thread<'_> {
    #[inline(always)]
    pub(crate) fn block(self) -> u32 {
        special_register!("ctaid.x")
    }

    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        special_register!("tid.x")
    }

    #[inline(always)]
    pub(crate) fn wave_width(self) -> u32 {
        32
    }

    #[inline(always)]
    pub(crate) fn lane(self) -> u32 {
        special_register!("laneid")
    }

    #[inline(always)]
    pub(crate) fn is_in(self, lanes: u64) -> bool {
        lanes as u32 & special_register!("lanemask_eq") != 0
    }

    #[inline(always)]
    pub(crate) fn count_below(self, lanes: u64) -> u32 {
        (lanes as u32 & special_register!("lanemask_lt")).count_ones()
    }

    #[inline(always)]
    pub(crate) fn active(self, _site: &'static str) -> u64 {
        active_mask().into()
    }

    #[inline(always)]
    pub(crate) fn ballot(self, lanes: u64, vote: bool) -> u64 {
        // SAFETY: `Lanes` brings all of `lanes` to this instruction.
        unsafe { ballot_sync(lanes as u32, vote) }.into()
    }

    /// Those of `lanes` that give the same `key` as this one.
    #[inline(always)]
    pub(crate) fn matching(self, lanes: u64, key: u32) -> u64 {
        // SAFETY: `Lanes` brings all of `lanes` to this instruction.
        unsafe { match_any_sync(lanes as u32, key) }.into()
    }

    #[inline(always)]
    pub(crate) fn broadcast(self, lanes: u64, value: u32, from: u32) -> u32 {
        // SAFETY: `Lanes` brings all of `lanes` to this instruction, and `from` is one of them.
        unsafe { shuffle_sync(lanes as u32, value, from, 31) }
    }

    #[inline(always)]
    pub(crate) fn shuffle(self, lanes: u64, value: u32, from: u32) -> u32 {
        self.broadcast(lanes, value, from)
    }

    /// Shared array number `id` of those with `bytes` bytes.
    #[inline(always)]
    pub(crate) fn shared(self, id: u32, bytes: usize) -> *mut [u8] {
        core::ptr::slice_from_raw_parts_mut(shared(id, bytes), bytes)
    }

    #[inline(always)]
    pub(crate) fn sync(self, lanes: u64) {
        // SAFETY: `Lanes` brings all of `lanes` to this instruction.
        unsafe { sync_warp(lanes as u32) }
    }

    #[inline(always)]
    pub(crate) fn sync_block(self) {
        // SAFETY: this form of the barrier does not need the warp to be converged.
        unsafe { asm!("barrier.sync 0;") }
    }

    #[inline(always)]
    pub(crate) fn now(self) -> u64 {
        let nanoseconds: u64;
        // SAFETY: touches no memory.
        unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) nanoseconds, options(nomem)) };
        nanoseconds
    }

    #[inline(always)]
    pub(crate) fn pause(self, _turns: u32) {
        // SAFETY: touches no memory.
        unsafe { asm!("nanosleep.u32 32;", options(nomem)) }
    }
}

/// The blocks of the launch and the threads of a block, in each dimension.
#[inline(always)]
pub(super) fn shape() -> ([u32; 3], [u32; 3]) {
    use special_register as read;
    (
        [read!("nctaid.x"), read!("nctaid.y"), read!("nctaid.z")],
        [read!("ntid.x"), read!("ntid.y"), read!("ntid.z")],
    )
}

/// The calling thread's block and its place in that, in each dimension.
#[inline(always)]
pub(super) fn place() -> ([u32; 3], [u32; 3]) {
    use special_register as read;
    (
        [read!("ctaid.x"), read!("ctaid.y"), read!("ctaid.z")],
        [read!("tid.x"), read!("tid.y"), read!("tid.z")],
    )
}

#[inline(always)]
pub fn uniform(value: u32) -> u32 {
    value
}

/// Rust has no address spaces. `wavebell build` turns this instruction into LLVM's own cast, so
/// that the accesses through the pointer become `ld.global` and `st.global`.
#[inline(always)]
pub(super) fn global(address: u64) -> *mut u8 {
    let generic;
    // SAFETY: touches no memory.
    unsafe {
        asm!("cvta.global.u64 {}, {};", out(reg64) generic, in(reg64) address, options(pure, nomem))
    };
    generic
}

/// Defines accesses that are one instruction, of the form `op result, [address], operands`.
macro_rules! loads {
    ($($name:ident($($operand:ident),*) = $op:literal;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name(address: u64 $(, $operand: u64)*) -> u64 {
            let result;
            // SAFETY: the caller guarantees that the address is aligned, and in live memory that
            // allows this access.
            unsafe {
                asm!(
                    concat!($op, " {}, [{}]", $(", {", stringify!($operand), "}",)* ";"),
                    out(reg64) result, in(reg64) address, $($operand = in(reg64) $operand,)*
                );
            }
            result
        }
    )*};
}

loads! {
    load_device() = "ld.relaxed.gpu.global.u64";
    load_first() = "ld.acquire.gpu.global.u64";
    load_system() = "ld.relaxed.sys.global.u64";
    fetch_add(value) = "atom.relaxed.gpu.global.add.u64";
    fetch_and(value) = "atom.relaxed.gpu.global.and.b64";
    fetch_or(value) = "atom.relaxed.gpu.global.or.b64";
    fetch_xor(value) = "atom.relaxed.gpu.global.xor.b64";
    compare_swap(expected, value) = "atom.relaxed.gpu.global.cas.b64";
}

macro_rules! stores {
    ($($name:ident($type:ty: $class:ident) = $op:literal;)*) => {$(
        #[inline(always)]
        pub unsafe fn $name(address: u64, value: $type) {
            // SAFETY: the caller guarantees that the address is aligned, and in live memory that
            // allows this access.
            unsafe { asm!(concat!($op, " [{}], {};"), in(reg64) address, in($class) value) }
        }
    )*};
}

stores! {
    store_device(u64: reg64) = "st.relaxed.gpu.global.u64";
    store_record(u32: reg32) = "st.relaxed.sys.global.u32";
    store_register(u64: reg64) = "st.mmio.relaxed.sys.global.u64";
}

/// `T` is one 32-bit word, or any number of 64-bit ones.
#[inline(always)]
pub unsafe fn constant<T: Pod>(address: u64) -> T {
    if size_of::<T>() > 128 {
        // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
        // this access. The loop below would not be unrolled, and so would leave the value in local
        // memory.
        return unsafe { super::global_ptr::<T>(address).read() };
    }
    let mut value = T::zeroed();
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access. The memory never changes, so the loads are pure.
    unsafe {
        if size_of::<T>() == 4 {
            let word: u32;
            asm!("ld.global.nc.u32 {}, [{}];", out(reg32) word, in(reg64) address, options(pure, nomem));
            (&raw mut value).cast::<u32>().write_unaligned(word);
        }
        for i in 0..size_of::<T>() / 8 {
            let (word, at): (u64, u64);
            at = address + 8 * i as u64;
            asm!("ld.global.nc.u64 {}, [{}];", out(reg64) word, in(reg64) at, options(pure, nomem));
            (&raw mut value).cast::<u64>().add(i).write_unaligned(word);
        }
    }
    value
}

/// `T` has eight or sixteen bytes. The compiler takes them for memory that may change, and so moves
/// the load across no other access.
#[inline(always)]
pub unsafe fn constant_here<T: Pod>(address: u64) -> T {
    const { assert!(matches!(size_of::<T>(), 8 | 16)) };
    let mut words = [0u64; 2];
    // SAFETY: the caller guarantees that `address` is aligned and readable. The words are as long
    // as any `T`, for which all bits are valid.
    unsafe {
        if size_of::<T>() == 8 {
            asm!("ld.global.nc.u64 {}, [{}];", out(reg64) words[0], in(reg64) address, options(pure, readonly));
        } else {
            asm!(
                "ld.global.nc.v2.u64 {{{}, {}}}, [{}];",
                out(reg64) words[0], out(reg64) words[1], in(reg64) address, options(pure, readonly),
            );
        }
        words.as_ptr().cast::<T>().read_unaligned()
    }
}

#[inline(always)]
pub unsafe fn store_slot(address: u64, Slot([a, b, c, d]): Slot) {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe {
        asm!(
            "st.global.v4.u32 [{}], {{{}, {}, {}, {}}};",
            in(reg64) address, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d,
        );
    }
}

#[inline(always)]
pub unsafe fn store_slot_system(address: u64, slot: Slot) {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe {
        asm!(
            "st.relaxed.sys.global.v2.u64 [{}], {{{}, {}}};",
            in(reg64) address, in(reg64) slot.head(), in(reg64) slot.tail(),
        );
    }
}

#[inline(always)]
pub fn order_device() {
    // SAFETY: a fence accesses nothing.
    unsafe { asm!("fence.acq_rel.gpu;") }
}

#[inline(always)]
pub fn order_system() {
    // SAFETY: a fence accesses nothing.
    unsafe { asm!("fence.acq_rel.sys;") }
}

pub use order_device as release_to_publisher;
pub use order_system as acquire_from_nic;
pub use order_system as release_to_nic;
