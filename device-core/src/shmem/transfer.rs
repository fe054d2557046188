//! Puts and gets.

use super::words::Words;
use super::{Peer, together};
use crate::arch;
use crate::{MAX_MESSAGE, Nic, Refusal, Request, Result, Sym, View};
use bytemuck::Pod;

impl<'k, N: Nic> Peer<'k, N> {
    /// A copy by all threads of the scope, within the limits of a request.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(super) fn copy<T: Pod>(&self, to: View<'k, T>, from: View<'k, T>) -> Result<()> {
        if from.bytes().len() > MAX_MESSAGE {
            return Err(Refusal::TooLong.into());
        }
        // Any thread may have stored the source, and any may use either array next.
        self.scope.sync(&self.net);
        to.copy_from(&self.net.here(), self.scope, from)?;
        self.scope.sync(&self.net);
        Ok(())
    }

    /// Posts `request` and waits for it.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(super) fn complete(&self, request: Request) -> Result<()> {
        self.qp().wait(self.qp().post_signaled(request)?)
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn store<T: Pod>(&self, to: Sym<T>, from: Sym<T>, blocking: bool) -> Result<()> {
        self.transfer(
            (from, to),
            blocking,
            |from, to| Request::write(to, from),
            #[inline(always)]
            |from, to| {
                self.copy(to, from)?;
                if self.scope.index(&self.net) == 0 {
                    write_back();
                }
                Ok(())
            },
        )
    }

    /// Starts to copy all of this rank's `from` to the start of the peer's `to`.
    #[doc(alias = "shmem_putmem_nbi")]
    #[inline(always)]
    pub fn put_nbi<T: Pod>(&self, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.store(to, from, false)
    }

    /// Copies all of this rank's `from` to the start of the peer's `to`. When it returns, `from`
    /// may be changed; only a [`quiet`](Self::quiet) says that the data has arrived.
    #[doc(alias = "shmem_putmem")]
    #[inline(always)]
    pub fn put<T: Pod>(&self, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.store(to, from, true)
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn fetch<T: Pod>(&self, to: Sym<T>, from: Sym<T>, blocking: bool) -> Result<()> {
        self.transfer(
            (to, from),
            blocking,
            Request::read,
            #[inline(always)]
            |to, from| {
                // These loads must not be served from lines that an earlier get left in a cache.
                arch::acquire_from_nic();
                self.copy(to, from)
            },
        )
    }

    /// Starts to copy all of the peer's `from` to the start of this rank's `to`.
    #[doc(alias = "shmem_getmem_nbi")]
    #[inline(always)]
    pub fn get_nbi<T: Pod>(&self, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.fetch(to, from, false)
    }

    /// Copies all of the peer's `from` to the start of this rank's `to`.
    #[doc(alias = "shmem_getmem")]
    #[inline(always)]
    pub fn get<T: Pod>(&self, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.fetch(to, from, true)
    }

    /// Puts `value`, of at most 16 bytes, as inline data. It needs no source buffer and does not
    /// block.
    #[doc(alias = "shmem_p")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn put_value<T: Pod>(&self, to: Sym<T>, value: T) -> Result<()> {
        const { assert!(size_of::<T>() <= 16, "an immediate value has at most 16 bytes") };
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || match self.view(to)? {
                // A word that a peer may be waiting on is stored whole, at system scope.
                Some(to) if matches!(size_of::<T>(), 1 | 2 | 4 | 8) => {
                    Words::write_first(to, to_bits(value))
                }
                Some(to) => to.store(0, value).map(|()| write_back()),
                None => self.qp().post(Request::write_inline(self.remote(to)?, bytes_of(&value))),
            },
        )
    }

    /// [`put_value`](Self::put_value) for the low bytes of `value`, as many as `to` has, with any alignment.
    #[doc(hidden)]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn put_bytes(&self, to: Sym<u8>, value: u128) -> Result<()> {
        check_value(to)?;
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || match self.view(to)? {
                Some(to) => {
                    Words::write(to, value);
                    Ok(())
                }
                None => self.qp().post(Request::write_number(self.remote(to)?, value)),
            },
        )
    }

    /// The peer's value, of at most 16 bytes. One of 2, 4 or 8 bytes is read whole if it is aligned to its
    /// size. OpenSHMEM calls it `g`. It needs a heap.
    #[doc(alias = "shmem_g")]
    #[inline(always)]
    pub fn get_value<T: Pod>(&self, from: Sym<T>) -> Result<T> {
        const { assert!(size_of::<T>() <= 16, "an immediate value has at most 16 bytes") };
        if !from.byte_range().start.is_multiple_of(align_of::<T>() as u64) {
            return Err(Refusal::Misaligned.into());
        }
        self.get_bytes(from.at(0)?.cast()).map(from_bits)
    }

    /// [`get_value`](Self::get_value) for all of `from`, as a little-endian number.
    #[doc(hidden)]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn get_bytes(&self, from: Sym<u8>) -> Result<u128> {
        check_value(from)?;
        let mut high = 0;
        let low = self.scope.lead_for(
            &self.net,
            #[inline(always)]
            || {
                let landing = together::landing(&self.net)?.cast::<u8>().clip(0, from.len());
                let arrived = match self.view(from)? {
                    Some(from) => {
                        // Whatever told the caller that the value is there comes before its load.
                        arch::acquire_from_nic();
                        from
                    }
                    None => {
                        self.complete(Request::read(self.local(landing)?, self.remote(from)?))?;
                        self.net.view(landing)?
                    }
                };
                let value = Words::read(arrived);
                high = (value >> 64) as u64;
                Ok(value as u64)
            },
        )?;
        if from.len() > 8 {
            high = self.scope.share(&self.net, high)?;
        }
        Ok(u128::from(high) << 64 | u128::from(low))
    }

    /// One thread's [`put_nbi`](Self::put_nbi), if that `is_wanted`, valid and goes through the NIC. Any
    /// other is left to `otherwise`, so that a caller can keep it out of line.
    #[doc(hidden)]
    #[inline(always)]
    pub fn put_nbi_or(
        &self,
        is_wanted: bool,
        (to, from): (Sym<u8>, Sym<u8>),
        otherwise: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (from, to) = self.ends(from, to);
        let request = Request::write(to.remote(), from.local());
        self.qp().post_or(is_wanted & from.reaches_by_nic(to), request, otherwise)
    }
}

