//! Device memory. Each allocation is a file in memory, so that another process can open it.
#![allow(unsafe_code)]

use super::alias::Alias;
use crate::{Buffer, Gpu, Machine, MemoryKind};
use memmap2::MmapMut;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

/// It must be freed on every GPU before it is dropped.
pub(super) struct Allocation {
    pub buffer: Buffer,
    pub name: Name,
    /// How often it has been opened through IPC, which is never for one of this process's own. An
    /// opened one holds a shared lock on the file.
    pub opens: u32,
    /// Whether the program has mapped it at addresses that it has reserved.
    pub is_mapping: bool,
    pub alias: Option<Alias>,
    file: File,
    _pages: MmapMut,
}

/// What an IPC handle holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Name {
    pub process: u64,
    descriptor: u64,
    inode: u64,
    uncached: bool,
}

impl Name {
    pub fn to_bytes(self) -> [u8; 64] {
        bytemuck::cast([
            self.process,
            self.descriptor,
            self.inode,
            self.uncached.into(),
            0,
            0,
            0,
            0,
        ])
    }

    pub fn from_bytes(bytes: [u8; 64]) -> Self {
        let [process, descriptor, inode, uncached, ..]: [u64; 8] = bytemuck::cast(bytes);
        Self { process, descriptor, inode, uncached: uncached != 0 }
    }

    /// How another GPU's caches treat the memory: they are not told when it changes.
    fn kind_on_peer(self) -> MemoryKind {
        if self.uncached { MemoryKind::Uncached } else { MemoryKind::Host }
    }
}

pub(super) fn memory_file() -> io::Result<File> {
    Ok(memfd_create("simulated GPU", MemfdFlags::CLOEXEC)?.into())
}

impl Allocation {
    /// `len` bytes of noise, at a reserved `address` if there is one.
    pub fn new<M: Machine>(
        gpu: &mut Gpu<M>,
        kind: MemoryKind,
        (len, address): (usize, Option<u64>),
        seed: u64,
    ) -> io::Result<Self> {
        let file = memory_file()?;
        file.set_len(len as u64)?;
        let name = Name {
            process: std::process::id().into(),
            descriptor: file.as_raw_fd() as u64,
            inode: file.metadata()?.ino(),
            uncached: kind == MemoryKind::Uncached,
        };
        Self::map(gpu, kind, file, name, Some(seed), address)
    }

    pub fn open<M: Machine>(gpu: &mut Gpu<M>, name: Name) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", name.process, name.descriptor);
        if std::fs::metadata(&path)?.ino() != name.inode {
            return Err(io::Error::other("the memory has been freed"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        file.lock_shared()?;
        Self::map(gpu, name.kind_on_peer(), file, name, None, None)
    }

    /// `noise` is the seed for new memory.
    fn map<M: Machine>(
        gpu: &mut Gpu<M>,
        kind: MemoryKind,
        file: File,
        name: Name,
        noise: Option<u64>,
        address: Option<u64>,
    ) -> io::Result<Self> {
        // SAFETY: the pages are only borrowed while nobody else knows of the file.
        let mut pages = unsafe { MmapMut::map_mut(&file) }?;
        if let Some(seed) = noise {
            fastrand::Rng::with_seed(seed).fill(&mut pages);
        }
        // SAFETY: they stay mapped until the buffer has been freed.
        let buffer = unsafe {
            match address {
                Some(address) => Buffer::borrowed(address, pages.as_mut_ptr(), pages.len()),
                None => gpu.map_as(kind, pages.as_mut_ptr(), pages.len()),
            }
        };
        gpu.map_peer(kind, &buffer);
        let (opens, is_mapping) = (noise.is_none().into(), address.is_some());
        Ok(Self { buffer, name, opens, is_mapping, alias: None, file, _pages: pages })
    }

    /// Whether it came from this process's call for ordinary memory.
    pub fn is_plain(&self) -> bool {
        self.opens == 0 && !self.is_mapping
    }

    /// Lets the kernels of another GPU of this process use it.
    pub fn show_to<M: Machine>(&self, gpu: &mut Gpu<M>) {
        gpu.map_peer(self.name.kind_on_peer(), &self.buffer);
    }

    pub fn is_open_elsewhere(&self) -> bool {
        self.file.try_lock().is_err()
    }
}
