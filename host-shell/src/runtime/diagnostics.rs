//! A context's status memory: the first error of its kernels, where that arose, and what they print.

use crate::error::KernelPlace;
use crate::gpu::{DeviceMemory, source_place};
use crate::os::lock;
use crate::{Failure, Gpu, Rank, Result, Shape};
use bytemuck::Zeroable;
use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::sync::Mutex;
use wavebell_core::raw::{Diagnostics, LaunchRecord, LineHeader, Value};

pub(super) struct Status {
    memory: DeviceMemory,
    /// The number of each kernel and shape that has been launched. They count from 1.
    kernels: Mutex<HashMap<(String, Shape), u32>>,
}

impl Status {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let len = size_of::<Diagnostics>() + 8 * Diagnostics::LOG_WORDS as usize;
        let memory = DeviceMemory::uninitialised(gpu, len)?;
        memory.write(0, &[Diagnostics::zeroed()])?;
        Ok(Self { memory, kernels: Mutex::default() })
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    /// What tells a launch of this kernel its shape and its number.
    pub fn launch_record(&self, name: &str, shape: Shape) -> LaunchRecord {
        let mut kernels = lock(&self.kernels);
        let next = kernels.len() as u32 + 1;
        LaunchRecord::new(
            shape.grid,
            shape.block,
            *kernels.entry((name.into(), shape)).or_insert(next),
        )
    }

    /// The first error that a kernel has returned or reported.
    pub fn error(&self, rank: Rank) -> Result<Option<Failure>> {
        self.memory.read(0, 1).map(|found| self.failure(rank, &found[0]))
    }

    /// [`Self::error`], which is then forgotten. What kernels have printed goes to standard output.
    pub fn take(&self, rank: Rank) -> Result<Option<Failure>> {
        let found: Diagnostics = self.memory.read(0, 1)?[0];
        if found.error != 0 {
            self.memory.write(0, &[0u8; offset_of!(Diagnostics, printed)])?;
        }
        if found.printed != 0 {
            let words = found.printed.min(Diagnostics::LOG_WORDS) as usize;
            let mut text = lines(&self.memory.read(size_of::<Diagnostics>(), words)?);
            if found.printed > Diagnostics::LOG_WORDS {
                let _ = writeln!(
                    text,
                    "wavebell: rank {rank} has printed more than is kept between two waits"
                );
            }
            // A kernel's lines are no reason to fail its launch.
            let _ = std::io::stdout().write_all(text.as_bytes());
            self.memory.write(offset_of!(Diagnostics, printed), &[0u64])?;
        }
        Ok(self.failure(rank, &found))
    }

    fn failure(&self, rank: Rank, found: &Diagnostics) -> Option<Failure> {
        let error = wavebell_core::Error::from_bits(found.error)?;
        let kernels = lock(&self.kernels);
        let place = kernels.iter().find(|(_, number)| **number == found.kernel).map(
            |((name, shape), _)| KernelPlace {
                kernel: name.clone(),
                shape: [shape.grid, shape.block],
                block: found.block,
                thread: found.thread as u32,
                source: source_place(found.place).map(|place| (place, found.len)),
            },
        );
        Some(Failure { place, ..Failure::of_kernel(error, Some(rank)) })
    }
}

/// The text of the lines in `log`.
fn lines(mut log: &[u64]) -> String {
    let mut text = String::new();
    while let Some(header) = log.first().map(|&word| bytemuck::cast::<u64, LineHeader>(word))
        && let Some(([_, line @ ..], rest)) = log.split_at_checked(header.words.into())
    {
        let count = header.kinds.checked_ilog2().map_or(0, |bit| bit as usize / 4 + 1);
        let (values, format) = line.split_at(count.min(line.len()));
        let format: &[u8] = bytemuck::cast_slice(format);
        let format = String::from_utf8_lossy(&format[..format.len().min(header.format_len.into())]);
        for (at, literal) in format.split("{}").enumerate() {
            text += literal;
            let Some(&bits) = values.get(at) else { continue };
            let _ = match header.kinds >> (4 * at) & 15 {
                Value::SIGNED => write!(text, "{}", bits as i64),
                Value::F32 => write!(text, "{:?}", f32::from_bits(bits as u32)),
                Value::F64 => write!(text, "{:?}", f64::from_bits(bits)),
                Value::BOOL => write!(text, "{}", bits != 0),
                _ => write!(text, "{bits}"),
            };
        }
        text.push('\n');
        log = rest;
    }
    text
}
