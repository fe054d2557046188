//! The CPU as a GPU: a thread for each wave.
#![allow(unsafe_code)]

mod block;
mod bounds;
mod one_thread;
mod shared;
mod wave;

pub(crate) use bounds::source_place;

use super::{Device, Dispatch, GpuKind, GpuStream, Sequence, Traits};
use crate::{Error, Result};
use block::Block;
use std::alloc::{self, Layout};
use std::ptr;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Instant;
use wavebell_core::raw::racy_copy;

/// The most threads of a launch. Each is a wave, or a block whose waves have one lane.
const RESIDENT_WAVES: u32 = 1024;
/// The most lanes that run at once, each of which has a stack.
const RESIDENT_LANES: u32 = 16384;
/// How many independent blocks run at once.
const INDEPENDENT_BLOCKS: u32 = 8;

pub(super) struct Cpu {
    traits: Traits,
    epoch: Instant,
}

impl Cpu {
    pub fn new(wave_width: u32) -> Self {
        bounds::observe();
        let name = match wave_width {
            1 => "the CPU".into(),
            _ => format!("the CPU, in waves of {wave_width}"),
        };
        let clock_rate = 1_000_000_000;
        let traits = Traits {
            kind: GpuKind::Cpu,
            name,
            wave_width,
            clock_rate,
            max_threads: 1024,
            signatures: Default::default(),
        };
        Self { traits, epoch: Instant::now() }
    }
}

fn layout(len: usize) -> Result<Layout> {
    Layout::from_size_align(len, 256).map_err(|_| out_of_memory())
}

fn out_of_memory() -> Error {
    Error::os("allocate the queues' state")(std::io::ErrorKind::OutOfMemory)
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

impl Device for Cpu {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn alloc(&self, len: usize) -> Result<u64> {
        // SAFETY: `DeviceMemory` never asks for 0 bytes.
        let memory = unsafe { alloc::alloc(layout(len)?) };
        if memory.is_null() {
            return Err(out_of_memory());
        }
        // SAFETY: the bytes have just been allocated. A GPU's are no cleaner.
        unsafe { memory.write_bytes(0xff, len) };
        Ok(memory.expose_provenance() as u64)
    }

    fn free(&self, address: u64, len: usize) {
        if let Ok(layout) = layout(len) {
            // SAFETY: `DeviceMemory` frees what `alloc` gave it, once.
            unsafe { alloc::dealloc(pointer(address), layout) }
        }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `DeviceMemory` has checked the range.
        unsafe { racy_copy(pointer(address), bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `DeviceMemory` has checked the range.
        unsafe { racy_copy(bytes.as_mut_ptr(), pointer(address), bytes.len()) };
        Ok(())
    }

    fn map(&self, host: *mut u8, _: usize) -> Result<u64> {
        Ok(host.expose_provenance() as u64)
    }

    fn unmap(&self, _: *mut u8) {}

    fn clock(&self) -> Option<u64> {
        Some(self.epoch.elapsed().as_nanos() as u64)
    }

    fn resident_blocks(&self, dispatch: &Dispatch) -> Result<u32> {
        let threads = dispatch.shape.threads;
        if self.traits.wave_width == 1 {
            return Ok(RESIDENT_WAVES);
        }
        Ok((RESIDENT_WAVES / threads.div_ceil(self.traits.wave_width))
            .min(RESIDENT_LANES / threads))
    }

    fn has_kernel(&self, _: &str) -> bool {
        true
    }

    fn sequence(self: Arc<Self>, _: Option<GpuStream>) -> Result<Box<dyn Sequence>> {
        Ok(Box::new(Threads { cpu: self, waves: Vec::new() }))
    }
}

/// The waves of the latest launch.
struct Threads {
    cpu: Arc<Cpu>,
    waves: Vec<JoinHandle<Result<()>>>,
}

impl Sequence for Threads {
    fn push(&mut self, dispatch: Dispatch) -> Result<()> {
        self.wait()?;
        let (shape, width, epoch) = (dispatch.shape, self.cpu.traits.wave_width, self.cpu.epoch);
        let waves = shape.threads.div_ceil(width);
        let most = self
            .cpu
            .resident_blocks(&dispatch)?
            .min(RESIDENT_WAVES / waves)
            .min(INDEPENDENT_BLOCKS);
        let at_once = if shape.resident { shape.blocks } else { shape.blocks.min(most) };
        let (waves, run): (_, fn(&_, _, &_) -> _) = if at_once * waves > RESIDENT_WAVES {
            (1, one_thread::run)
        } else {
            (waves, wave::run)
        };
        // No wave runs unless all could be started.
        let (dispatch, all_started) = (Arc::new(dispatch), Arc::new(OnceLock::<bool>::new()));
        for first in 0..at_once {
            let block = Arc::new(Block::new(waves));
            for wave in 0..waves {
                let (dispatch, shared) = (Arc::clone(&dispatch), Arc::clone(&block));
                let gate = Arc::clone(&all_started);
                let serve = move || {
                    if !gate.wait() {
                        return Ok(());
                    }
                    let _leave = shared.leave_on_drop();
                    for number in (first..shape.blocks).step_by(at_once as usize) {
                        let place = wave::Place { block: number, wave, width, epoch };
                        run(&dispatch, place, &shared)?;
                        shared.finish();
                    }
                    Ok(())
                };
                match thread::Builder::new().name("wavebell-wave".into()).spawn(serve) {
                    Ok(thread) => self.waves.push(thread),
                    Err(error) => {
                        all_started.get_or_init(|| false);
                        return Err(Error::os("start a thread for a wave")(error));
                    }
                }
            }
        }
        all_started.get_or_init(|| true);
        Ok(())
    }

    fn is_done(&mut self) -> Result<bool> {
        Ok(self.waves.iter().all(JoinHandle::is_finished))
    }

    fn wait(&mut self) -> Result<()> {
        let mut result = Ok(());
        for thread in self.waves.drain(..) {
            let ended = thread.join().unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                Err(Error::Gpu(format!("the kernel panicked: {text}")))
            });
            result = result.and(ended);
        }
        result
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let _ = self.wait();
    }
}
