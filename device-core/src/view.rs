//! Symmetric memory that a kernel can load and store.
#![allow(unsafe_code)]

use crate::diagnostics::out_of_bounds;
use crate::scope::Crew;
use crate::sym::size;
use crate::{Net, Nic, Rank, Refusal, Result, Scope, Sym};
use crate::{arch, racy};
use bytemuck::Pod;
use core::marker::PhantomData;
use core::ops::Range;

/// One rank's array of a [`Sym`], from [`Net::view`] or [`Peer::view`](crate::Peer::view).
///
/// Loads and stores are not ordered by themselves. An item that another thread or a peer is storing
/// meanwhile has an unspecified value.
///
/// ```
/// use wavebell_core::{Net, Nic, Result, Scope, Sym};
///
/// /// The threads of a block double every item.
/// fn double<N: Nic>(net: Net<N>, values: Sym<f32>) -> Result<()> {
///     let values = net.view(values)?;
///     for index in Scope::Block.items(&net, values.len()) {
///         values.store(index, 2.0 * values.load(index)?)?;
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct View<'k, T> {
    address: u64,
    len: u64,
    launch: PhantomData<(&'k (), T)>,
}

impl<'k, N: Nic> Net<'k, N> {
    /// This rank's array of `sym`.
    #[inline(always)]
    pub fn view<T: Pod>(&self, sym: Sym<T>) -> Result<View<'k, T>> {
        // SAFETY: the rank and the NIC exist, and the host keeps its buffers through a launch.
        unsafe {
            let record = self.region(sym.region(), self.rank(), 0)?;
            View::within(record.address.0, record.len, sym)
        }
    }

    /// The bytes of `sym` at `rank`, if this GPU can address them: this rank's, or a peer's whose memory
    /// is mapped. Otherwise the view is empty. Unlike [`Peer::view`](crate::Peer::view) it gives no
    /// `Result`, which would hold a GPU's registers through any loop that it is in.
    #[inline(always)]
    #[doc(alias = "shmem_ptr")]
    pub fn peer_view(&self, rank: Rank, sym: Sym<u8>) -> View<'k, u8> {
        let (nearest, bytes) = (Rank(rank.0.min(self.ranks() - 1)), sym.byte_range());
        // SAFETY: the rank and NIC 0 exist, and the host keeps its mappings through a launch.
        let record = unsafe {
            self.record(sym.region(), self.part(sym.region(), nearest) * self.record.nics)
        };
        let start = if rank == self.rank() { record.address.0 } else { record.mapped };
        let is_current = self.has(sym.region()) & record.is_current();
        let exists = (rank == nearest) & is_current & sym.is_within(record.len);
        let len = if exists & (start != 0) { sym.byte_len() } else { 0 };
        View { address: start.wrapping_add(bytes.start), len, launch: PhantomData }
    }
}

impl<T: Pod> Default for View<'_, T> {
    /// A view of no items.
    #[inline(always)]
    fn default() -> Self {
        Self::EMPTY
    }
}

impl View<'_, u8> {
    /// # Safety
    /// The kernel may use the `len` bytes at `address` for as long as the result lives.
    #[inline(always)]
    pub(crate) unsafe fn bytes_at(address: u64, len: u64) -> Self {
        Self { address, len, launch: PhantomData }
    }
}

impl<'k, T: Pod> View<'k, T> {
    /// # Safety
    /// The kernel may use the `len` bytes at `address` for `'k`.
    #[inline(always)]
    pub(crate) unsafe fn within(address: u64, len: u64, sym: Sym<T>) -> Result<Self> {
        if !sym.is_within(len) {
            return Err(Refusal::OutOfBounds.into());
        }
        // SAFETY: the caller guarantees the whole buffer, and the array has been checked to lie
        // within it.
        unsafe { View::bytes_at(address + sym.byte_range().start, sym.byte_len()) }.cast()
    }

    /// A view of the `len` items at `address` in kernels, which may be any memory of the device: a
    /// framework's tensor, for one. The host may make it too, to pass it to a kernel.
    ///
    /// # Safety
    /// Unless `len` is 0, the address is aligned, and kernels may read and write the items for as
    /// long as they use the view. The host loads and stores through it only if it is the host's memory.
    #[inline(always)]
    pub unsafe fn from_address(address: u64, len: u64) -> Self {
        Self { address, len, launch: PhantomData }
    }

