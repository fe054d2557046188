//! The way in for kernels that the caller launches.
#![allow(unsafe_code)]

use crate::arch::{self, DeviceWord};
use crate::net::NetRecord;
use crate::{Family, Net, Nic, Refusal, Result};
use bytemuck::{Pod, Zeroable};
use core::mem::offset_of;

/// A fabric, for a GPU kernel with an entry point and a launcher of its own. The host gets it from
/// `Fabric::lend`, and passes it as it would a pointer.
///
/// It is one opaque word, which names a versioned record in the GPU's memory. A fabric's handle
/// never changes and suits launches of any shape, so a graph can hold it.
///
/// ```
/// use wavebell_core::{Handle, Mlx5, Rank, Result, Sym};
///
/// unsafe fn greet(handle: Handle, word: Sym<u64>) -> Result<()> {
///     let net = unsafe { handle.net::<Mlx5>() }?;
///     net.peer(Rank(0))?.put_value(word, 1)
/// }
///
/// /// What an `extern "gpu-kernel"` function does.
/// unsafe fn entry(handle: Handle, word: Sym<u64>) {
///     unsafe { handle.report(greet(handle, word)) }
/// }
/// ```
///
/// # Safety
/// Its methods are unsafe, with one contract. The handle is zero, or is of a fabric on this GPU that
/// outlives the launch. No loan of that fabric begins or ends during the launch. All threads of a
/// wave give the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Handle(u64);

/// What a [`Handle`] names. The fields before `net` stay in place in every version.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LoanRecord {
    /// [`Self::VERSION`] while the fabric is lent, and otherwise 0.
    pub version: u32,
    /// The [`Family`] of its queues.
    pub family: u32,
    /// The address of the word that takes the first error.
    pub status: u64,
    /// All but the shape, which a kernel learns from the GPU.
    pub net: NetRecord,
}

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => 0,
    }
}

impl LoanRecord {
    /// The release, since any release may change the records that kernels read.
    pub const VERSION: u32 = number(env!("CARGO_PKG_VERSION_MAJOR")) << 20
        | number(env!("CARGO_PKG_VERSION_MINOR")) << 10
        | number(env!("CARGO_PKG_VERSION_PATCH"));
}

/// The `T` at `address`, which all active lanes share.
///
/// # Safety
/// It is aligned, one 32-bit word or any number of 64-bit ones, and left alone during the launch.
#[inline(always)]
pub unsafe fn constant<T: Pod>(address: u64) -> T {
    // SAFETY: the caller's promise.
    unsafe { arch::constant(arch::uniform64(address)) }
}

impl Handle {
    /// # Safety
    /// See [`Handle`]. The handle is not zero, and a `T` lies at `offset` of its record.
    #[inline(always)]
    unsafe fn field<T: Pod>(self, offset: usize) -> T {
        // SAFETY: the host leaves the record alone during a launch.
        unsafe { constant(self.0 + offset as u64) }
    }

    /// The family of the fabric's queues. It is [`Refusal::BadHandle`] unless the fabric is lent, by
    /// the same release of wavebell.
    ///
    /// # Safety
    /// See [`Handle`].
    #[inline(always)]
    pub unsafe fn family(self) -> Result<Family> {
        if self.0 == 0 {
            return Err(Refusal::BadHandle.into());
        }
        // SAFETY: the caller's promise, and every version has these fields.
        let (version, family): (u32, u32) = unsafe {
            (
                self.field(offset_of!(LoanRecord, version)),
                self.field(offset_of!(LoanRecord, family)),
            )
        };
        if version != LoanRecord::VERSION {
            Err(Refusal::BadHandle.into())
        } else if family == Family::Bnxt as u32 {
            Ok(Family::Bnxt)
        } else if family == Family::Ionic as u32 {
            Ok(Family::Ionic)
        } else {
            Ok(Family::Mlx5)
        }
    }

    /// The calling thread's [`Net`], with the code of family `N` alone. [`with_net!`](crate::with_net!)
    /// chooses the family at run time.
    ///
    /// It is refused as [`family`](Self::family) is, for a fabric of another family, and unless it
    /// is called on a GPU, in a launch of one dimension and under 2^31 threads.
    ///
    /// # Safety
    /// See [`Handle`].
    #[inline(always)]
    pub unsafe fn net<N: Nic>(self) -> Result<Net<'static, N>> {
        // SAFETY: the caller's promise.
        if unsafe { self.family() }? != N::FAMILY {
            return Err(Refusal::WrongFamily.into());
        }
        let (thread, [blocks, threads], is_flat) = arch::launch().ok_or(Refusal::BadShape)?;
        if !is_flat | ((u64::from(blocks) * u64::from(threads)) >> 31 != 0) {
            return Err(Refusal::BadShape.into());
        }
        // SAFETY: the record is of this version and family, and its tables outlive the launch.
        unsafe {
            let record = NetRecord { blocks, threads, ..self.field(offset_of!(LoanRecord, net)) };
            Ok(Net::new(record, thread))
        }
    }

    /// Keeps an error for the host's `Loan::finish`, unless a thread has reported one before.
    ///
    /// # Safety
    /// See [`Handle`].
    #[inline(always)]
    pub unsafe fn report(self, result: Result<()>) {
        if let (Err(error), true) = (result, self.0 != 0) {
            // SAFETY: the caller's promise; every version has this field, and the word lasts as
            // long as the fabric.
            let status = unsafe { DeviceWord::at(self.field(offset_of!(LoanRecord, status))) };
            status.compare_swap(0, error.to_bits());
        }
    }
}

/// The handle of the [`LoanRecord`] at `address`.
pub fn handle_at(address: u64) -> Handle {
    Handle(address)
}

/// `with_net!(handle, net => work(net))` is `work` of [`Handle::net`], for the family that the
/// fabric has at run time. `work` returns a [`Result`], and is compiled for every family.
///
/// It is unsafe, with the contract of [`Handle`].
///
/// ```
/// use wavebell_core::{Handle, Refusal, Scope, with_net};
///
/// let handle: Handle = bytemuck::Zeroable::zeroed();
/// let result = unsafe { with_net!(handle, net => net.quiet(Scope::Block)) };
/// assert_eq!(result, Err(Refusal::BadHandle.into()));
/// ```
#[macro_export]
macro_rules! with_net {
    ($handle:expr, $net:pat => $work:expr) => {{
        let handle: $crate::Handle = $handle;
        $crate::for_built_nics! { try_nics!(handle, $net => $work;) }
    }};
}

/// [`with_net!`] among these families.
#[doc(hidden)]
#[macro_export]
macro_rules! try_nics {
    ($handle:ident, $net:pat => $work:expr; $($nic:ident $suffix:literal),*) => {
        match $handle.family() {
            $(Ok($crate::Family::$nic) => match $handle.net::<$crate::$nic>() {
                Ok($net) => $work,
                Err(error) => Err(error),
            },)*
            other => other.and(Err($crate::Refusal::WrongFamily.into())),
        }
    };
}
