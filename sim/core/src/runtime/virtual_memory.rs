//! Memory whose addresses a program reserves and maps by itself. It has no IPC handle, but another
//! process can import it from a file descriptor.
//!
//! One mapping of each piece of memory is modelled, which is whole and for its own device.

use super::alias::Alias;
use super::allocation::{Allocation, MEMORY_FILE};
use super::{Cause, Handle, Ordinal, Result, Runtime, fail, require};
use crate::Machine;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};

/// Sizes are multiples of this, as on real GPUs.
pub const GRANULARITY: usize = 2 << 20;
/// Reserved addresses lie above those of every device.
const FIRST_ADDRESS: u64 = 0x30 << 41;

/// Memory that has been created, and that lasts until it is both released and unmapped.
pub(super) struct Physical {
    handle: Handle,
    bytes: usize,
    references: u32,
    mapping: Mapping,
    origin: Origin,
    /// There is none once the memory is gone.
    file: Option<File>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Private,
    Shareable,
    Imported,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mapping {
    NotYet,
    At(u64),
    Ended,
}

/// The ranges that are reserved. None is given out twice.
#[derive(Default)]
pub(super) struct Reservations {
    live: Vec<Range<u64>>,
    used: u64,
}

impl Physical {
    fn range(&self) -> Range<u64> {
        if let Mapping::At(start) = self.mapping { start..start + self.bytes as u64 } else { 0..0 }
    }

    fn file(&self) -> Result<File> {
        let file = self.file.as_ref().and_then(|file| file.try_clone().ok());
        file.map_or_else(|| fail(Cause::InvalidValue, "the memory cannot be opened again"), Ok)
    }

    fn free_if_unused(&mut self) {
        let is_unused = self.references == 0 && self.range().is_empty();
        self.file.take_if(|_| is_unused);
    }
}

fn check_size(bytes: usize) -> Result {
    let is_valid = (1..1 << 40).contains(&bytes) && bytes.is_multiple_of(GRANULARITY);
    require(is_valid, "the size is no multiple of 2 MiB, or is too large")
}

impl<M: Machine> Runtime<M> {
    /// Memory on `device` that has no address yet. Only if it `is_shareable` can it be exported.
    pub fn create_memory(
        &self,
        device: Ordinal,
        bytes: usize,
        is_shareable: bool,
    ) -> Result<Handle> {
        check_size(bytes)?;
        let origin = if is_shareable { Origin::Shareable } else { Origin::Private };
        Ok(self.add_memory(device, self.new_file(device, bytes)?, bytes, origin))
    }

    fn add_memory(&self, device: Ordinal, file: File, bytes: usize, origin: Origin) -> Handle {
        let mut objects = self.objects.lock();
        let (handle, mapping, file) = (objects.new_handle(), Mapping::NotYet, Some(file));
        let memory = Physical { handle, bytes, references: 1, mapping, origin, file };
        objects.memories.insert(handle, device, memory)
    }

    /// A descriptor from which another process can import the memory.
    pub fn export_memory(&self, handle: Handle) -> Result<OwnedFd> {
        let mut objects = self.objects.lock();
        let (_, memory) = objects.memories.get(handle)?;
        require(memory.references > 0, "the memory has been released")?;
        require(memory.origin == Origin::Shareable, "the memory was not created to be exported")?;
        memory.file().map(OwnedFd::from)
    }

    /// The memory behind a descriptor of this process, which stays the caller's, for `device`.
    pub fn import_memory(&self, device: Ordinal, descriptor: RawFd) -> Result<Handle> {
        self.check_sharing()?;
        let open = || {
            let path = format!("/proc/self/fd/{descriptor}");
            let is_memory = std::fs::read_link(&path).ok()?.to_str()?.contains(MEMORY_FILE);
            let file =
                is_memory.then(|| File::options().read(true).write(true).open(path))?.ok()?;
            Some((file.metadata().ok()?.len() as usize, file))
        };
        let Some((bytes, file)) = open() else {
            return fail(Cause::InvalidValue, "that is no descriptor of exported memory");
        };
        Ok(self.add_memory(device, file, bytes, Origin::Imported))
    }

    /// Undoes one [`Self::create_memory`] or [`Self::retain_memory`].
    pub fn release_memory(&self, handle: Handle) -> Result {
        let mut objects = self.objects.lock();
        let (_, memory) = objects.memories.get(handle)?;
        require(memory.references > 0, "the memory has been released already")?;
        memory.references -= 1;
        memory.free_if_unused();
        Ok(())
    }