    /// The number of items.
    #[inline(always)]
    pub fn len(self) -> u64 {
        self.len
    }

    /// Whether there are no items.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The address of the first item in kernels.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.address
    }

    /// The first item.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut T {
        arch::global_ptr(self.address)
    }

    /// These items, or [`Refusal::OutOfBounds`].
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, items: Range<u64>) -> Result<Self> {
        if (items.start > items.end) | (items.end > self.len) {
            return Err(out_of_bounds(items.end.wrapping_sub(1).max(items.start), self.len));
        }
        let address = self.address + items.start * size::<T>();
        Ok(Self { address, len: items.end - items.start, ..self })
    }

    /// The `len` items from `first` on.
    #[inline(always)]
    #[track_caller]
    pub fn part(self, first: u64, len: u64) -> Result<Self> {
        self.slice(first..first.wrapping_add(len))
    }

    /// The whole items of another type that fit in the same bytes, or [`Refusal::Misaligned`].
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Result<View<'k, U>> {
        if self.address & (align_of::<U>() as u64 - 1) != 0 {
            return Err(Refusal::Misaligned.into());
        }
        Ok(self.recast())
    }

    /// No items.
    pub(crate) const EMPTY: Self = Self { address: 0, len: 0, launch: PhantomData };

    /// [`Self::part`], cut short where it would leave the array. Results that hold a view take a
    /// GPU many registers, so loops use this where the sizes have been checked before.
    #[inline(always)]
    pub(crate) fn clip(self, first: u64, len: u64) -> Self {
        let first = first.min(self.len);
        let address = self.address + first * size::<T>();
        Self { address, len: len.min(self.len - first), ..self }
    }

    /// [`Self::cast`], which is empty if it would be misaligned.
    #[inline(always)]
    pub(crate) fn recast<U: Pod>(self) -> View<'k, U> {
        let aligned = self.address & (align_of::<U>() as u64 - 1) == 0;
        let len = if aligned { self.len * size::<T>() / size::<U>() } else { 0 };
        View { address: self.address, len, launch: PhantomData }
    }

    /// The item at `index`, or zero if there is none. Unlike [`Self::load`] it is a plain access on
    /// the CPU too, so that the library's loops over many items can be vectorised.
    #[inline(always)]
    pub(crate) fn get(self, index: u64) -> T {
        if index >= self.len {
            return T::zeroed();
        }
        // SAFETY: the item is aligned and lies within the buffer, and any bits are a `T`.
        unsafe { arch::global_ptr::<T>(self.address + index * size::<T>()).read() }
    }

    /// Stores the item at `index`, if there is one.
    #[inline(always)]
    pub(crate) fn set(self, index: u64, value: T) {
        if index < self.len {
            // SAFETY: the item is aligned and lies within the buffer.
            unsafe { arch::global_ptr::<T>(self.address + index * size::<T>()).write(value) }
        }
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> View<'k, u8> {
        View { address: self.address, len: self.len * size::<T>(), launch: PhantomData }
    }

    /// The address of the item at `index`, which is aligned and lies within the buffer.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn address_of(self, index: u64) -> Result<u64> {
        if index >= self.len {
            return Err(out_of_bounds(index, self.len));
        }
        Ok(self.address + index * size::<T>())
    }

    /// The item at `index`. Like [`Self::store`] it is a plain access: a barrier, a signal or a quiet
    /// must order it with any other thread's or peer's write of that item.
    #[inline(always)]
    #[track_caller]
    pub fn load(self, index: u64) -> Result<T> {
        // SAFETY: the item is aligned and lies within the buffer, and any bits are a `T`.
        Ok(unsafe { racy::load(arch::global_ptr::<T>(self.address_of(index)?)) })
    }

    /// Stores the item at `index`.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, index: u64, value: T) -> Result<()> {
        // SAFETY: the item is aligned and lies within the buffer.
        unsafe { racy::store(arch::global_ptr::<T>(self.address_of(index)?), value) };
        Ok(())
    }

    /// Copies all of `from` to the start of this array, which must not overlap it. Each thread of
    /// `scope` does its part and goes on: [`Scope::sync`] waits for the whole.
    #[inline(always)]
    pub fn copy_from<N: Nic>(self, net: &Net<'_, N>, scope: Scope, from: Self) -> Result<()> {
        if from.len > self.len {
            return Err(Refusal::OutOfBounds.into());
        }
        self.bytes().copy_clipped(Crew::of(net, scope), from.bytes());
        Ok(())
    }
}

