//! Memory that a device can use, which is released on drop.

use super::Gpu;
use crate::Result;
use crate::os::SharedMemory;
use bytemuck::Pod;
use std::sync::Arc;

/// Who owns a device's memory, which decides how it is released.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    Allocated,
    /// The user's.
    User,
    /// Another process's, through IPC.
    Imported,
    /// Another process's, through a file descriptor.
    Mapping,
}

/// Memory of the device itself. Its atomics need not be atomic with the CPU's.
pub(crate) struct DeviceMemory {
    gpu: Gpu,
    address: u64,
    len: usize,
    ownership: Ownership,
}

impl DeviceMemory {
    /// Memory that holds `items`.
    pub fn new<T: Pod>(gpu: &Gpu, items: &[T]) -> Result<Self> {
        let memory = Self::uninitialised(gpu, size_of_val(items))?;
        memory.write(0, items)?;
        Ok(memory)
    }

    pub fn uninitialised(gpu: &Gpu, len: usize) -> Result<Self> {
        let len = len.max(1);
        Ok(Self::hold(gpu, gpu.device.alloc(len)?, len, Ownership::Allocated))
    }

    /// Takes over memory of the device's runtime.
    pub(crate) fn hold(gpu: &Gpu, address: u64, len: usize, ownership: Ownership) -> Self {
        Self { gpu: gpu.clone(), address, len, ownership }
    }

    pub(crate) fn ownership(&self) -> Ownership {
        self.ownership
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Copies `items` in. A running kernel may access these bytes only atomically, and sees whole
    /// words.
    pub fn write<T: Pod>(&self, offset: usize, items: &[T]) -> Result<()> {
        assert!(offset + size_of_val(items) <= self.len);
        if items.is_empty() {
            return Ok(());
        }
        self.gpu.device.write(self.address + offset as u64, bytemuck::cast_slice(items))
    }

    pub fn read<T: Pod>(&self, offset: usize, count: usize) -> Result<Vec<T>> {
        assert!(offset + count * size_of::<T>() <= self.len);
        let mut items = vec![T::zeroed(); count];
        self.gpu.device.read(self.address + offset as u64, bytemuck::cast_slice_mut(&mut items))?;
        Ok(items)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let (device, address, len) = (Arc::clone(&self.gpu.device), self.address, self.len);
        match self.ownership {
            Ownership::Allocated => self.gpu.when_idle(move || device.free(address, len)),
            Ownership::User => {}
            // These fail only on a device that is lost, with all its mappings.
            Ownership::Imported => self
                .gpu
                .when_idle(move || drop(device.rdma().map(|runtime| runtime.close_ipc(address)))),
            Ownership::Mapping => self.gpu.when_idle(move || {
                drop(device.rdma().map(|runtime| runtime.close_mapping(address, len)))
            }),
        }
    }
}

/// Host memory that a device can reach too.
pub(crate) struct MappedMemory {
    gpu: Gpu,
    host: Arc<SharedMemory>,
    address: u64,
}

impl MappedMemory {
    pub fn new(gpu: &Gpu, host: Arc<SharedMemory>) -> Result<Self> {
        let address = gpu.device.map(host.as_ptr(), host.mapped_len())?;
        Ok(Self { gpu: gpu.clone(), host, address })
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn host(&self) -> &Arc<SharedMemory> {
        &self.host
    }

    /// The device's address for the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        let (device, host) = (Arc::clone(&self.gpu.device), Arc::clone(&self.host));
        self.gpu.when_idle(move || device.unmap(host.as_ptr()));
    }
}

/// A word of the host's memory that kernels can set. The host reads it with no call of the GPU's runtime,
/// so also while a stream is being captured.
pub struct HostFlag(MappedMemory);

impl HostFlag {
    /// A flag that is clear.
    pub fn new(gpu: &Gpu) -> Result<Self> {
        MappedMemory::new(gpu, Arc::new(SharedMemory::new(8)?)).map(Self)
    }

    /// The address of its 64 bits in kernels.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// Whether a kernel has stored anything but zero there.
    pub fn is_set(&self) -> bool {
        let mut word = [0; 8];
        self.0.host().read(0, &mut word);
        word != [0; 8]
    }
}
