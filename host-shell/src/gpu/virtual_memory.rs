//! Sharing memory that a program has mapped by itself, as from `cuMemCreate` or `hipMemCreate`. It has no
//! IPC handle, and travels as a file descriptor.

use crate::Result;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

/// The calls of a GPU's runtime for such memory. Each range is one whole mapping.
pub(crate) trait VirtualMemory {
    /// The mapping that holds `address`, and a descriptor of its memory.
    fn export_mapping(&self, address: u64) -> Result<(Range<u64>, OwnedFd)>;
    fn reserve_addresses(&self, len: usize) -> Result<u64>;
    fn free_addresses(&self, start: u64, len: usize) -> Result<()>;
    /// Puts the memory of `file` behind reserved addresses. It lasts until it is unmapped.
    fn map_file(&self, start: u64, len: usize, file: BorrowedFd<'_>) -> Result<()>;
    /// Lets this GPU read and write a mapping.
    fn allow_access(&self, start: u64, len: usize) -> Result<()>;
    fn unmap_file(&self, start: u64, len: usize) -> Result<()>;

    /// Maps all `len` bytes of the memory that another process has exported, and returns their start.
    fn import_mapping(&self, file: BorrowedFd<'_>, len: usize) -> Result<u64> {
        let start = self.reserve_addresses(len)?;
        self.map_file(start, len, file).inspect_err(|_| drop(self.free_addresses(start, len)))?;
        self.allow_access(start, len).inspect_err(|_| drop(self.close_mapping(start, len)))?;
        Ok(start)
    }

    /// Undoes [`Self::import_mapping`].
    fn close_mapping(&self, start: u64, len: usize) -> Result<()> {
        self.unmap_file(start, len).and_then(|()| self.free_addresses(start, len))
    }
}
