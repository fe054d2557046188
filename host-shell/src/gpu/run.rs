//! Launches that share a device: whether they all fit on it, and what must wait for their end.

use super::{Dispatch, Gpu, GpuKind, Started};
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

/// A launch under way. Dropping it waits for its end.
pub(crate) struct Run {
    started: Option<Box<dyn Started>>,
    gpu: Gpu,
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
        Run { started: None, gpu: self.clone(), share: 0 }
    }

    /// The dispatch's parameters must stay valid until the run has been dropped.
    pub(crate) fn start(&self, dispatch: Dispatch) -> Result<Run> {
        let (shape, most) = (dispatch.shape, self.device.traits().max_threads);
        if shape.threads == 0 || shape.threads > most {
            let problem = format!("a block has 1 to {most} threads, not {}", shape.threads);
            return Err(Error::setting("shape", problem));
        }
        if shape.blocks == 0
            || shape.blocks.checked_mul(shape.threads).is_none_or(|all| all >> 31 != 0)
        {
            return Err(Error::setting("shape", "a launch has at least 1 and under 2^31 threads"));
        }
        let fit = u64::from(self.device.resident_blocks(&dispatch)?);
        let share = if shape.resident { u64::from(shape.blocks) * WHOLE / fit.max(1) } else { 0 };
        let mut activity = lock(&self.activity);
        if fit == 0 || activity.taken + share > WHOLE {
            let free = (WHOLE - activity.taken) * fit / WHOLE;
            let problem = format!(
                "{} blocks of {} threads cannot all be resident on {}, where {free} fit now; \
                 launch fewer, or declare them independent",
                shape.blocks,
                shape.threads,
                self.name()
            );
            return Err(Error::setting("shape", problem));
        }
        activity.launches += 1;
        activity.taken += share;
        drop(activity);
        let mut run = Run { started: None, gpu: self.clone(), share };
        run.started = Some(self.device.clone().start(dispatch)?);
        Ok(run)
    }
}

impl Run {
    pub fn is_done(&mut self) -> Result<bool> {
        self.started.as_mut().map_or(Ok(true), |started| started.is_done())
    }

    pub fn wait(&mut self) -> Result<()> {
        self.started.as_mut().map_or(Ok(()), |started| started.wait())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.started = None;
        let mut activity = lock(&self.gpu.activity);
        activity.launches -= 1;
        activity.taken -= self.share;
        if activity.launches == 0 {
            activity.postponed.drain(..).for_each(|release| release());
        }
    }
}
