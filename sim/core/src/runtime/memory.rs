//! Device memory, registered host memory, and copies between them.

use super::alias::Alias;
use super::allocation::{Allocation, noise_file};
use super::queue::{Command, End};
use super::{Cause, Handle, Ordinal, Result, Runtime, fail, require};
use crate::{Buffer, Machine, MemoryKind};
use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;

/// The size of each device's memory.
pub const DEVICE_BYTES: u64 = 4 << 30;

/// A registered range of the host, and its mapping on each device that has asked for one.
pub(super) struct Registration {
    host: Range<usize>,
    pub mappings: Vec<(Ordinal, Buffer, Option<Alias>)>,
}

/// What is known of an allocation.
pub struct AllocationInfo {
    /// The device that it was made on or opened for.
    pub device: Ordinal,
    /// Its addresses and its bytes, which stay valid until it is freed.
    pub buffer: Buffer,
}

impl<M: Machine> Runtime<M> {
    /// The address of new memory, full of noise. The host can dereference it if the [`Rules`](super::Rules)
    /// say so, or if it is of the kind that is registered, which then every device can use.
    pub fn allocate(&self, device: Ordinal, kind: MemoryKind, bytes: usize) -> Result<u64> {
        self.refuse_during_capture(None)?;
        let file = self.new_file(device, bytes)?;
        let (peers, mut state) = (self.peers.lock(), self.device(device).lock());
        let allocation = Allocation::new(&mut state.gpu, kind, file);
        let mut allocation = allocation.or_else(|error| fail(Cause::OutOfMemory, error))?;
        let is_hosts = kind == MemoryKind::Registered;
        if is_hosts || self.rules.has_large_bar {
            allocation.alias = Alias::of(&allocation.buffer);
        }
        let is_user =
            |&user: &Ordinal| user != device && (is_hosts || peers.contains(&(user, device)));
        for user in self.ordinals().filter(is_user) {
            allocation.show_to(&mut self.device(user).lock().gpu);
        }
        if self.settings.allocation_serialises {
            state.queue.serialise();
        }
        Ok(state.allocations.push_mut(allocation).buffer.address())
    }

    /// `bytes` of noise, if `device` has room for them.
    pub(super) fn new_file(&self, device: Ordinal, bytes: usize) -> Result<File> {
        let size = |it: &Allocation| it.buffer.range().end - it.buffer.address();
        let on = self.device(device);
        let used: u64 = on.lock().allocations.iter().filter(|it| it.opens == 0).map(size).sum();
        if bytes as u64 > DEVICE_BYTES.saturating_sub(used) {
            let reason = format!("the simulated GPU has 4 GiB, and no room for {bytes} bytes more");
            return fail(Cause::OutOfMemory, reason);
        }
        noise_file(bytes, on.config.seed ^ used).or_else(|error| fail(Cause::OutOfMemory, error))
    }

    /// Waits for its device's work, and frees the allocation that starts at `address`.
    pub fn free(&self, address: u64) -> Result {
        let is_shared = self.release(address, Allocation::is_plain)?.is_open_elsewhere();
        require(!is_shared, "another process still has the memory open")
    }

    /// Waits for its device's work, and takes away the allocation that starts at `address`.
    pub(super) fn release(
        &self,
        address: u64,
        is_of_kind: fn(&Allocation) -> bool,
    ) -> Result<Allocation> {
        self.refuse_during_capture(None)?;
        let is_it = |it: &mut Allocation| it.buffer.address() == address && is_of_kind(it);
        let device = self.device(self.allocation(address)?.device);
        let Some(allocation) = device.lock_drained().allocations.extract_if(.., is_it).next()
        else {
            let reason = format!("{address:#x} did not come from the call that this one undoes");
            return fail(Cause::InvalidPointer, reason);
        };
        self.devices.iter().for_each(|device| device.lock().gpu.free(&allocation.buffer));
        Ok(allocation)
    }

    /// What `look` makes of the allocation that holds `address`, and of its device.
    pub(super) fn with_allocation<T>(
        &self,
        address: u64,
        look: impl Fn(Ordinal, &mut Allocation) -> T,
    ) -> Result<T> {
        let found = self.ordinals().find_map(|device| {
            let mut state = self.device(device).lock();
            let mut all = state.allocations.iter_mut();
            Some(look(device, all.find(|it| it.buffer.range().contains(&address))?))
        });
        let lacking = || fail(Cause::InvalidPointer, format!("{address:#x} is in no allocation"));
        found.map_or_else(lacking, Ok)
    }

    /// The allocation that holds `address`.
    pub fn allocation(&self, address: u64) -> Result<AllocationInfo> {
        self.with_allocation(address, |device, it| AllocationInfo {
            device,
            buffer: it.buffer.clone(),
        })
    }

