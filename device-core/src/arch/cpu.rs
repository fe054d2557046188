//! The CPU. The host's [`Scheduler`] plays the lanes of a wave and keeps the clock; memory
//! follows Rust's own model, with the soft NIC or the proxy as just another thread.

use super::Slot;
use bytemuck::Pod;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, fence};
use volatile_register::WO;

/// Whether `order_device` and `order_system` release plain stores too.
pub const ORDERING_RELEASES: bool = true;
/// Whether a fence of `device` scope orders stores to the GPU's own memory for a NIC too.
pub const NIC_SEES_DEVICE_SCOPE: bool = false;
/// How many `device` loads are worth having under way at once.
pub const SCAN_WORDS: usize = 4;

/// What a lane needs from the executor that runs it. `lanes` is a mask that includes the caller.
pub trait Scheduler {
    /// The lanes of this wave that reach a call of the same `site` together with this one.
    fn active(&self, site: &'static str) -> u64;
    /// Waits for all of `lanes`, and returns those that gave `true`.
    fn ballot(&self, lanes: u64, vote: bool) -> u64;
    /// Waits for all of `lanes`, and returns the value of lane `from`, which each of them chooses.
    fn broadcast(&self, lanes: u64, value: u32, from: u32) -> u32;
    /// The block's shared array number `id` of those with `bytes` bytes. An executor that has no
    /// shared memory gives an empty one.
    fn shared(&self, _id: u32, _bytes: usize) -> &[AtomicU64] {
        &[]
    }
    /// Two words for [`Diagnostics`](crate::raw::Diagnostics) on this thread's last index that was out
    /// of bounds: a number for its place in the source, and the array's length.
    fn last_out_of_bounds(&self) -> [u64; 2] {
        [0; 2]
    }
    /// Waits for every thread of the block that has not ended.
    fn sync_block(&self);
    /// Nanoseconds since any fixed time.
    fn now(&self) -> u64;
    /// Lets others run, in a wait that has gone round `turns` times with no progress.
    fn pause(&self, turns: u32);
}

/// One thread of a launch on the CPU.
pub struct CpuThread<'k> {
    /// Its executor.
    pub scheduler: &'k dyn Scheduler,
    /// Its block.
    pub block: u32,
    /// Its index in the block.
    pub thread: u32,
    /// The lanes in a wave: a power of two, up to 64.
    pub wave_width: u32,
}

/// The calling thread.
#[derive(Clone, Copy)]
pub struct Thread<'k>(pub &'k CpuThread<'k>);

impl Thread<'_> {
    #[inline]
    pub(crate) fn block(self) -> u32 {
        self.0.block
    }

    #[inline]
    pub(crate) fn index(self) -> u32 {
        self.0.thread
    }

    #[inline]
    pub(crate) fn wave_width(self) -> u32 {
        self.0.wave_width
    }

    #[inline]
    pub(crate) fn lane(self) -> u32 {
        self.0.thread & (self.0.wave_width - 1)
    }

    #[inline]
    pub(crate) fn is_in(self, lanes: u64) -> bool {
        lanes >> self.lane() & 1 != 0
    }

    #[inline]
    pub(crate) fn count_below(self, lanes: u64) -> u32 {
        (lanes & ((1 << self.lane()) - 1)).count_ones()
    }

    #[inline]
    pub(crate) fn active(self, site: &'static str) -> u64 {
        if self.0.wave_width == 1 { 1 } else { self.0.scheduler.active(site) }
    }

    #[inline]
    pub(crate) fn ballot(self, lanes: u64, vote: bool) -> u64 {
        if lanes.is_power_of_two() {
            lanes * u64::from(vote)
        } else {
            self.0.scheduler.ballot(lanes, vote)
        }
    }

    #[inline]
    pub(crate) fn broadcast(self, lanes: u64, value: u32, from: u32) -> u32 {
        if lanes.is_power_of_two() { value } else { self.0.scheduler.broadcast(lanes, value, from) }
    }

    #[inline]
    pub(crate) fn shuffle(self, lanes: u64, value: u32, from: u32) -> u32 {
        self.broadcast(lanes, value, from)
    }

    #[inline]
    pub(crate) fn shared(self, id: u32, bytes: usize) -> *mut [u8] {
        let words = self.0.scheduler.shared(id, bytes);
        core::ptr::slice_from_raw_parts_mut(words.as_ptr().cast_mut().cast(), size_of_val(words))
    }

    #[inline]
    pub(crate) fn sync(self, lanes: u64) {
        self.ballot(lanes, true);
    }

    #[inline]
    pub(crate) fn sync_block(self) {
        self.0.scheduler.sync_block();
    }

    #[inline]
    pub(crate) fn now(self) -> u64 {
        self.0.scheduler.now()
    }

    #[inline]
    pub(crate) fn pause(self, turns: u32) {
        self.0.scheduler.pause(turns);
    }
}

