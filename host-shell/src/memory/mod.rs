//! Memory that kernels, NICs and the other ranks of a host can all reach.

mod budget;
mod ipc;
mod target;

pub(crate) use budget::check_fits;
pub(crate) use ipc::Exports;
pub(crate) use target::{AtomicsLock, Target};

use crate::gpu::{DeviceMemory, Gpu, MappedMemory, Ownership};
use crate::os::SharedMemory;
use crate::{Error, Result};
use std::sync::Arc;

/// Device memory is cleared in copies of at most this many bytes.
const ZEROES: usize = 4 << 20;

/// What NICs may do with a buffer. Its owner's kernels and host can always read and write it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Local writes, and peers' reads, writes and atomics.
    #[default]
    Full,
    /// All of those except peers' atomics, of which on mlx5 every signal is one.
    NoAtomics,
    /// Reads only, by this rank or by a peer.
    ReadOnly,
    /// Reads and writes by this rank only.
    Private,
}

impl Access {
    /// The access that another rank has sent as `access as u8`. Any other byte allows the least.
    pub(crate) fn from_byte(byte: u8) -> Self {
        let all = [Self::Full, Self::NoAtomics, Self::ReadOnly];
        all.into_iter().find(|&access| access as u8 == byte).unwrap_or(Self::Private)
    }
}

/// Memory that kernels use and that NICs can be given.
pub(crate) enum Memory {
    Host(MappedMemory),
    /// `len` bytes at `address`, within `allocation`.
    Device {
        allocation: DeviceMemory,
        address: u64,
        len: usize,
    },
}

impl Memory {
    /// `len` zeroed bytes of the host's memory, from the start of a page.
    pub fn on_host(gpu: &Gpu, len: usize) -> Result<Self> {
        MappedMemory::new(gpu, Arc::new(SharedMemory::new(len)?)).map(Self::Host)
    }

    /// `len` zeroed bytes of the device's own memory, from the start of a page. The CPU's own is
    /// the host's.
    pub fn on_device(gpu: &Gpu, len: usize) -> Result<Self> {
        let Some(rdma) = gpu.rdma() else { return Self::on_host(gpu, len) };
        let page = rustix::param::page_size();
        let padded = len.max(1).next_multiple_of(page) + page;
        let allocation =
            DeviceMemory::hold(gpu, rdma.alloc_coherent(padded)?, padded, Ownership::Allocated);
        let address = allocation.address().next_multiple_of(page as u64);
        let memory = Self::Device { allocation, address, len };
        let zeroes = vec![0; len.min(ZEROES)];
        for offset in (0..len).step_by(ZEROES) {
            memory.write(offset, &zeroes[..ZEROES.min(len - offset)])?;
        }
        Ok(memory)
    }

    /// `len` bytes of the device's memory with any contents, which are not shared. On the CPU they
    /// take pages only as they are written.
    pub fn reserve(gpu: &Gpu, len: usize) -> Result<Self> {
        if gpu.rdma().is_none() {
            return Self::on_host(gpu, len).inspect(Self::close_file);
        }
        let allocation = DeviceMemory::uninitialised(gpu, len)?;
        Ok(Self::Device { address: allocation.address(), allocation, len })
    }

    /// Gives up the file descriptor of host memory. No other process can open it from then on.
    pub fn close_file(&self) {
        self.host().inspect(|host| host.close_file());
    }

    /// The device's address for the first byte.
    pub fn address(&self) -> u64 {
        match self {
            Self::Host(mapped) => mapped.address(),
            Self::Device { address, .. } => *address,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Host(mapped) => mapped.host().len(),
            Self::Device { len, .. } => *len,
        }
    }

    /// The device that can reach it.
    pub fn gpu(&self) -> &Gpu {
        match self {
            Self::Host(mapped) => mapped.gpu(),
            Self::Device { allocation, .. } => allocation.gpu(),
        }
    }

    /// Whether one device can reach both.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.gpu().is(other.gpu())
    }

    /// The memory, if it is the host's.
    pub fn host(&self) -> Option<&Arc<SharedMemory>> {
        match self {
            Self::Host(mapped) => Some(mapped.host()),
            Self::Device { .. } => None,
        }
    }

    /// Copies `bytes` in. The caller has checked the range.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Host(mapped) => mapped.host().write(offset, bytes),
            Self::Device { allocation, address, .. } => {
                allocation.write((address - allocation.address()) as usize + offset, bytes)?;
            }
        }
        Ok(())
    }

    /// Copies `bytes` out. The caller has checked the range.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        match self {
            Self::Host(mapped) => mapped.host().read(offset, bytes),
            Self::Device { .. } if bytes.is_empty() => {}
            Self::Device { allocation, address, .. } => {
                allocation.gpu().read(address + offset as u64, bytes)?;
            }
        }
        Ok(())
    }

    /// A dma-buf that holds the memory, and the offset of its first byte there.
    #[cfg(feature = "verbs")]
    pub fn export(&self) -> Result<(std::os::fd::OwnedFd, u64)> {
        let not_on_gpu = || Error::Gpu("only a GPU's own memory is a dma-buf".into());
        let Self::Device { allocation, address, len } = self else { return Err(not_on_gpu()) };
        let page = rustix::param::page_size();
        let lead = *address as usize % page;
        let rdma = allocation.gpu().rdma().ok_or_else(not_on_gpu)?;
        let whole = (lead + len).max(1).next_multiple_of(page);
        let (file, offset) = rdma.export(address - lead as u64, whole)?;
        Ok((file, offset + lead as u64))
    }

    /// The caller's own `len` bytes at `start`, which is an address in the kernels of `gpu`.
    ///
    /// # Safety
    /// They can be read and written for as long as the result is used.
    #[allow(unsafe_code)]
    pub unsafe fn of_user(gpu: &Gpu, start: *mut u8, len: usize) -> Result<Self> {
        let refuse =
            |why: &str| Error::setting("buffer", format!("{len} bytes at {start:p} {why}"));
        let address = start.expose_provenance() as u64;
        let end = address.checked_add(len as u64).filter(|_| address != 0);
        let end = end.ok_or_else(|| refuse("are no range of addresses"))?;
        let Some(runtime) = gpu.rdma() else {
            // SAFETY: the caller guarantees that the bytes stay readable and writable.
            let memory = unsafe { SharedMemory::of_user(start, len) };
            return MappedMemory::new(gpu, Arc::new(memory)).map(Self::Host);
        };
        match runtime.allocation(address) {
            Err(error) => Err(refuse(&format!(
                "are not memory of the GPU ({error}); give a device pointer, or register the \
                 host's memory as a file"
            ))),
            Ok((whole, _)) if end > whole.end => {
                Err(refuse(&format!("leave their allocation, which ends at {:#x}", whole.end)))
            }
            Ok((_, owner)) if owner != runtime.ordinal() => {
                Err(refuse(&format!("are on GPU {owner}, not on GPU {}", runtime.ordinal())))
            }
            Ok(_) => {
                let allocation = DeviceMemory::hold(gpu, address, len, Ownership::User);
                Ok(Self::Device { allocation, address, len })
            }
        }
    }

    fn is_users(&self) -> bool {
        match self {
            Self::Host(mapped) => !mapped.host().is_file(),
            Self::Device { allocation, .. } => allocation.ownership() == Ownership::User,
        }
    }
}
