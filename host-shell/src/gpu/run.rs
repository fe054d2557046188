//! Launches that share a device: whether they all fit on it, and what must wait for their end.

use super::{Dispatch, Gpu, GpuKind, GpuStream, Sequence};
use crate::os::lock;
use crate::{Error, Result};

/// What is running on a device.
#[derive(Default)]
pub(super) struct Activity {
    launches: u32,
    /// How much of the device the resident launches take, where [`WHOLE`] is all of it.
    taken: u64,
    /// Releases of memory, which would block behind a kernel that may be waiting for the caller.
    postponed: Vec<Box<dyn FnOnce() + Send>>,
}

const WHOLE: u64 = 1 << 32;

/// Launches under way, in order on each stream. Dropping it waits for their end.
pub(crate) struct Run {
    /// `None` stands for a stream of the run's own.
    sequences: Vec<(Option<GpuStream>, Box<dyn Sequence>)>,
    gpu: Gpu,
    /// How much of the device the largest of them takes.
    share: u64,
}

impl Gpu {
    /// Calls `release` once no kernel is running.
    pub(super) fn when_idle(&self, release: impl FnOnce() + Send + 'static) {
        let mut activity = lock(&self.activity);
        if activity.launches == 0 || self.kind() == GpuKind::Cpu {
            release();
        } else {
            activity.postponed.push(Box::new(release));
        }
    }

    /// A run with no launch yet. No memory is released on this device until it is dropped.
    pub(crate) fn run(&self) -> Run {
        lock(&self.activity).launches += 1;
        Run { sequences: Vec::new(), gpu: self.clone(), share: 0 }
    }

    /// Launches on the caller's `stream`, which nothing here waits for.
    pub(crate) fn launch_on(&self, stream: GpuStream, dispatch: Dispatch) -> Result<()> {
        self.device.launch_on(stream, dispatch)
    }

    /// Whether the loaded code has this entry point.
    pub(crate) fn has_kernel(&self, symbol: &str) -> bool {
        self.device.has_kernel(symbol)
    }
}

impl Run {
    /// Makes the run cover all of `stream`, and returns the index of its sequence.
    pub fn add_stream(&mut self, stream: Option<GpuStream>) -> Result<usize> {
        let stream = stream.filter(|_| self.gpu.kind() != GpuKind::Cpu);
        if let Some(known) = self.sequences.iter().position(|(known, _)| *known == stream) {
            return Ok(known);
        }
        self.sequences.push((stream, self.gpu.device.clone().sequence(stream)?));
        Ok(self.sequences.len() - 1)
    }

    /// Launches after the earlier ones. The parameters must stay valid until the run is dropped.
    pub fn push(&mut self, stream: Option<GpuStream>, dispatch: Dispatch) -> Result<()> {
        let (gpu, shape) = (&self.gpu, dispatch.shape);
        let most = gpu.device.traits().max_threads;
        if shape.threads == 0 || shape.threads > most {
            let problem = format!("a block has 1 to {most} threads, not {}", shape.threads);
            return Err(Error::setting("shape", problem));
        }
        if shape.blocks == 0
            || shape.blocks.checked_mul(shape.threads).is_none_or(|all| all >> 31 != 0)
        {
            return Err(Error::setting("shape", "a launch has at least 1 and under 2^31 threads"));
        }
        let fit = u64::from(gpu.device.resident_blocks(&dispatch)?);
        let share = if shape.resident { u64::from(shape.blocks) * WHOLE / fit.max(1) } else { 0 };
        let mut activity = lock(&gpu.activity);
        let others = activity.taken - self.share;
        if fit == 0 || others + share > WHOLE {
            let free = (WHOLE - others) * fit / WHOLE;
            let problem = format!(
                "{} blocks of {} threads cannot all be resident on {}, where {free} fit now; \
                 launch fewer, or declare them independent",
                shape.blocks,
                shape.threads,
                gpu.name()
            );
            return Err(Error::setting("shape", problem));
        }
        self.share = self.share.max(share);
        activity.taken = others + self.share;
        drop(activity);
        let index = self.add_stream(stream)?;
        self.sequences[index].1.push(dispatch)
    }

    pub fn is_done(&mut self) -> Result<bool> {
        self.sequences
            .iter_mut()
            .try_fold(true, |all, (_, sequence)| Ok(all && sequence.is_done()?))
    }

    pub fn wait(&mut self) -> Result<()> {
        self.sequences.iter_mut().try_for_each(|(_, sequence)| sequence.wait())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.sequences.clear();
        let mut activity = lock(&self.gpu.activity);
        activity.launches -= 1;
        activity.taken -= self.share;
        if activity.launches == 0 {
            activity.postponed.drain(..).for_each(|release| release());
        }
    }
}
