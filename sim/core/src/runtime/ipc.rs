//! Sharing device memory with other devices, other processes and stand-in NICs.

use super::allocation::{Allocation, Name, memory_file};
use super::{Cause, Ordinal, Result, Runtime, fail, require};
use crate::Machine;
use std::io::Write;
use std::os::fd::OwnedFd;

impl<M: Machine> Runtime<M> {
    pub(super) fn check_sharing(&self) -> Result {
        match self.settings.peers {
            true => Ok(()),
            false => fail(Cause::PeerAccessUnsupported, "WAVEBELL_STANDIN_PEERS is 0"),
        }
    }

    /// The IPC handle of the allocation that starts at `address`.
    pub fn ipc_handle(&self, address: u64) -> Result<[u8; 64]> {
        self.with_allocation(address, |_, it| {
            let is_own_start = it.buffer.address() == address && it.is_plain();
            require(
                is_own_start,
                "no allocation of this process that can have a handle starts there",
            )?;
            Ok(it.name.to_bytes())
        })?
    }

    /// Maps another process's allocation for `device`, at an address of its own.
    pub fn open_ipc(&self, device: Ordinal, handle: [u8; 64]) -> Result<u64> {
        self.check_sharing()?;
        let name = Name::from_bytes(handle);
        if name.process == u64::from(std::process::id()) {
            return fail(Cause::InvalidContext, "the handle is this process's own");
        }
        let mut state = self.device(device).lock();
        let known = state.allocations.iter_mut().find(|it| it.name == name);
        if let Some(known) = known.filter(|_| self.rules.counts_ipc_opens) {
            known.opens += 1;
            return Ok(known.buffer.address());
        }
        let opened = Allocation::open(&mut state.gpu, name);
        let opened = opened.or_else(|error| fail(Cause::InvalidValue, error))?;
        Ok(state.allocations.push_mut(opened).buffer.address())
    }

    /// Undoes one [`Self::open_ipc`]. The last waits for the device's work, and unmaps the memory.
    pub fn close_ipc(&self, address: u64) -> Result {
        let stays_open = self.with_allocation(address, |_, it| {
            let stays_open = it.opens > 1 && it.buffer.address() == address;
            it.opens -= u32::from(stays_open);
            stays_open
        })?;
        if stays_open {
            Ok(())
        } else {
            self.release(address, |it| it.opens > 0 && !it.is_mapping).map(drop)
        }
    }

    /// Lets `user` use all that has been and will be allocated on `owner`.
    pub fn enable_peer_access(&self, user: Ordinal, owner: Ordinal) -> Result {
        self.check_sharing()?;
        if user == owner {
            return fail(Cause::InvalidDevice, "a device is no peer of itself");
        }
        let mut peers = self.peers.lock();
        if peers.contains(&(user, owner)) {
            return fail(Cause::PeerAccessEnabled, "peer access is enabled already");
        }
        let state = self.device(owner).lock();
        let own = state.allocations.iter().filter(|it| it.is_plain());
        own.for_each(|it| it.show_to(&mut self.device(user).lock().gpu));
        peers.push((user, owner));
        Ok(())
    }

    /// What a stand-in NIC takes for a dma-buf of `len` bytes at `address`, which lie `offset`
    /// bytes into it: a file that holds the device's address for its offset 0.
    pub fn export_dma_buf(&self, address: u64, len: usize, offset: u64) -> Result<OwnedFd> {
        require(self.device_bytes(address, len).is_some(), "the range leaves its allocation")?;
        let write = || {
            let mut file = memory_file()?;
            file.write_all(&(address - offset).to_ne_bytes()).map(|()| file.into())
        };
        write().or_else(|error| fail(Cause::OutOfMemory, error))
    }
}
