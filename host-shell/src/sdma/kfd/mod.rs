//! A queue on an AMD GPU's copy engine, made through hsakmt (`hsakmt.h`), which is loaded at run time.
#![allow(unsafe_code)]

use super::{Engine, Word};
use crate::gpu::Gpu;
use crate::{Error, GpuKind, Result};
use libloading::Library;
use std::ffi::{OsStr, c_void};
use std::path::Path;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::AtomicU64;

const LIBRARY: &str = "libhsakmt.so.1";
const TOPOLOGY: &str = "/sys/class/kfd/kfd/topology/nodes";

const SUCCESS: u32 = 0;
/// Opening again counts as a reference, and is no failure.
const KERNEL_ALREADY_OPENED: u32 = 22;
const QUEUE_SDMA: u32 = 2;
const QUEUE_SDMA_BY_ENG_ID: u32 = 6;
const PRIORITY_NORMAL: i32 = 0;
/// `HsaMemFlags`: `NonPaged`, `HostAccess`, `ExecuteAccess`, `NoNUMABind` and `Uncached`.
const RING_FLAGS: u32 = 1 | 1 << 6 | 1 << 12 | 1 << 16 | 1 << 17;

/// `HsaQueueResource`. The pointers are valid on the host and on the GPU alike.
#[derive(Default)]
#[repr(C)]
struct Resource {
    id: u64,
    doorbell: u64,
    write_pointer: u64,
    read_pointer: u64,
    error_reason: u64,
}

/// Calls a function of the library, with the parameter types that the header gives it.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $ty:ty),*)) => {{
        let name = stringify!($name);
        // SAFETY: the types are the header's, and each caller's pointers are to live values or
        // are what the library gave out.
        let status = unsafe {
            $library.get::<unsafe extern "C" fn($($ty),*) -> u32>(name.as_bytes()).map(|call| call($($argument),*))
        };
        match status {
            Ok(SUCCESS | KERNEL_ALREADY_OPENED) => Ok(()),
            Ok(status) => Err(Error::Gpu(format!("{name} failed with status {status}"))),
            Err(_) => Err(Error::Gpu(format!("{LIBRARY} has no {name}"))),
        }
    }};
}

/// How far the set-up has come, and so what there is to undo.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Loaded,
    Opened,
    Allocated,
    Mapped,
    Created,
}

pub(super) struct Queue {
    library: Library,
    stage: Stage,
    ring: usize,
    ring_bytes: u64,
    resource: Resource,
}

