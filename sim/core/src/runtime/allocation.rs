//! Device memory. Each allocation is a file in memory, so that another process can open it.
#![allow(unsafe_code)]

use super::alias::Alias;
use crate::{Buffer, Gpu, Machine, MemoryKind};
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

/// It must be freed on every GPU before it is dropped.
pub(super) struct Allocation {
    pub buffer: Buffer,
    pub name: Name,
    /// How often it has been opened through IPC or imported, which is never for one of this process's
    /// own. An opened one holds a shared lock on the file.
    pub opens: u32,
    /// Whether the program has mapped it at addresses that it has reserved.
    pub is_mapping: bool,
    pub alias: Option<Alias>,
    file: File,
    _pages: MmapRaw,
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
    fn of(file: &File, kind: MemoryKind) -> io::Result<Self> {
        Ok(Self {
            process: std::process::id().into(),
            descriptor: file.as_raw_fd() as u64,
            inode: file.metadata()?.ino(),
            uncached: kind == MemoryKind::Uncached,
        })
    }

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

/// The name of every file of device memory.
pub(super) const MEMORY_FILE: &str = "simulated GPU";

pub(super) fn memory_file() -> io::Result<File> {
    Ok(memfd_create(MEMORY_FILE, MemfdFlags::CLOEXEC)?.into())
}

/// A file of `len` bytes of noise.
pub(super) fn noise_file(len: usize, seed: u64) -> io::Result<File> {
    let (file, mut rng, mut noise) = (memory_file()?, fastrand::Rng::with_seed(seed), [0; 1 << 16]);
    for start in (0..len).step_by(noise.len()) {
        let part = &mut noise[..(len - start).min(1 << 16)];
        rng.fill(part);
        file.write_all_at(part, start as u64)?;
    }
    Ok(file)
}

fn map_anywhere<M: Machine>(gpu: &mut Gpu<M>, kind: MemoryKind, pages: &MmapRaw) -> Buffer {
    // SAFETY: an allocation keeps its pages mapped until the buffer has been freed.
    unsafe { gpu.map_as(kind, pages.as_mut_ptr(), pages.len()) }
}

impl Allocation {
    /// The memory of `file`, which this process has made.
    pub fn new<M: Machine>(gpu: &mut Gpu<M>, kind: MemoryKind, file: File) -> io::Result<Self> {
        Self::map(Name::of(&file, kind)?, file, |pages| map_anywhere(gpu, kind, pages))
    }

    pub fn open<M: Machine>(gpu: &mut Gpu<M>, name: Name) -> io::Result<Self> {
        let path = format!("/proc/{}/fd/{}", name.process, name.descriptor);
        if std::fs::metadata(&path)?.ino() != name.inode {
            return Err(io::Error::other("the memory has been freed"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        file.lock_shared()?;
        let opened = Self::map(name, file, |pages| map_anywhere(gpu, name.kind_on_peer(), pages))?;
        Ok(Self { opens: 1, ..opened })
    }

    /// The memory of `file`, at an `address` that the program has reserved.
    pub fn at<M: Machine>(
        gpu: &mut Gpu<M>,
        address: u64,
        file: File,
        is_imported: bool,
    ) -> io::Result<Self> {
        let name = Name::of(&file, MemoryKind::Device)?;
        // SAFETY: the pages stay mapped until the buffer has been freed.
        let place =
            |pages: &MmapRaw| unsafe { Buffer::borrowed(address, pages.as_mut_ptr(), pages.len()) };
        let mapping = Self::map(name, file, place)?;
        gpu.map_peer(
            if is_imported { name.kind_on_peer() } else { MemoryKind::Device },
            &mapping.buffer,
        );
        Ok(Self { opens: is_imported.into(), is_mapping: true, ..mapping })
    }

    fn map(name: Name, file: File, place: impl FnOnce(&MmapRaw) -> Buffer) -> io::Result<Self> {
        let pages = MmapRaw::map_raw(&file)?;
        let buffer = place(&pages);
        Ok(Self { buffer, name, opens: 0, is_mapping: false, alias: None, file, _pages: pages })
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
