//! Sharing a rank's memory with the other ranks of its host.
//!
//! Ranks that are threads of one process share the memory itself. Other processes open its file, or
//! open GPU memory through the runtime's IPC, or map it from a descriptor if the user has mapped it too.

use super::{Memory, Target};
use crate::gpu::{DeviceMemory, Gpu, IpcHandle, MappedMemory, Ownership};
use crate::job::Job;
use crate::os::{Locator, SharedMemory, Ticker, descriptor, lock};
use crate::{Error, Rank, Result};
use bytemuck::{Pod, Zeroable};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// The memory that ranks of this process are exporting at the moment, by token.
static EXPORTED: Mutex<BTreeMap<u64, Arc<Memory>>> = Mutex::new(BTreeMap::new());

const NOT_SHAREABLE: &str = "it has no IPC handle and no file descriptor; take it from hipMalloc or \
    cuMemAlloc, or from one call of hipMemCreate or cuMemCreate that asks for a POSIX file descriptor";

/// How to find one rank's memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Export {
    /// Its place in [`EXPORTED`]. It is random, so no other process has it.
    token: u64,
    /// Its address in the owner's kernels.
    pub address: u64,
    pub len: u64,
    /// Zero unless the memory is a file.
    file: Locator,
    /// Zero unless the memory is a GPU's, and its runtime could make one.
    handle: IpcHandle,
    /// The length of the user's own mapping that holds it, if its descriptor is offered under `token`.
    mapping_len: u64,
    /// How long to wait for that descriptor.
    timeout_ms: u64,
    /// Where it starts in the allocation of `handle`, or in that mapping.
    offset: u64,
    pci_address: [u8; 24],
    process: u32,
    /// The owner's [`GpuKind`].
    kind: u16,
    on_device: u8,
    users: u8,
}

/// Every rank's export. This rank's is valid until the value is dropped, so a collective call must
/// come between the other ranks' use of it and the drop.
pub(crate) struct Exports {
    all: Vec<Export>,
    token: u64,
    _offer: Option<Ticker>,
}

impl Exports {
    /// All ranks call this together.
    pub fn exchange(job: &Job, memory: &Arc<Memory>) -> Result<Self> {
        let (mine, file) = Export::of(memory, job.timeout())?;
        let offer = file.map(|file| descriptor::offer(mine.token, file)).transpose()?;
        lock(&EXPORTED).insert(mine.token, Arc::clone(memory));
        let mut exports = Self { all: Vec::new(), token: mine.token, _offer: offer };
        exports.all = job.gather(&[mine])?;
        Ok(exports)
    }

    pub fn of(&self, rank: Rank) -> &Export {
        &self.all[rank.index()]
    }

    pub fn are_files(&self) -> bool {
        self.all.iter().all(Export::is_file)
    }
}

impl Drop for Exports {
    fn drop(&mut self) {
        lock(&EXPORTED).remove(&self.token);
    }
}

