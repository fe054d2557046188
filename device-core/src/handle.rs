//! The handle through which a kernel that the user launches gets its [`Net`].
#![allow(unsafe_code)]

use crate::arch::{self, DeviceWord};
use crate::net::NetRecord;
use crate::{Family, Net, Nic, Refusal, Result};
use bytemuck::{Pod, Zeroable};
use core::mem::offset_of;

/// A rank's queues and memory, for a GPU kernel that has its own entry point and launcher. The host
/// gets it from `Context::handle` or `Fabric::device_context` and passes it as a kernel argument.
///
/// It is one opaque word, the address of a versioned record in GPU memory. A context's handle never
/// changes and suits launches of any shape, so a captured graph can hold it.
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
/// Every method has this contract:
/// - The handle is zero, or it belongs to a context on this GPU that outlives the launch.
/// - While the launch runs, the host neither activates nor revokes the handle, and does not drain
///   the context, open SDMA queues or free memory. It may allocate.
/// - The kernel does not use a queue pair while the host reconnects it.
/// - All threads of a wave pass the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Handle(u64);

/// The record that a [`Handle`] points to. The fields before `net` keep their place in every release.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct HandleRecord {
    /// [`Self::VERSION`] while the handle is active, and 0 once it is revoked.
    pub version: u32,
    /// The [`Family`] of its queues.
    pub family: u32,
    /// The address of the word that takes the first error.
    pub status: u64,
    /// Complete but for the launch shape, which a kernel reads from the GPU.
    pub net: NetRecord,
}

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => 0,
    }
}

impl HandleRecord {
    /// The release, since any release may change the records that kernels read.
    pub const VERSION: u32 = number(env!("CARGO_PKG_VERSION_MAJOR")) << 20
        | number(env!("CARGO_PKG_VERSION_MINOR")) << 10
        | number(env!("CARGO_PKG_VERSION_PATCH"));
}

/// Loads the `T` at `address`, which is the same for all active lanes.
///
/// # Safety
/// `address` is aligned, `T` is one 32-bit word or any number of 64-bit words, and nothing writes
/// to it during the launch.
#[inline(always)]
pub unsafe fn constant<T: Pod>(address: u64) -> T {
    // SAFETY: the caller guarantees an aligned value that does not change during the launch.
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

    /// The NIC family of the context's queues. It fails with [`Refusal::BadHandle`] unless the handle is
    /// active and comes from the same release of wavebell.
    ///
    /// # Safety
    /// See [`Handle`].
    #[inline(always)]
    pub unsafe fn family(self) -> Result<Family> {
        if self.0 == 0 {
            return Err(Refusal::BadHandle.into());
        }
        // SAFETY: the handle is not zero, so its record is live, and every release has these fields.
        let (version, family): (u32, u32) = unsafe {
            (
                self.field(offset_of!(HandleRecord, version)),
                self.field(offset_of!(HandleRecord, family)),
            )
        };
        if version != HandleRecord::VERSION {
            return Err(Refusal::BadHandle.into());
        }
        Family::from_number(family).ok_or(Refusal::WrongFamily.into())
    }

    /// The calling thread's [`Net`], with the code of family `N` alone. [`with_net!`](crate::with_net!)
    /// chooses the family at run time.
    ///
    /// It fails where [`family`](Self::family) does, and for a context of another family. It must be
    /// called on a GPU, in a launch of fewer than 2^31 threads.
    ///
    /// # Safety
    /// See [`Handle`].
    #[inline(always)]
    pub unsafe fn net<N: Nic>(self) -> Result<Net<'static, N>> {
        // SAFETY: `family` has the same contract as this function.
        if unsafe { self.family() }? != N::FAMILY {
            return Err(Refusal::WrongFamily.into());
        }
        let launch = arch::launch().ok_or(Refusal::BadShape)?;
        let ([x, y, z], [a, b, c]) = launch.shape;
        // A GPU has under 2^16 blocks in y and in z, and at most 1,024 threads in a block.
        let (blocks, threads) = (u64::from(x) * u64::from(y * z), a * b * c);
        if (blocks | blocks.wrapping_mul(threads.into())) >> 31 != 0 {
            return Err(Refusal::BadShape.into());
        }
        // SAFETY: the record is of this version and family, and its tables outlive the launch.
        unsafe {
            let record = NetRecord {
                blocks: blocks as u32,
                threads,
                ..self.field(offset_of!(HandleRecord, net))
            };
            Ok(Net::in_launch(record, launch))
        }
    }

    /// Stores an error for the host's `Context::check` or `DeviceContext::finish`. Only the first
    /// error that any thread reports is kept.
    ///
    /// # Safety
    /// See [`Handle`].
    #[inline(always)]
    pub unsafe fn report(self, result: Result<()>) {
        if let (Err(error), true) = (result, self.0 != 0) {
            // SAFETY: the handle is not zero, so its record is live. Every release has this field,
            // and the word that it points to lasts as long as the context.
            let status = unsafe { DeviceWord::at(self.field(offset_of!(HandleRecord, status))) };
            status.compare_swap(0, error.to_bits());
        }
    }
}

/// The calling thread's [`Net`] from a copy of a handle's record, for calls that it makes alone. There is
/// none on the CPU.
///
/// # Safety
/// As for [`Handle`], of a context of family `N`. It has only the regions that the copy knows.
#[inline(always)]
pub unsafe fn net_of<N: Nic>(record: NetRecord) -> Option<Net<'static, N>> {
    // SAFETY: the caller guarantees that the record's tables are of this family, and outlive the launch.
    arch::launch().map(|launch| unsafe { Net::in_launch(record, launch) })
}

/// The handle of the [`HandleRecord`] at `address`.
pub fn handle_at(address: u64) -> Handle {
    Handle(address)
}

/// `with_net!(handle, net => work(net))` is `work` of [`Handle::net`], for the family that the
/// context has at run time. `work` returns a [`Result`], and is compiled for every family.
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

/// `$work`, with `$N` the family among these that has `$number`, or else the first.
#[doc(hidden)]
#[macro_export]
macro_rules! with_family {
    ($number:expr, $N:ident => $work:expr; $first:ident $_first:literal $(, $nic:ident $_suffix:literal)*) => {
        match $number {
            $(number if number == $crate::Family::$nic as u64 => {
                type $N = $crate::$nic;
                $work
            })*
            _ => {
                type $N = $crate::$first;
                $work
            }
        }
    };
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
