//! Symmetric memory, by its pointers.

use crate::connection::Connection;
use wavebell::{Error, Result, Symmetric};

/// Arrays start on a multiple of the first. Segments start on a page, so no more than the second can be
/// the same on every PE.
const ALIGNMENT: u64 = 256;
const MAX_ALIGNMENT: u64 = 4096;

impl Connection {
    pub fn allocate(&mut self, len: u64, alignment: u64) -> Result<u64> {
        if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
            let problem = format!("must be a power of two up to {MAX_ALIGNMENT}, not {alignment}");
            return Err(Error::setting("alignment", problem));
        }
        let padded = len.saturating_add(alignment.saturating_sub(ALIGNMENT));
        let array = self.context().heap().alloc::<u8>(padded)?;
        let address = (array.as_ptr() as u64).next_multiple_of(alignment);
        self.arrays.insert(address, array);
        Ok(address)
    }

    /// # Safety
    /// The bytes stay allocated until they are freed here.
    pub unsafe fn register(&mut self, start: *mut u8, len: u64) -> Result<()> {
        // SAFETY: the caller guarantees that the bytes last.
        let array = unsafe { self.context().heap().register(start, len) }?;
        self.arrays.insert(start as u64, array);
        Ok(())
    }

    /// The bytes from `address` to the end of its array, or 0 if it is in none.
    pub fn bytes_from(&self, address: u64) -> u64 {
        let array = self.arrays.range(..=address).next_back();
        array.map_or(0, |(_, it)| (it.as_ptr() as u64 + it.len()).saturating_sub(address))
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        let unknown =
            || Error::setting("pointer", format!("{address:#x} is no symmetric allocation"));
        let array = self.arrays.remove(&address).ok_or_else(unknown)?;
        self.release(array)
    }

    pub fn release(&mut self, array: Symmetric<u8>) -> Result<()> {
        self.synchronize()?;
        // Memory goes back to the GPU's runtime only while the handle is revoked.
        self.context().revoke_handle()?;
        self.context().heap().free(array)?;
        self.context().handle().map(drop)
    }
}
