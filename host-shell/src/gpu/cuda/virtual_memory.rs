//! The CUDA driver's calls for memory from `cuMemCreate`.

use super::{Cuda, sys};
use crate::Result;
use crate::gpu::virtual_memory::VirtualMemory;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const AS_FILE: i32 = sys::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

impl VirtualMemory for Cuda {
    fn export_mapping(&self, address: u64) -> Result<(Range<u64>, OwnedFd)> {
        let (mut start, mut len, mut memory, mut file) = (0, 0, 0, -1);
        cuda!(self, cuMemGetAddressRange_v2(&mut start, &mut len, address))?;
        cuda!(self, cuMemRetainAllocationHandle(&mut memory, address as sys::Pointer))?;
        let exported =
            cuda!(self, cuMemExportToShareableHandle((&raw mut file).cast(), memory, AS_FILE, 0));
        // SAFETY: the descriptor is new, and the caller's to close.
        let file = exported.map(|()| unsafe { OwnedFd::from_raw_fd(file) });
        cuda!(self, cuMemRelease(memory))?;
        Ok((start..start + len as u64, file?))
    }

    fn reserve_addresses(&self, len: usize) -> Result<u64> {
        let mut start = 0;
        cuda!(self, cuMemAddressReserve(&mut start, len, 0, 0, 0)).map(|()| start)
    }

    fn free_addresses(&self, start: u64, len: usize) -> Result<()> {
        cuda!(self, cuMemAddressFree(start, len))
    }

    fn map_file(&self, start: u64, len: usize, file: BorrowedFd<'_>) -> Result<()> {
        let (mut memory, file) = (0, file.as_raw_fd() as usize as sys::Pointer);
        cuda!(self, cuMemImportFromShareableHandle(&mut memory, file, AS_FILE))?;
        let mapped = cuda!(self, cuMemMap(start, len, 0, memory, 0));
        mapped.and(cuda!(self, cuMemRelease(memory)))
    }

    fn allow_access(&self, start: u64, len: usize) -> Result<()> {
        let location = sys::CUmemLocation {
            r#type: sys::CU_MEM_LOCATION_TYPE_DEVICE,
            id: self.context.ordinal,
        };
        let access =
            sys::CUmemAccessDesc { location, flags: sys::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        cuda!(self, cuMemSetAccess(start, len, &access, 1))
    }

    fn unmap_file(&self, start: u64, len: usize) -> Result<()> {
        cuda!(self, cuMemUnmap(start, len))
    }
}
