//! HIP's calls for the caller's memory and for other ranks'.

use super::sys::{self, IpcMemHandle, Pointer};
use super::{Hip, check};
use crate::Result;
use crate::gpu::ipc::{Ipc, IpcHandle, repeat};
use std::ffi::CStr;
use std::ops::Range;
use std::ptr::null_mut;
use std::time::Duration;

impl Ipc for Hip {
    fn ordinal(&self) -> i32 {
        self.ordinal
    }

    fn allocation(&self, address: u64) -> Result<(Range<u64>, i32)> {
        let (api, pointer) = (self.api()?, address as Pointer);
        let (mut start, mut len, mut owner) = (null_mut(), 0, 0);
        hip!(api, hipMemGetAddressRange(&mut start, &mut len, pointer))?;
        let which = sys::HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        hip!(api, hipPointerGetAttribute((&raw mut owner).cast(), which, pointer))?;
        Ok((start as u64..start as u64 + len as u64, owner))
    }

    fn ipc_handle(&self, start: u64) -> Result<IpcHandle> {
        let (api, mut handle) = (self.api()?, IpcMemHandle { reserved: [0; _] });
        let made = hip!(api, hipIpcGetMemHandle(&mut handle, start as Pointer));
        made.map(|()| handle.reserved).inspect_err(|_| self.forget_error())
    }

    fn open_ipc(&self, reserved: IpcHandle) -> Result<u64> {
        let (api, mut start) = (self.api()?, null_mut());
        let (handle, flags) = (IpcMemHandle { reserved }, sys::HIP_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        let opened = hip!(api, hipIpcOpenMemHandle(&mut start, handle, flags));
        opened.map(|()| start as u64).inspect_err(|_| self.forget_error())
    }

    fn close_ipc(&self, start: u64) -> Result<()> {
        let api = self.api()?;
        hip!(api, hipIpcCloseMemHandle(start as Pointer))
    }

    fn enable_peer(&self, ordinal: i32) -> Result<()> {
        // SAFETY: the call takes no pointer.
        let status = unsafe { (self.api()?.hipDeviceEnablePeerAccess)(ordinal, 0) };
        self.forget_error();
        match status {
            sys::HIP_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => check(self.api, "hipDeviceEnablePeerAccess", status),
        }
    }

    /// Kernels use only the two atomics that PCIe carries, as xGMI does.
    fn has_atomics_with(&self, _: &CStr) -> bool {
        true
    }

    fn copy(&self, to: u64, from: u64, len: usize, times: u32) -> Result<Duration> {
        let (api, to, from) = (self.api()?, to as Pointer, from as Pointer);
        repeat(self, times, |stream| hip!(api, hipMemcpyDtoDAsync(to, from, len, stream.get())))
    }
}

impl Hip {
    /// HIP keeps a thread's last error, where the caller would take one that we have got round for
    /// its own.
    fn forget_error(&self) {
        let _ = hip!(self.api, hipGetLastError());
    }
}
