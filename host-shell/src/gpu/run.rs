//! Launches that share a device: whether they all fit on it, and what must wait for their end.

use super::{Dispatch, Gpu, GpuKind, GpuStream, Sequence};
use crate::sync::lock;
use crate::{Error, Result};

/// What is running on a device.
#[derive(Default)]
pub(super) struct Activity {
    launches: u32,
    /// How much of the device the resident launches take, in [`WHOLE`]ths.
    taken: u64,
    /// Releases of memory, which would block behind a kernel that may be waiting for the caller.
    postponed: Vec<Box<dyn FnOnce() + Send>>,
}

const WHOLE: u64 = 1 << 32;

/// Launches under way, one after the other. Dropping it waits for their end.
pub(crate) struct Run {
    sequence: Option<Box<dyn Sequence>>,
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

    /// Counts as a launch, for kernels that the caller starts and waits for.
    pub(crate) fn occupy(&self) -> Run {
        lock(&self.activity).launches += 1;
        Run { sequence: None, gpu: self.clone(), share: 0 }
    }

    /// A run with no launch yet, on the caller's stream or else on one of its own.
    pub(crate) fn run(&self, stream: Option<GpuStream>) -> Result<Run> {
        let sequence = self.device.clone().sequence(stream)?;
        lock(&self.activity).launches += 1;
        Ok(Run { sequence: Some(sequence), gpu: self.clone(), share: 0 })
    }

    /// Whether the loaded code has this entry point.
    pub(crate) fn has_kernel(&self, symbol: &str) -> bool {
        self.device.has_kernel(symbol)
    }
}

impl Run {
    /// Launches after the earlier ones. The parameters must stay valid until the run is dropped.
    pub fn push(&mut self, dispatch: Dispatch) -> Result<()> {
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
        self.sequence.as_mut().map_or(Ok(()), |sequence| sequence.push(dispatch))
    }

    pub fn is_done(&mut self) -> Result<bool> {
        self.sequence.as_mut().map_or(Ok(true), |sequence| sequence.is_done())
    }

    pub fn wait(&mut self) -> Result<()> {
        self.sequence.as_mut().map_or(Ok(()), |sequence| sequence.wait())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.sequence = None;
        let mut activity = lock(&self.gpu.activity);
        activity.launches -= 1;
        activity.taken -= self.share;
        if activity.launches == 0 {
            activity.postponed.drain(..).for_each(|release| release());
        }
    }
}