    /// The memory that is mapped at `address`, which then has to be released once more.
    pub fn retain_memory(&self, address: u64) -> Result<Handle> {
        let retain = |_, memory: &mut Physical| {
            memory.references += 1;
            Ok(memory.handle)
        };
        self.with_mapping(|range| range.contains(&address), retain)
    }

    /// Addresses with nothing behind them.
    pub fn reserve_addresses(&self, bytes: usize, alignment: usize) -> Result<u64> {
        check_size(bytes)?;
        if !GRANULARITY.is_multiple_of(alignment.max(1)) {
            return fail(
                Cause::NotSupported,
                format!("an alignment of {alignment} is not modelled"),
            );
        }
        let reservations = &mut self.objects.lock().reservations;
        let start = FIRST_ADDRESS + reservations.used;
        reservations.used += (bytes + GRANULARITY) as u64;
        Ok(reservations.live.push_mut(start..start + bytes as u64).start)
    }

    /// Undoes [`Self::reserve_addresses`], once nothing is mapped there.
    pub fn free_addresses(&self, range: Range<u64>) -> Result {
        let mut objects = self.objects.lock();
        let is_used = objects.memories.all().any(|(_, it)| range.contains(&it.range().start));
        require(!is_used, "memory is still mapped there")?;
        let freed = objects.reservations.live.extract_if(.., |it| *it == range).count();
        require(freed == 1, "that is not one whole reservation")
    }

    /// Puts memory behind reserved addresses. Nothing may use it before [`Self::allow_access`].
    pub fn map_memory(&self, range: Range<u64>, handle: Handle) -> Result {
        let mut objects = self.objects.lock();
        let holds = |it: &Range<u64>| it.start <= range.start && range.end <= it.end;
        require(objects.reservations.live.iter().any(holds), "the addresses are not reserved")?;
        require(range.start.is_multiple_of(GRANULARITY as u64), "the address is not aligned")?;
        let overlaps = |it: Range<u64>| it.start < range.end && range.start < it.end;
        let is_used = objects.memories.all().any(|(_, it)| overlaps(it.range()));
        require(!is_used, "memory is mapped there already")?;
        let (_, memory) = objects.memories.get(handle)?;
        require(memory.references > 0, "the memory has been released")?;
        if memory.mapping != Mapping::NotYet || memory.bytes as u64 != range.end - range.start {
            return fail(Cause::NotSupported, "only one mapping of the whole memory is modelled");
        }
        memory.mapping = Mapping::At(range.start);
        Ok(())
    }

    /// Lets `user` read and write one whole mapping.
    pub fn allow_access(&self, range: Range<u64>, user: Ordinal) -> Result {
        let describe = |on, it: &mut Physical| Ok((on, it.file()?, it.origin == Origin::Imported));
        let (device, file, is_imported) = self.with_mapping(|it| it == range, describe)?;
        if user != device {
            return fail(Cause::NotSupported, "access by another device is not modelled");
        }
        if self.allocation(range.start).is_ok() {
            return Ok(());
        }
        self.refuse_during_capture(None)?;
        let mut state = self.device(device).lock();
        let mapping = Allocation::at(&mut state.gpu, range.start, file, is_imported);
        let mut mapping = mapping.or_else(|error| fail(Cause::OutOfMemory, error))?;
        mapping.alias = self.rules.has_large_bar.then(|| Alias::of(&mapping.buffer)).flatten();
        state.allocations.push(mapping);
        Ok(())
    }

    /// Waits for its device's work, and takes one whole mapping away.
    pub fn unmap_memory(&self, range: Range<u64>) -> Result {
        let end = |_, memory: &mut Physical| {
            memory.mapping = Mapping::Ended;
            memory.free_if_unused();
            Ok(())
        };
        self.with_mapping(|it| it == range, end)?;
        match self.allocation(range.start) {
            Ok(_) => self.release(range.start, |it| it.is_mapping).map(drop),
            Err(_) => Ok(()),
        }
    }

    fn with_mapping<T>(
        &self,
        is_it: impl Fn(Range<u64>) -> bool,
        work: impl FnOnce(Ordinal, &mut Physical) -> Result<T>,
    ) -> Result<T> {
        let is_mapped = |it: &Physical| !it.range().is_empty() && is_it(it.range());
        match self.objects.lock().memories.all().find(|(_, it)| is_mapped(it)) {
            Some((device, memory)) => work(*device, memory),
            None => fail(Cause::InvalidValue, "that is no mapping"),
        }
    }
}
