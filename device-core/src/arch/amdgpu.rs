//! AMD GPUs. Rust has neither scoped atomics nor assembly for them, so the accesses and fences
//! are LLVM IR functions from `linker/`, which are inlined when a kernel is linked. The rules of
//! the memory model stand there.

use super::Slot;
use bytemuck::Pod;
use core::arch::amdgpu as gpu;
use core::marker::PhantomData;

/// Whether `order_device` and `order_system` release plain stores too.
pub const ORDERING_RELEASES: bool = false;
/// Whether a fence of `device` scope orders stores to the GPU's own memory for a NIC too.
pub const NIC_SEES_DEVICE_SCOPE: bool = false;
/// How many `device` loads are worth having under way at once. Each takes two vector registers.
pub const SCAN_WORDS: usize = 2;

unsafe extern "C" {
    #[link_name = "wavebell_global"]
    pub(super) safe fn global(address: u64) -> *mut u8;
    #[link_name = "wavebell_constant"]
    safe fn constant_ptr(address: u64) -> *const u8;
    #[link_name = "wavebell_hidden_arguments"]
    safe fn hidden_arguments() -> *const u8;
    #[link_name = "wavebell_arguments"]
    pub safe fn arguments() -> *const u8;
    #[link_name = "wavebell_opaque"]
    pub(super) safe fn opaque(value: u32) -> u32;
    #[link_name = "wavebell_shared"]
    safe fn shared(id: u32, size_class: u32) -> *mut u8;
    #[link_name = "wavebell_clock"]
    safe fn clock() -> u64;
    #[link_name = "wavebell_sync_wave"]
    safe fn sync_wave();
    #[link_name = "wavebell_sync_block"]
    safe fn sync_block();

    #[link_name = "wavebell_load_device"]
    pub fn load_device(address: u64) -> u64;
    #[link_name = "wavebell_load_first"]
    pub fn load_first(address: u64) -> u64;
    #[link_name = "wavebell_load_system"]
    pub fn load_system(address: u64) -> u64;
    #[link_name = "wavebell_store_device"]
    pub fn store_device(address: u64, value: u64);
    #[link_name = "wavebell_fetch_add"]
    pub fn fetch_add(address: u64, value: u64) -> u64;
    #[link_name = "wavebell_store_low"]
    pub fn store_low(address: u64, value: u32);
    #[link_name = "wavebell_fetch_add_low"]
    pub fn fetch_add_low(address: u64, value: u32) -> u32;
    #[link_name = "wavebell_fetch_and"]
    pub fn fetch_and(address: u64, value: u64) -> u64;
    #[link_name = "wavebell_fetch_or"]
    pub fn fetch_or(address: u64, value: u64) -> u64;
    #[link_name = "wavebell_fetch_xor"]
    pub fn fetch_xor(address: u64, value: u64) -> u64;
    #[link_name = "wavebell_compare_swap"]
    pub fn compare_swap(address: u64, expected: u64, value: u64) -> u64;
    #[link_name = "wavebell_store_record"]
    pub fn store_record(address: u64, value: u32);
    #[link_name = "wavebell_store_register"]
    pub fn store_register(address: u64, value: u64);
    #[link_name = "wavebell_store_slot"]
    fn store_words(address: u64, a: u32, b: u32, c: u32, d: u32);
    #[link_name = "wavebell_store_slot_system"]
    fn store_words_system(address: u64, a: u32, b: u32, c: u32, d: u32);

    /// Each XCD has its own L2, so a publisher's write-back would not cover this wave's stores.
    #[link_name = "wavebell_release"]
    pub safe fn release_to_nic();
    #[link_name = "wavebell_order_device"]
    pub safe fn order_device();
    #[link_name = "wavebell_order_system"]
    pub safe fn order_system();
    #[link_name = "wavebell_acquire"]
    pub safe fn acquire_from_nic();
}

pub use release_to_nic as release_to_publisher;

/// The calling thread. The active lanes of a wave run in lock-step, so no mask is needed.
#[derive(Clone, Copy, Default)]
pub struct Thread<'k>(PhantomData<&'k ()>);

