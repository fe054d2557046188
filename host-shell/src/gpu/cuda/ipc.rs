//! The CUDA driver's calls for the caller's memory and for other ranks'.

use super::{Cuda, failed};
use crate::Result;
use crate::gpu::ipc::{Ipc, IpcHandle, repeat};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUipcMemHandle, CUpointer_attribute as Attribute, CUresult};
use std::ffi::CStr;
use std::ops::Range;
use std::time::Duration;

impl Cuda {
    /// `T` is the type that the driver gives `which`.
    fn about<T: Default>(&self, address: u64, which: Attribute) -> Result<T> {
        let mut value = T::default();
        cuda!(self, cuPointerGetAttribute((&raw mut value).cast(), which, address)).map(|()| value)
    }
}

impl Ipc for Cuda {
    fn ordinal(&self) -> i32 {
        self.context.ordinal() as i32
    }

    /// `cuMemGetAddressRange` would give only one piece of a range that is mapped in several.
    fn allocation(&self, address: u64) -> Result<(Range<u64>, i32)> {
        let start: u64 = self.about(address, Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
        let len: usize = self.about(address, Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE)?;
        let owner = self.about(address, Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)?;
        Ok((start..start + len as u64, owner))
    }

    fn ipc_handle(&self, start: u64) -> Result<IpcHandle> {
        let mut handle = CUipcMemHandle { reserved: [0; _] };
        cuda!(self, cuIpcGetMemHandle(&mut handle, start)).map(|()| bytemuck::cast(handle.reserved))
    }

    /// The driver counts the times that a context has opened a handle.
    fn open_ipc(&self, handle: IpcHandle) -> Result<u64> {
        let (handle, mut start) = (CUipcMemHandle { reserved: bytemuck::cast(handle) }, 0);
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        cuda!(self, cuIpcOpenMemHandle_v2(&mut start, handle, flags)).map(|()| start)
    }

    fn close_ipc(&self, start: u64) -> Result<()> {
        cuda!(self, cuIpcCloseMemHandle(start))
    }

    /// The peer's memory keeps its primary context alive, and with that the access.
    fn enable_peer(&self, ordinal: i32) -> Result<()> {
        let peer =
            CudaContext::new(ordinal as usize).map_err(failed("cuDevicePrimaryCtxRetain"))?;
        self.bind()?;
        // SAFETY: the context came from the driver.
        match unsafe { sys::cuCtxEnablePeerAccess(peer.cu_ctx(), 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => status.result().map_err(failed("cuCtxEnablePeerAccess")),
        }
    }

    /// NVLink carries them and PCIe does not. Of a GPU that this process cannot see, the driver
    /// does not say.
    fn has_atomics_with(&self, pci_address: &CStr) -> bool {
        let (ours, mut theirs, mut native) = (self.context.cu_device(), 0, 0);
        let which = sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        cuda!(self, cuDeviceGetByPCIBusId(&mut theirs, pci_address.as_ptr())).is_ok()
            && (theirs == ours
                || cuda!(self, cuDeviceGetP2PAttribute(&mut native, which, ours, theirs)).is_ok()
                    && native != 0)
    }

    fn copy(&self, to: u64, from: u64, len: usize, times: u32) -> Result<Duration> {
        repeat(self, times, |stream| cuda!(self, cuMemcpyDtoDAsync_v2(to, from, len, stream.get())))
    }
}