impl View<'_, u8> {
    /// The calling thread's part of a copy of as much of `from` as fits.
    #[inline(always)]
    pub(crate) fn copy_clipped(self, crew: Crew, from: Self) {
        let (index, threads) = (crew.index.into(), u64::from(crew.size).max(1));
        let copying = Copying { to: self.address, from: from.address, index, threads };
        // SAFETY: both arrays have this many bytes.
        unsafe { copying.bytes(from.len.min(self.len)) };
    }
}

/// One thread's view of a copy.
#[derive(Clone, Copy)]
struct Copying {
    to: u64,
    from: u64,
    index: u64,
    threads: u64,
}

impl Copying {
    /// # Safety
    /// Both addresses have `len` bytes.
    #[inline(always)]
    unsafe fn bytes(self, len: u64) {
        // SAFETY: every range lies within `len`, and is aligned for its type at both addresses.
        unsafe {
            if !cfg!(any(target_arch = "amdgpu", target_arch = "nvptx64")) {
                let run = len.div_ceil(self.threads).next_multiple_of(64);
                let start = len.min(self.index * run);
                let (to, from) = (self.to + start, self.from + start);
                let count = run.min(len - start) as usize;
                return racy::copy(arch::global_ptr(to), arch::global_ptr(from), count);
            }
            // The widest access for which the two addresses can be aligned at once.
            let skew = self.to ^ self.from;
            let mask = if skew & 15 == 0 { 15 } else { u64::from(skew & 3 == 0) * 3 };
            let head = len.min(self.to.wrapping_neg() & mask);
            let tail = head + ((len - head) & !mask);
            match mask {
                // A struct of 16 bytes would pass through scratch memory.
                15 => self.items::<u128>(head, tail),
                3 => self.items::<u32>(head, tail),
                _ => self.items::<u8>(head, tail),
            }
            let mut edge = self.index;
            while edge < head + (len - tail) {
                let at = if edge < head { edge } else { edge - head + tail };
                self.store(at, self.load::<u8>(at));
                edge += self.threads;
            }
        }
    }

    /// # Safety
    /// The bytes lie within the copy, and are aligned whole `T`s at both addresses.
    #[inline(always)]
    unsafe fn items<T>(self, start: u64, end: u64) {
        let step = self.threads * size::<T>();
        let mut at = start + self.index * size::<T>();
        // SAFETY: the caller guarantees aligned items up to `end`, and the loops stay below it.
        unsafe {
            // Four loads are under way at once, to cover their latency.
            while at + 3 * step < end {
                let (a, b) = (self.load::<T>(at), self.load::<T>(at + step));
                let (c, d) = (self.load::<T>(at + 2 * step), self.load::<T>(at + 3 * step));
                self.store(at, a);
                self.store(at + step, b);
                self.store(at + 2 * step, c);
                self.store(at + 3 * step, d);
                // With a plain sum, LLVM would keep each of its multiples in a register of its own.
                at = at.saturating_add(4 * step);
            }
            while at < end {
                self.store(at, self.load::<T>(at));
                at += step;
            }
        }
    }

    #[inline(always)]
    unsafe fn load<T>(self, at: u64) -> T {
        // SAFETY: `items` and `bytes` pass only offsets of aligned items within the source.
        unsafe { arch::global_ptr::<T>(self.from + at).read() }
    }

    #[inline(always)]
    unsafe fn store<T>(self, at: u64, value: T) {
        // SAFETY: `items` and `bytes` pass only offsets of aligned items within the target.
        unsafe { arch::global_ptr::<T>(self.to + at).write(value) }
    }
}