    /// Where a stand-in NIC finds `len` bytes of device memory until they are freed.
    pub fn device_bytes(&self, address: u64, len: usize) -> Option<*mut u8> {
        let buffer = self.allocation(address).ok()?.buffer;
        let fits = len as u64 <= buffer.range().end - address;
        fits.then(|| buffer.pointer((address - buffer.address()) as usize, len))
    }

    /// Lets devices map `bytes` of the host's memory.
    ///
    /// # Safety
    /// They stay readable and writable until they are unregistered.
    #[allow(unsafe_code)]
    pub unsafe fn register_host(&self, host: *mut c_void, bytes: usize) -> Result {
        self.refuse_during_capture(None)?;
        let start = host.expose_provenance();
        let is_range = start != 0 && bytes != 0 && bytes <= usize::MAX - start;
        require(is_range, "the range is null, empty or too long")?;
        let (host, mut registrations) = (start..start + bytes, self.registrations.lock());
        let mut others = registrations.iter().map(|other| &other.host);
        if let Some(other) = others.find(|other| other.start < host.end && host.start < other.end) {
            return fail(Cause::AlreadyRegistered, format!("{host:#x?} overlaps {other:#x?}"));
        }
        registrations.push(Registration { host, mappings: Vec::new() });
        Ok(())
    }

    /// The address of registered memory on `device`, which is never the host's address.
    #[allow(unsafe_code)]
    pub fn map_host(&self, device: Ordinal, host: *mut c_void) -> Result<u64> {
        let mut registrations = self.registrations.lock();
        let Some(found) = registrations.iter_mut().find(|it| it.host.contains(&host.addr())) else {
            return fail(Cause::InvalidValue, format!("{host:p} is not registered"));
        };
        let offset = (host.addr() - found.host.start) as u64;
        if let Some((_, buffer, _)) = found.mappings.iter().find(|&&(on, ..)| on == device) {
            return Ok(buffer.address() + offset);
        }
        let start = std::ptr::with_exposed_provenance_mut(found.host.start);
        let gpu = &mut self.device(device).lock().gpu;
        // SAFETY: registered memory stays valid until `unregister_host`, which frees the mapping.
        let buffer = unsafe { gpu.map_as(MemoryKind::Registered, start, found.host.len()) };
        let alias = self.rules.has_large_bar.then(|| Alias::of(&buffer)).flatten();
        Ok(found.mappings.push_mut((device, buffer, alias)).1.address() + offset)
    }

    /// Waits for the work of the devices that mapped the memory, and unmaps it.
    pub fn unregister_host(&self, host: *mut c_void) -> Result {
        self.refuse_during_capture(None)?;
        let is_it = |found: &mut Registration| found.host.start == host.addr();
        let Some(registration) = self.registrations.lock().extract_if(.., is_it).next() else {
            return fail(Cause::NotRegistered, format!("no registration starts at {host:p}"));
        };
        for (device, buffer, _) in &registration.mappings {
            self.device(*device).lock_drained().gpu.free(buffer);
        }
        Ok(())
    }

    /// `pointer` as an end of a copy on `device`.
    pub fn end_at(&self, device: Ordinal, pointer: *const c_void) -> End {
        let address = pointer.addr() as u64;
        let is_mapped = self.device(device).lock().gpu.buffer_holding(address, 1).is_some();
        if is_mapped || self.allocation(address).is_ok() {
            End::Device(address)
        } else {
            End::host(pointer)
        }
    }

    /// Repeats `pattern` over `len` bytes of device memory when the stream gets there.
    pub fn fill(
        &'static self,
        (current, stream): (Ordinal, Handle),
        to: u64,
        pattern: [u8; 4],
        len: usize,
    ) -> Result {
        let (device, _) = self.find_stream(current, stream)?;
        if len == 0 {
            return Ok(());
        }
        let is_held = self.device(device).lock().gpu.buffer_holding(to, len).is_some();
        require(is_held, &format!("{len} bytes at {to:#x} are not memory of the stream's device"))?;
        self.submit(current, stream, vec![Command::Fill { to, pattern, len }])
    }

    /// Copies `len` bytes when the stream gets there.
    ///
    /// # Safety
    /// An end on the host is null, or valid and otherwise unused whenever the copy runs.
    #[allow(unsafe_code)]
    pub unsafe fn copy(
        &'static self,
        (current, stream): (Ordinal, Handle),
        to: End,
        from: End,
        len: usize,
    ) -> Result {
        let (device, _) = self.find_stream(current, stream)?;
        if len == 0 {
            return Ok(());
        }
        let holds = |address, len| self.device(device).lock().gpu.buffer_holding(address, len);
        for end in [to, from] {
            match end {
                End::Host(address) => require(
                    address != 0 && holds(address as u64, 1).is_none(),
                    "the host pointer is null or a device pointer",
                )?,
                End::Device(address) => require(
                    holds(address, len).is_some(),
                    &format!("{len} bytes at {address:#x} are not memory of the stream's device"),
                )?,
            }
        }
        self.submit(current, stream, vec![Command::Copy { to, from, len }])
    }
}
