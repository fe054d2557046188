//! HIP's calls for real NICs. They are looked up when they are needed, since a runtime without
//! them still serves the soft NIC.

use super::sys::{self, Pointer, Status};
use super::{Hip, Runtime, text};
use crate::gpu::rdma::Rdma;
use crate::{Error, Result};
use std::ffi::{c_char, c_int, c_uint};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

impl Hip {
    /// # Safety
    /// `F` is the type that the header gives the function.
    pub(super) unsafe fn late<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller guarantees the type, and the library stays loaded.
        let function = unsafe { self.device.api.library.function(name) };
        function.ok_or_else(|| Error::Gpu(format!("this ROCm has no {name}")))
    }
}

impl Rdma for Hip {
    fn pci_address(&self) -> Result<String> {
        type Call = unsafe extern "C" fn(*mut c_char, c_int, c_int) -> Status;
        let (name, mut address) = ("hipDeviceGetPCIBusId", [0u8; 32]);
        // SAFETY: the type is the header's, and the buffer is longer than stated.
        let status = unsafe {
            self.late::<Call>(name)?(address.as_mut_ptr().cast(), 31, self.device.ordinal)
        };
        self.device.api.check(name, status).map(|()| text(&address))
    }

    fn needs_flush(&self) -> bool {
        false
    }

    /// The GPU's caches do not see a NIC's writes, so they are kept out of it.
    fn alloc_coherent(&self, len: usize) -> Result<u64> {
        type Call = unsafe extern "C" fn(*mut Pointer, usize, c_uint) -> Status;
        let (name, mut address) = ("hipExtMallocWithFlags", null_mut());
        self.device.enter(|api| {
            // SAFETY: the type is the header's, and the pointer is to a live value.
            let status = unsafe {
                self.late::<Call>(name)?(&mut address, len, sys::HIP_DEVICE_MALLOC_UNCACHED)
            };
            api.check(name, status).map(|()| address as u64)
        })
    }

    /// The call is of the HSA runtime, on which HIP's library depends.
    fn export(&self, address: u64, len: usize) -> Result<(OwnedFd, u64)> {
        type Call = unsafe extern "C" fn(Pointer, usize, *mut c_int, *mut u64) -> c_uint;
        let (name, mut file, mut offset) = ("hsa_amd_portable_export_dmabuf", -1, 0);
        // SAFETY: the type is that of `hsa_ext_amd.h`, and the pointers are to live values.
        let status =
            unsafe { self.late::<Call>(name)?(address as Pointer, len, &mut file, &mut offset) };
        // SAFETY: the descriptor is new, and the caller's to close.
        sys::check_hsa(name, status).map(|()| (unsafe { OwnedFd::from_raw_fd(file) }, offset))
    }

    fn map_registers(&self, page: *mut u8, len: usize) -> Result<u64> {
        self.map(page, len)
    }
}
