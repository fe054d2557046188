//! HIP's calls for memory from `hipMemCreate`.
//!
//! It is exported through the HSA runtime, as HIP itself does. In ROCm 6 and 7, HIP's own
//! `hipMemRetainAllocationHandle` takes no reference and crashes on other memory: see pull requests 2696
//! and 5807 of ROCm/rocm-systems.

use super::Hip;
use super::sys::{self, Pointer, hsa_amd_vmem_alloc_handle_t};
use crate::Result;
use crate::gpu::ipc::Ipc;
use crate::gpu::virtual_memory::VirtualMemory;
use std::ffi::{c_int, c_uint};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;

/// From ROCm 7.1 on, an import takes the descriptor in place of a pointer to it.
const TAKES_DESCRIPTOR_ITSELF: c_int = 70_100_000;

impl Hip {
    fn retain(&self, address: u64) -> Result<hsa_amd_vmem_alloc_handle_t> {
        type Call = unsafe extern "C" fn(*mut hsa_amd_vmem_alloc_handle_t, Pointer) -> c_uint;
        let (name, mut memory) =
            ("hsa_amd_vmem_retain_alloc_handle", hsa_amd_vmem_alloc_handle_t { handle: 0 });
        // SAFETY: the type is that of `hsa_ext_amd.h`, and the pointer is to a live value.
        let status = unsafe { self.late::<Call>(name)?(&mut memory, address as Pointer) };
        sys::check_hsa(name, status).map(|()| memory)
    }

    fn descriptor(&self, memory: hsa_amd_vmem_alloc_handle_t) -> Result<OwnedFd> {
        type Call = unsafe extern "C" fn(*mut c_int, hsa_amd_vmem_alloc_handle_t, u64) -> c_uint;
        let (name, mut file) = ("hsa_amd_vmem_export_shareable_handle", -1);
        // SAFETY: the type is that of `hsa_ext_amd.h`, and the pointer is to a live value.
        sys::check_hsa(name, unsafe { self.late::<Call>(name)?(&mut file, memory, 0) })?;
        // SAFETY: the descriptor is new, and the caller's to close.
        Ok(unsafe { OwnedFd::from_raw_fd(file) })
    }

    fn release(&self, memory: hsa_amd_vmem_alloc_handle_t) -> Result<()> {
        type Call = unsafe extern "C" fn(hsa_amd_vmem_alloc_handle_t) -> c_uint;
        let (name, retained) = ("hsa_amd_vmem_handle_release", memory);
        // SAFETY: the type is that of `hsa_ext_amd.h`.
        sys::check_hsa(name, unsafe { self.late::<Call>(name)?(retained) })
    }
}

impl VirtualMemory for Hip {
    fn export_mapping(&self, address: u64) -> Result<(Range<u64>, OwnedFd)> {
        let (mapping, _) = self.allocation(address)?;
        let memory = self.retain(mapping.start)?;
        let file = self.descriptor(memory);
        self.release(memory)?;
        Ok((mapping, file?))
    }

    fn reserve_addresses(&self, len: usize) -> Result<u64> {
        let mut start = null_mut();
        hip!(self, hipMemAddressReserve(&mut start, len, 0, null_mut(), 0)).map(|()| start as u64)
    }

    fn free_addresses(&self, start: u64, len: usize) -> Result<()> {
        hip!(self, hipMemAddressFree(start as Pointer, len))
    }

    fn map_file(&self, start: u64, len: usize, file: BorrowedFd<'_>) -> Result<()> {
        let (mut version, mut memory, mut file) = (0, null_mut(), file.as_raw_fd());
        hip!(self, hipRuntimeGetVersion(&mut version))?;
        let file = match version >= TAKES_DESCRIPTOR_ITSELF {
            true => file as usize as Pointer,
            false => (&raw mut file).cast(),
        };
        let kind = sys::HIP_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        hip!(self, hipMemImportFromShareableHandle(&mut memory, file, kind))?;
        let mapped = hip!(self, hipMemMap(start as Pointer, len, 0, memory, 0));
        mapped.and(hip!(self, hipMemRelease(memory)))
    }

    fn allow_access(&self, start: u64, len: usize) -> Result<()> {
        let location = sys::hipMemLocation {
            r#type: sys::HIP_MEM_LOCATION_TYPE_DEVICE,
            id: self.device.ordinal,
        };
        let access =
            sys::hipMemAccessDesc { location, flags: sys::HIP_MEM_ACCESS_FLAGS_PROT_READ_WRITE };
        hip!(self, hipMemSetAccess(start as Pointer, len, &access, 1))
    }

    fn unmap_file(&self, start: u64, len: usize) -> Result<()> {
        hip!(self, hipMemUnmap(start as Pointer, len))
    }
}