impl Thread<'_> {
    #[inline(always)]
    pub(crate) fn block(self) -> u32 {
        gpu::workgroup_id_x()
    }

    #[inline(always)]
    pub(crate) fn index(self) -> u32 {
        gpu::workitem_id_x()
    }

    #[inline(always)]
    pub(crate) fn wave_width(self) -> u32 {
        gpu::wavefrontsize()
    }

    #[inline(always)]
    pub(crate) fn lane(self) -> u32 {
        self.count_below(u64::MAX)
    }

    #[inline(always)]
    pub(crate) fn is_in(self, lanes: u64) -> bool {
        gpu::inverse_ballot(lanes)
    }

    #[inline(always)]
    pub(crate) fn count_below(self, lanes: u64) -> u32 {
        gpu::mbcnt_hi((lanes >> 32) as u32, gpu::mbcnt_lo(lanes as u32, 0))
    }

    #[inline(always)]
    pub(crate) fn active(self, _site: &'static str) -> u64 {
        u64::MAX
    }

    #[inline(always)]
    pub(crate) fn ballot(self, _lanes: u64, vote: bool) -> u64 {
        gpu::ballot(vote)
    }

    #[inline(always)]
    pub(crate) fn broadcast(self, _lanes: u64, value: u32, from: u32) -> u32 {
        // SAFETY: `from` comes from a ballot, so it is uniform and names an active lane.
        unsafe { gpu::readlane_u32(value, from) }
    }

    #[inline(always)]
    pub(crate) fn shuffle(self, _lanes: u64, value: u32, from: u32) -> u32 {
        // SAFETY: the caller names an active lane. The instruction takes four times its number.
        unsafe { gpu::ds_bpermute(4 * from, value) }
    }

    /// Shared array number `id` of those with `bytes` bytes.
    #[inline(always)]
    pub(crate) fn shared(self, id: u32, bytes: usize) -> *mut [u8] {
        let size_class = (bytes / super::SHARED_BYTES.start()).trailing_zeros();
        core::ptr::slice_from_raw_parts_mut(shared(id, size_class), bytes)
    }

    #[inline(always)]
    pub(crate) fn sync(self, _lanes: u64) {
        sync_wave();
    }

    #[inline(always)]
    pub(crate) fn sync_block(self) {
        sync_block();
    }

    #[inline(always)]
    pub(crate) fn now(self) -> u64 {
        clock()
    }

    #[inline(always)]
    pub(crate) fn pause(self, _turns: u32) {
        gpu::s_sleep::<2>();
    }
}

/// The blocks of the launch and the threads of a block, in each dimension.
#[inline(always)]
pub(super) fn shape() -> ([u32; 3], [u32; 3]) {
    let hidden = hidden_arguments();
    // SAFETY: from code object version 5 on, the hidden arguments start with `hidden_block_count`
    // and `hidden_group_size`, for x, y and z.
    unsafe {
        let blocks = |axis| hidden.cast::<u32>().add(axis).read();
        let threads = |axis| u32::from(hidden.add(12).cast::<u16>().add(axis).read());
        ([blocks(0), blocks(1), blocks(2)], [threads(0), threads(1), threads(2)])
    }
}

/// The calling thread's block and its place in that, in each dimension.
#[inline(always)]
pub(super) fn place() -> ([u32; 3], [u32; 3]) {
    (
        [gpu::workgroup_id_x(), gpu::workgroup_id_y(), gpu::workgroup_id_z()],
        [gpu::workitem_id_x(), gpu::workitem_id_y(), gpu::workitem_id_z()],
    )
}

/// Moves a value that all active lanes share into a scalar register.
#[inline(always)]
pub fn uniform(value: u32) -> u32 {
    gpu::readfirstlane_u32(value)
}

#[inline(always)]
pub unsafe fn constant<T: Pod>(address: u64) -> T {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe { constant_ptr(address).cast::<T>().read() }
}

#[inline(always)]
pub unsafe fn store_slot(address: u64, Slot([a, b, c, d]): Slot) {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe { store_words(address, a, b, c, d) }
}

#[inline(always)]
pub unsafe fn store_slot_system(address: u64, Slot([a, b, c, d]): Slot) {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe { store_words_system(address, a, b, c, d) }
}
