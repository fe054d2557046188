//! Registered memory as a soft NIC or a soft copy engine reaches it, wherever it lies.

use super::{Locator, SharedMemory, together};
use crate::gpu::Memory;
use crate::job::Job;
use crate::sync::back_off;
use crate::{Error, Rank, Result};
use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// The most that one step of a copy holds, where one end is not mapped.
const STAGE: usize = 1 << 20;

#[derive(Clone)]
enum Way {
    Mapped(Arc<SharedMemory>),
    /// By the copies of the GPU's runtime.
    Device(Arc<Memory>),
    /// Through `/proc/PID/mem`, which stays that process's even when its number is used again.
    Process {
        memory: Arc<File>,
        address: u64,
        len: usize,
    },
}

/// The callers of its methods check ranges and alignment.
#[derive(Clone)]
pub(crate) struct Target {
    way: Way,
    turns: Option<Arc<Turns>>,
}

/// A lock between the ranks of a machine, for atomics that are made of a read and a write. It is
/// a file's, so a rank that dies lets go of it. One thread of a rank uses it at a time.
pub(crate) struct Turns {
    file: File,
    patience: Duration,
}

impl Turns {
    /// All ranks call this together. Those that name the same `keeper` share a lock.
    pub fn new(job: &Job, keeper: Rank, patience: Duration) -> Result<Arc<Self>> {
        let mine = SharedMemory::new(0)?;
        let all: Vec<Locator> =
            bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::bytes_of(&mine.locator()?))?);
        let file =
            all[keeper.index()].open().map_err(Error::os("open another rank's file in /proc"));
        Ok(Arc::new(Self { file: together(job, file)?, patience }))
    }

    fn with<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (start, mut turns) = (Instant::now(), 0u32);
        while let Err(error) = self.file.try_lock() {
            if !matches!(error, TryLockError::WouldBlock) || start.elapsed() > self.patience {
                return Err(Error::os("get a turn for an atomic")(error));
            }
            turns = turns.saturating_add(1);
            back_off(turns);
        }
        let result = work();
        self.file.unlock().map_err(Error::os("end an atomic's turn")).and(result)
    }
}

impl From<Arc<SharedMemory>> for Target {
    fn from(memory: Arc<SharedMemory>) -> Self {
        Self { way: Way::Mapped(memory), turns: None }
    }
}

impl From<&Arc<Memory>> for Target {
    fn from(memory: &Arc<Memory>) -> Self {
        let on_device = || Self { way: Way::Device(Arc::clone(memory)), turns: None };
        memory.host().cloned().map_or_else(on_device, Self::from)
    }
}

impl Target {
    /// The `len` bytes that another rank's `process` has registered at `address`.
    pub fn in_process(process: u32, address: u64, len: usize) -> Result<Self> {
        let path = format!("/proc/{process}/mem");
        let memory = File::options().read(true).write(true).open(&path).map_err(|error| {
            Error::Transport(format!(
                "it is private to its process, and {path} does not open ({error}); take it from \
                 `alloc`, register a memory file, or make the ranks threads of one process"
            ))
        })?;
        Ok(Self { way: Way::Process { memory: Arc::new(memory), address, len }, turns: None })
    }

    /// Makes its atomics take `turns`. All ranks must, if any reaches the memory by copies.
    pub fn taking(self, turns: Option<Arc<Turns>>) -> Self {
        Self { turns, ..self }
    }

    pub fn len(&self) -> usize {
        match &self.way {
            Way::Mapped(memory) => memory.len(),
            Way::Device(memory) => memory.len(),
            Way::Process { len, .. } => *len,
        }
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        match &self.way {
            Way::Mapped(memory) => memory.read(offset, bytes),
            Way::Device(memory) => memory.read(offset, bytes)?,
            Way::Process { memory, address, .. } => memory
                .read_exact_at(bytes, address + offset as u64)
                .map_err(Error::os("read another rank's memory"))?,
        }
        Ok(())
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match &self.way {
            Way::Mapped(memory) => memory.write(offset, bytes),
            Way::Device(memory) => memory.write(offset, bytes)?,
            Way::Process { memory, address, .. } => memory
                .write_all_at(bytes, address + offset as u64)
                .map_err(Error::os("write another rank's memory"))?,
        }
        Ok(())
    }

    /// Copies `len` bytes from `source`, which may be this memory.
    pub fn copy_from(&self, offset: usize, source: &Self, start: usize, len: usize) -> Result<()> {
        if let (Way::Mapped(to), Way::Mapped(from)) = (&self.way, &source.way) {
            to.copy_from(offset, from, start, len);
            return Ok(());
        }
        let mut stage = vec![0; len.min(STAGE)];
        (0..len).step_by(STAGE).try_for_each(|done| {
            let stage = &mut stage[..STAGE.min(len - done)];
            source.read(start + done, stage)?;
            self.write(offset + done, stage)
        })
    }

    /// Changes a word of `size` bytes, 4 or 8, atomically, and returns its old value.
    pub fn update(&self, offset: usize, size: usize, change: impl Fn(u64) -> u64) -> Result<u64> {
        let update = || match &self.way {
            Way::Mapped(memory) if size == 8 => {
                Ok(memory.word(offset).update(SeqCst, SeqCst, &change))
            }
            Way::Mapped(memory) => {
                let narrow = |old: u32| change(old.into()) as u32;
                Ok(memory.half_word(offset).update(SeqCst, SeqCst, narrow).into())
            }
            _ => {
                let mut old = [0; 8];
                self.read(offset, &mut old[..size])?;
                let old = u64::from_le_bytes(old);
                self.write(offset, &change(old).to_le_bytes()[..size]).map(|()| old)
            }
        };
        self.turns.as_ref().map_or_else(update, |turns| turns.with(update))
    }
}