#[inline(always)]
pub fn uniform(value: u32) -> u32 {
    value
}

#[inline(always)]
pub(super) fn global(address: u64) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

#[inline(always)]
unsafe fn word<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe { AtomicU64::from_ptr(global(address).cast()) }
}

/// Defines accesses to a word, each of which is unsafe for the one reason that `word` is.
macro_rules! accesses {
    ($($name:ident($word:ident $(, $operand:ident)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        pub unsafe fn $name(address: u64 $(, $operand: u64)*) $(-> $result)? {
            // SAFETY: the caller guarantees that the address is aligned, and in live memory that
            // allows this access.
            let $word = unsafe { word(address) };
            $body
        }
    )*};
}

accesses! {
    load_device(word) -> u64 { word.load(Relaxed) }
    load_first(word) -> u64 { word.load(Acquire) }
    load_system(word) -> u64 { word.load(Relaxed) }
    store_device(word, value) { word.store(value, Relaxed) }
    fetch_add(word, value) -> u64 { word.fetch_add(value, Relaxed) }
    fetch_and(word, value) -> u64 { word.fetch_and(value, Relaxed) }
    fetch_or(word, value) -> u64 { word.fetch_or(value, Relaxed) }
    fetch_xor(word, value) -> u64 { word.fetch_xor(value, Relaxed) }
    compare_swap(word, expected, value) -> u64 {
        word.compare_exchange(expected, value, Relaxed, Relaxed).unwrap_or_else(|found| found)
    }
}

#[inline(always)]
pub unsafe fn constant<T: Pod>(address: u64) -> T {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe { global(address).cast::<T>().read() }
}

/// Two words, because a publisher or an early fetch may look at a slot while it is written.
#[inline(always)]
pub unsafe fn store_slot(address: u64, slot: Slot) {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe {
        store_device(address, slot.head());
        store_device(address + 8, slot.tail());
    }
}

/// The second word goes last, so that whoever sees it new sees the whole slot.
#[inline(always)]
pub unsafe fn store_slot_system(address: u64, slot: Slot) {
    // SAFETY: the caller guarantees that the address is aligned, and in live memory that allows
    // this access.
    unsafe {
        store_device(address, slot.head());
        word(address + 8).store(slot.tail(), Release);
    }
}

/// Defines stores to doorbells. They are volatile, as a device needs. To Miri that is a race with a
/// thread that plays the device, so there they are atomic, which is the same instruction.
macro_rules! doorbells {
    ($($name:ident($word:ty, $atomic:ty)),*) => {$(
        #[inline(always)]
        pub unsafe fn $name(address: u64, value: $word) {
            // SAFETY: the caller guarantees that the address is aligned, and in live memory that
            // allows this access.
            unsafe {
                if cfg!(miri) {
                    <$atomic>::from_ptr(global(address).cast()).store(value, Relaxed);
                } else {
                    (*global(address).cast::<WO<$word>>()).write(value);
                }
            }
        }
    )*};
}
doorbells!(store_record(u32, AtomicU32), store_register(u64, AtomicU64));

#[inline(always)]
pub fn release_to_publisher() {
    fence(Release);
}

#[inline(always)]
pub fn release_to_nic() {
    fence(Release);
}

#[inline(always)]
pub fn order_device() {
    fence(AcqRel);
}

#[inline(always)]
pub fn order_system() {
    fence(AcqRel);
}

#[inline(always)]
pub fn acquire_from_nic() {
    fence(Acquire);
}