impl Export {
    /// It also returns the descriptor that the others need, if they need one.
    fn of(memory: &Memory, timeout: Duration) -> Result<(Self, Option<OwnedFd>)> {
        let (gpu, mut token) = (memory.gpu(), [0; 8]);
        rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty())
            .map_err(Error::os("get a random number"))?;
        let mut export = Self {
            token: u64::from_ne_bytes(token),
            address: memory.address(),
            len: memory.len() as u64,
            timeout_ms: timeout.as_millis().clamp(1, u32::MAX.into()) as u64,
            process: std::process::id(),
            kind: gpu.kind() as u16,
            on_device: memory.host().is_none().into(),
            users: memory.is_users().into(),
            ..Self::zeroed()
        };
        let mut file = None;
        match (memory.host(), gpu.rdma()) {
            (Some(host), _) if !export.is_users() => export.file = host.locator()?,
            (None, Some(runtime)) => {
                // Memory from a pool or in several mappings has neither a descriptor nor a handle, and
                // may not need one.
                let (start, end) = (export.address, export.address + export.len);
                let mapping =
                    export.is_users().then(|| runtime.export_mapping(start).ok()).flatten();
                if let Some((whole, exported)) = mapping.filter(|(whole, _)| end <= whole.end) {
                    (export.mapping_len, export.offset) =
                        (whole.end - whole.start, start - whole.start);
                    file = Some(exported);
                } else {
                    let exported = runtime.allocation(start).and_then(|(whole, _)| {
                        Ok((runtime.ipc_handle(whole.start)?, start - whole.start))
                    });
                    (export.handle, export.offset) = exported.unwrap_or(([0; _], 0));
                }
                let text = gpu.pci_address().unwrap_or_default();
                export.pci_address[..23].iter_mut().zip(text.bytes()).for_each(|(to, b)| *to = b);
            }
            _ => {}
        }
        Ok((export, file))
    }

    pub fn is_file(&self) -> bool {
        self.file.process != 0
    }

    /// Whether the memory is the user's, and so need not be of a kind that can be shared.
    pub fn is_users(&self) -> bool {
        self.users != 0
    }

    fn in_this_process(&self) -> Option<Arc<Memory>> {
        lock(&EXPORTED).get(&self.token).cloned()
    }

    /// Whether the atomics of `gpu` on the memory are atomic with those of its owner.
    pub fn takes_atomics_of(&self, gpu: &Gpu) -> bool {
        match gpu.rdma().filter(|_| self.on_device != 0) {
            Some(runtime) => runtime
                .has_atomics_with(CStr::from_bytes_until_nul(&self.pci_address).unwrap_or(c"")),
            // NVIDIA's GPUs do not use PCIe atomics on host memory.
            None => !gpu.kind().is_nvidia(),
        }
    }

    /// Maps the memory for the kernels of `gpu`.
    pub fn map(&self, gpu: &Gpu) -> Result<Arc<Memory>> {
        let (same, alike) = (self.in_this_process(), self.kind == gpu.kind() as u16);
        let runtime = gpu.rdma();
        match (same, runtime.filter(|_| alike && self.on_device != 0)) {
            (Some(memory), _) if memory.gpu().is(gpu) || alike && runtime.is_none() => Ok(memory),
            (Some(memory), Some(runtime)) => {
                let theirs = memory.gpu().rdma().map(|theirs| theirs.ordinal());
                let other = theirs.filter(|&theirs| theirs != runtime.ordinal());
                other.map_or(Ok(()), |other| runtime.enable_peer(other)).map(|()| memory)
            }
            (None, Some(runtime)) => {
                let (start, whole, ownership) = if self.mapping_len != 0 {
                    let file =
                        descriptor::receive(self.token, Duration::from_millis(self.timeout_ms));
                    let file = file.map_err(Error::os("receive the memory's file descriptor"))?;
                    let start = runtime.import_mapping(file.as_fd(), self.mapping_len as usize)?;
                    (start, self.mapping_len, Ownership::Mapping)
                } else if self.handle != [0; _] {
                    (runtime.open_ipc(self.handle)?, self.offset + self.len, Ownership::Imported)
                } else {
                    return Err(Error::Gpu(NOT_SHAREABLE.into()));
                };
                let allocation = DeviceMemory::hold(gpu, start, whole as usize, ownership);
                let (address, len) = (start + self.offset, self.len as usize);
                Ok(Arc::new(Memory::Device { allocation, address, len }))
            }
            (_, None) if self.is_file() => {
                Ok(Arc::new(Memory::Host(MappedMemory::new(gpu, self.open_file()?)?)))
            }
            (_, None) => Err(Error::Gpu("it is neither a file nor on a GPU of this kind".into())),
        }
    }

    fn open_file(&self) -> Result<Arc<SharedMemory>> {
        SharedMemory::open(self.file).map(Arc::new).map_err(|error| {
            if crate::error::limit_behind(&error).is_some() {
                return Error::os("map a peer's memory")(error);
            }
            let fix = "all ranks must run as one user and see each other in /proc";
            Error::Transport(format!("{error}; {fix}"))
        })
    }

    /// Opens the memory for a thread of the host. If it is neither a file nor a GPU's, the caller
    /// has checked that the owner is in this PID namespace.
    pub fn reach(&self, gpu: &Gpu) -> Result<Target> {
        match self.in_this_process() {
            Some(memory) => Ok(Target::from(&memory)),
            None if self.is_file() => self.open_file().map(Target::from),
            None if self.on_device != 0 => self.map(gpu).map(|memory| Target::from(&memory)),
            None => Target::in_process(self.process, self.address, self.len as usize),
        }
    }
}