#[inline(always)]
fn check_value(bytes: Sym<u8>) -> Result<()> {
    if (1..=16).contains(&bytes.len()) { Ok(()) } else { Err(Refusal::BadArgument.into()) }
}

/// The value of up to 16 bytes that the low bytes of `bits` hold.
#[allow(unsafe_code)]
#[inline(always)]
pub(crate) fn from_bits<T: Pod>(bits: u128) -> T {
    const { assert!(size_of::<T>() <= 16) };
    // SAFETY: there are enough bytes, and any are a `T`.
    unsafe { core::mem::transmute_copy(&bits) }
}

/// The inverse of [`from_bits`], whose other bytes are zero.
#[inline(always)]
pub(crate) fn to_bits<T: Pod>(value: T) -> u128 {
    let mut bytes = [0; 16];
    bytes[..size_of::<T>()].copy_from_slice(bytes_of(&value));
    u128::from_le_bytes(bytes)
}

/// Makes a put into peer memory visible with no further call, as one through the NIC would be. Its
/// plain stores could otherwise stay in this GPU's cache while the peer waits for them.
#[inline(always)]
fn write_back() {
    arch::release_to_nic();
}

/// Unlike bytemuck's, this has no check that would keep the value in a GPU's scratch memory.
#[allow(unsafe_code)]
#[inline(always)]
fn bytes_of<T: Pod>(value: &T) -> &[u8] {
    // SAFETY: every byte of a `Pod` is initialised.
    unsafe { core::slice::from_raw_parts((&raw const *value).cast(), size_of::<T>()) }
}
