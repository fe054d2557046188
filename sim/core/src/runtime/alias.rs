//! Letting the host use a device's addresses, as it can on a GPU with a large BAR.
#![allow(unsafe_code)]

use crate::Buffer;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed, munmap};

/// A second mapping of a buffer's pages, at its device address.
pub(super) struct Alias {
    start: usize,
    len: usize,
}

impl Alias {
    /// There is none if the host has something else there, or the pages are not shared ones.
    pub fn of(buffer: &Buffer) -> Option<Self> {
        let (range, page) = (buffer.range(), rustix::param::page_size());
        let lead = range.start as usize % page;
        let (start, len) = (range.start as usize - lead, lead + (range.end - range.start) as usize);
        let (pages, flags) = (
            buffer.pointer(0, 0).wrapping_sub(lead),
            MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE,
        );
        // SAFETY: the first call replaces no mapping, and the second only the first's. A size of 0 leaves
        // the pages where they are too. Neither goes through the C library, where MPI would intercept it.
        unsafe {
            let place = mmap_anonymous(start as *mut _, len, ProtFlags::empty(), flags).ok()?;
            let alias = Self { start: place as usize, len };
            mremap_fixed(pages.cast(), 0, len, MremapFlags::MAYMOVE, place).ok().map(|_| alias)
        }
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and Rust has no reference into it.
        let _ = unsafe { munmap(self.start as *mut _, self.len) };
    }
}
