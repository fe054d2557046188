//! What kernels are told of a context, and the handle through which the caller's own kernels read it.

use super::Context;
use crate::gpu::DeviceMemory;
use crate::os::lock;
use crate::{Error, Gpu, GpuKind, Handle, Result};
use bytemuck::Zeroable;
use wavebell_core::raw::{HandleRecord, NetRecord, handle_at};

/// The record that a [`Handle`] points to, on the host and on the device.
pub(super) struct Published {
    record: HandleRecord,
    on_device: DeviceMemory,
}

impl Published {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let record = HandleRecord::zeroed();
        Ok(Self { record, on_device: DeviceMemory::new(gpu, &[record])? })
    }

    /// What a launch passes to its kernel, but for the shape.
    pub fn net(&self) -> NetRecord {
        self.record.net
    }

    /// Running kernels may read the record meanwhile. Its addresses stay the same then, and each
    /// other field is valid with its old value and with its new one.
    pub fn set_net(&mut self, net: NetRecord) -> Result<()> {
        (self.record.status, self.record.net) = (net.status, net);
        if self.record.version == 0 { Ok(()) } else { self.on_device.write(0, &[self.record]) }
    }

    fn set_version(&mut self, version: u32) -> Result<()> {
        self.record.version = version;
        self.on_device.write(0, &[self.record])
    }
}

impl Context {
    /// Opens the context to kernels that the caller launches itself, and returns the handle to pass
    /// to them. The handle is the same every time, so a graph can hold it. The CPU has no launcher
    /// but [`launch`](Self::launch), so it is refused there.
    ///
    /// Any number of such kernels may run, of any shapes and on any streams. Meanwhile the host may
    /// allocate and make teams; kernels that start afterwards can use the result. [`Handle`] says
    /// which calls must wait until the kernels have ended.
    ///
    /// Calls that wait for a fetched value use the context's scratch memory, so only one launch at a
    /// time may make them, or use one exchange or one channel of a team. Blocks that wait for each
    /// other, or for other ranks, must all be resident.
    ///
    /// A GPU's runtime frees memory only once all kernels have ended, and they may be waiting for
    /// this rank. So memory that is freed goes back to the runtime only when the handle is revoked.
    pub fn handle(&self) -> Result<Handle> {
        if self.gpu.kind() == GpuKind::Cpu {
            return Err(Error::setting("gpu", "only a GPU runs kernels that the caller launches"));
        }
        let mut launches = lock(&self.launches);
        let mut published = lock(&self.published);
        if launches.external.is_none() {
            self.begin(&launches)?;
            published.record.family = self.config.nic as u32;
            published.set_version(HandleRecord::VERSION)?;
            launches.external = Some(self.gpu.run());
            self.queues.set_busy(true);
        }
        Ok(handle_at(published.on_device.address()))
    }

    /// What the handle's record says now.
    #[doc(hidden)]
    pub fn net_record(&self) -> NetRecord {
        lock(&self.published).net()
    }

    /// Makes kernels refuse the handle until [`handle`](Self::handle) is called again. The caller's
    /// kernels must have ended. [`wait`](Self::wait) then gives their result.
    pub fn revoke_handle(&self) -> Result<()> {
        let mut launches = lock(&self.launches);
        let Some(_run) = launches.external.take() else { return Ok(()) };
        let revoked = lock(&self.published).set_version(0);
        if launches.own.is_none() {
            self.end(&mut launches);
        }
        revoked
    }
}
