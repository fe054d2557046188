//! What a real NIC needs of a GPU: memory that both can reach, and the NIC's doorbells.
#![cfg_attr(not(feature = "verbs"), allow(dead_code))]

use super::ipc::Ipc;
use super::memory::Tenure;
use super::{DeviceMemory, Gpu, MappedMemory};
use crate::transport::SharedMemory;
use crate::{Error, Result};
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// The most that one copy of zeroes takes.
const ZEROES: usize = 4 << 20;

/// The calls of a GPU's runtime for memory that more than its own kernels use.
pub(super) trait Rdma: Ipc {
    /// As in `0000:c1:00.0`.
    fn pci_address(&self) -> Result<String>;
    /// Memory in which a running kernel sees a NIC's writes, in the order that they were made.
    fn alloc_coherent(&self, len: usize) -> Result<u64>;
    /// Whole pages of device memory as a dma-buf, and where in it they start.
    fn export(&self, address: u64, len: usize) -> Result<(OwnedFd, u64)>;
    /// The device's address for a page of a NIC's registers, until it is unmapped.
    fn map_registers(&self, page: *mut u8, len: usize) -> Result<u64>;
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
        let Some(rdma) = gpu.device.rdma() else { return Self::on_host(gpu, len) };
        let page = rustix::param::page_size();
        let padded = len.max(1).next_multiple_of(page) + page;
        let allocation = DeviceMemory::hold(gpu, rdma.alloc_coherent(padded)?, padded, Tenure::Own);
        let address = allocation.address().next_multiple_of(page as u64);
        let memory = Self::Device { allocation, address, len };
        let zeroes = vec![0; len.min(ZEROES)];
        for offset in (0..len).step_by(ZEROES) {
            memory.write(offset, &zeroes[..ZEROES.min(len - offset)])?;
        }
        Ok(memory)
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

    /// The caller checks the range.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Host(mapped) => mapped.host().write(offset, bytes),
            Self::Device { allocation, address, .. } => {
                allocation.write((address - allocation.address()) as usize + offset, bytes)?;
            }
        }
        Ok(())
    }

    /// The caller checks the range.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        match self {
            Self::Host(mapped) => mapped.host().read(offset, bytes),
            Self::Device { .. } if bytes.is_empty() => {}
            Self::Device { allocation, address, .. } => {
                allocation.gpu().device.read(address + offset as u64, bytes)?;
            }
        }
        Ok(())
    }

    /// A dma-buf that holds the memory, and the offset of its first byte there.
    pub fn export(&self) -> Result<(OwnedFd, u64)> {
        let not_on_gpu = || Error::Gpu("only a GPU's own memory is a dma-buf".into());
        let Self::Device { allocation, address, len } = self else { return Err(not_on_gpu()) };
        let page = rustix::param::page_size();
        let lead = *address as usize % page;
        let rdma = allocation.gpu().device.rdma().ok_or_else(not_on_gpu)?;
        let whole = (lead + len).max(1).next_multiple_of(page);
        let (file, offset) = rdma.export(address - lead as u64, whole)?;
        Ok((file, offset + lead as u64))
    }
}

/// A page of a NIC's doorbell registers, mapped for a device.
pub(crate) struct Registers {
    gpu: Gpu,
    page: usize,
    address: u64,
}

impl Registers {
    /// Maps the page that holds `register`.
    pub fn map(gpu: &Gpu, register: *mut u8) -> Result<Self> {
        let len = rustix::param::page_size();
        let page = register.map_addr(|address| address - address % len);
        let address = match gpu.device.rdma() {
            Some(rdma) => rdma.map_registers(page, len)?,
            None => page.expose_provenance() as u64,
        };
        Ok(Self { gpu: gpu.clone(), page: page.expose_provenance(), address })
    }

    /// The device's address for `register`, if it is in this page.
    pub fn address_of(&self, register: *mut u8) -> Option<u64> {
        let offset = register.addr().wrapping_sub(self.page);
        (offset < rustix::param::page_size()).then(|| self.address + offset as u64)
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        let (device, page) = (Arc::clone(&self.gpu.device), self.page);
        self.gpu.when_idle(move || device.unmap(std::ptr::with_exposed_provenance_mut(page)));
    }
}

impl Gpu {
    /// Where it is on the PCI bus, if it is there and says so.
    pub(crate) fn pci_address(&self) -> Option<String> {
        self.device.rdma()?.pci_address().ok().map(|address| address.to_ascii_lowercase())
    }
}