/// A value in the text of a file of KFD's topology.
fn property(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The first engine that KFD recommends for copies from one node to another, as MORI's
/// `getRecommendedEngineMask` finds it.
fn engine_for_link(topology: &Path, from: u32, to: u32) -> Option<u32> {
    let links = std::fs::read_dir(topology.join(from.to_string()).join("io_links")).ok()?;
    links.flatten().find_map(|link| {
        let text = std::fs::read_to_string(link.path().join("properties")).ok()?;
        let mask = property(&text, "recommended_sdma_engine_id_mask")?;
        (property(&text, "node_to")? == u64::from(to) && mask != 0).then(|| mask.trailing_zeros())
    })
}

/// The KFD node of the GPU at a PCI address such as `0000:c1:00.0`.
fn node_at(topology: &Path, pci: &str) -> Option<u32> {
    let parts: Vec<_> = pci
        .split([':', '.'])
        .map(|part| u64::from_str_radix(part, 16).ok())
        .collect::<Option<_>>()?;
    let [domain, bus, device, function] = parts[..] else { return None };
    std::fs::read_dir(topology).ok()?.flatten().find_map(|node| {
        let text = std::fs::read_to_string(node.path().join("properties")).ok()?;
        let property = |name| property(&text, name);
        let is_it = property("simd_count")? > 0
            && property("domain")? == domain
            && property("location_id")? == bus << 8 | device << 3 | function;
        is_it.then(|| node.file_name().to_str()?.parse().ok())?
    })
}

impl Queue {
    /// `peer` is the PCI address of the GPU that its copies go to, if they go to one.
    pub fn open(gpu: &Gpu, ring_bytes: u64, peer: Option<&str>) -> Result<Self> {
        if gpu.kind() != GpuKind::Amd {
            return Err(Error::setting(
                "sdma",
                format!("only AMD GPUs have the hardware, and this is {}", gpu.kind()),
            ));
        }
        let node = gpu.pci_address().and_then(|pci| node_at(Path::new(TOPOLOGY), &pci));
        let node =
            node.ok_or_else(|| Error::Gpu(format!("{TOPOLOGY} does not list {}", gpu.name())))?;
        let peer = peer.and_then(|pci| node_at(Path::new(TOPOLOGY), pci));
        let engine = peer.and_then(|peer| engine_for_link(Path::new(TOPOLOGY), node, peer));
        Self::create(LIBRARY.as_ref(), node, engine, ring_bytes)
    }

    /// With no `engine`, the driver picks one.
    fn create(library: &OsStr, node: u32, engine: Option<u32>, ring_bytes: u64) -> Result<Self> {
        // SAFETY: hsakmt is an ordinary shared library, whose initialisers ask nothing of the
        // caller.
        let library = unsafe { Library::new(library) }.map_err(|error| {
            Error::Gpu(format!("SDMA needs {LIBRARY}, a shared build of ROCm's hsakmt: {error}"))
        })?;
        let mut queue = Self {
            library,
            stage: Stage::Loaded,
            ring: 0,
            ring_bytes,
            resource: Resource::default(),
        };
        call!(queue.library, hsaKmtOpenKFD())?;
        queue.stage = Stage::Opened;
        // The library learns of the nodes here. Its snapshot is the whole process's, so it stays.
        let mut system = [0u32; 4];
        call!(queue.library, hsaKmtAcquireSystemProperties(&raw mut system => *mut [u32; 4]))?;
        let mut ring: *mut c_void = null_mut();
        call!(queue.library, hsaKmtAllocMemory(node => u32, ring_bytes => u64, RING_FLAGS => u32, &raw mut ring => *mut *mut c_void))?;
        (queue.stage, queue.ring) = (Stage::Allocated, ring.expose_provenance());
        call!(queue.library, hsaKmtMapMemoryToGPU(ring => *mut c_void, ring_bytes => u64, null_mut() => *mut u64))?;
        queue.stage = Stage::Mapped;
        let resource = &raw mut queue.resource;
        match engine {
            Some(engine) => call!(
                queue.library,
                hsaKmtCreateQueueExt(
                    node => u32, QUEUE_SDMA_BY_ENG_ID => u32, 100 => u32, PRIORITY_NORMAL => i32,
                    engine => u32, ring => *mut c_void, ring_bytes => u64,
                    null_mut() => *mut c_void, resource => *mut Resource
                )
            ),
            None => call!(
                queue.library,
                hsaKmtCreateQueue(
                    node => u32, QUEUE_SDMA => u32, 100 => u32, PRIORITY_NORMAL => i32,
                    ring => *mut c_void, ring_bytes => u64, null_mut() => *mut c_void,
                    resource => *mut Resource
                )
            ),
        }?;
        queue.stage = Stage::Created;
        Ok(queue)
    }
}

impl Engine for Queue {
    fn address(&self, word: Word) -> u64 {
        match word {
            Word::Ring(offset) => self.ring as u64 + offset % self.ring_bytes / 8 * 8,
            Word::ReadPointer => self.resource.read_pointer,
            Word::WritePointer => self.resource.write_pointer,
            Word::Doorbell => self.resource.doorbell,
        }
    }

    fn word(&self, word: Word) -> &AtomicU64 {
        // SAFETY: each is an aligned word that the host can reach for as long as the queue lives.
        unsafe { AtomicU64::from_ptr(with_exposed_provenance_mut(self.address(word) as usize)) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let (library, ring) = (&self.library, with_exposed_provenance_mut::<c_void>(self.ring));
        // A queue that cannot be stopped may still be reading its ring, which then stays.
        if self.stage == Stage::Created
            && call!(library, hsaKmtDestroyQueue(self.resource.id => u64)).is_err()
        {
            return;
        }
        // Nothing can be done about a failure from here on.
        if self.stage >= Stage::Mapped {
            let _ = call!(library, hsaKmtUnmapMemoryToGPU(ring => *mut c_void));
        }
        if self.stage >= Stage::Allocated {
            let _ = call!(library, hsaKmtFreeMemory(ring => *mut c_void, self.ring_bytes => u64));
        }
        if self.stage >= Stage::Opened {
            let _ = call!(library, hsaKmtCloseKFD());
        }
    }
}

#[cfg(test)]
mod tests;
