//! One GPU, and the thread that runs it while its streams have work.

use super::allocation::Allocation;
use super::queue::{Command, Queue, StreamId};
use super::{Cause, Failure, Result, fail};
use crate::{Config, Gpu, Machine, Progress};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(super) struct State<M: Machine> {
    pub gpu: Gpu<M>,
    /// What has been allocated on it, or opened for it through IPC.
    pub allocations: Vec<Allocation>,
    pub queue: Queue<M::Code>,
    /// The first kernel fault. As on a real GPU, the device is of no use afterwards.
    failure: Option<Failure>,
    worker_runs: bool,
}

impl<M: Machine> State<M> {
    pub fn health(&self) -> Result {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

pub(super) struct Device<M: Machine> {
    pub config: Config,
    state: Mutex<State<M>>,
    /// Signalled when a command arrives, and when one may have ended.
    changed: Condvar,
}

impl<M: Machine> Device<M> {
    pub fn new(config: Config) -> Self {
        let state = State {
            gpu: Gpu::new(config),
            allocations: Vec::new(),
            queue: Queue::default(),
            failure: None,
            worker_runs: false,
        };
        Self { config, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, State<M>> {
        self.state.lock()
    }

    /// Locks the device once every command that has been submitted so far has ended.
    pub fn lock_drained(&self) -> MutexGuard<'_, State<M>> {
        let mut state = self.lock();
        let earlier = state.queue.submitted();
        self.changed.wait_while(&mut state, |state| state.queue.has_any_of(earlier));
        state
    }

    /// Makes the device as new, and returns what was allocated on it.
    pub fn reset(&self) -> Vec<Allocation> {
        let mut state = self.lock();
        state.queue.clear();
        (state.gpu, state.failure) = (Gpu::new(self.config), None);
        std::mem::take(&mut state.allocations)
    }

    pub fn synchronize(&self, stream: StreamId) -> Result {
        self.wait_while(|state| state.queue.is_busy(stream))
    }

    /// A fault ends the wait.
    pub fn wait_while(&self, is_busy: impl Fn(&State<M>) -> bool) -> Result {
        let mut state = self.lock();
        self.changed.wait_while(&mut state, |state| state.failure.is_none() && is_busy(state));
        state.health()
    }

    pub fn enqueue(&'static self, stream: StreamId, commands: Vec<Command<M::Code>>) -> Result {
        let mut state = self.lock();
        state.health()?;
        if !state.worker_runs {
            let worker = std::thread::Builder::new().name("simulated GPU".into());
            if let Err(error) = worker.spawn(|| self.work()) {
                return fail(Cause::OutOfMemory, format!("cannot start a thread: {error}"));
            }
            state.worker_runs = true;
        }
        commands.into_iter().for_each(|command| state.queue.push(stream, command));
        self.changed.notify_all();
        Ok(())
    }

    fn work(&self) {
        let mut state = self.lock();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.run_commands(&mut state)));
        let outcome =
            outcome.unwrap_or_else(|_| fail(Cause::LaunchFailed, "the simulator panicked"));
        if let Err(failure) = outcome {
            // No worker starts again, so other kernels never touch memory that their callers now free.
            state.failure = Some(failure);
            state.queue.clear();
        }
        state.worker_runs = false;
        self.changed.notify_all();
    }

    fn run_commands(&self, state: &mut MutexGuard<'_, State<M>>) -> Result {
        let mut seen = None;
        loop {
            let State { gpu, queue, .. } = &mut **state;
            if seen.replace(queue.submitted()) != Some(queue.submitted()) || gpu.has_outcomes() {
                queue.advance(gpu)?;
                self.changed.notify_all();
            }
            if queue.is_empty() {
                return Ok(());
            }
            match gpu.step() {
                Progress::Waiting(rest) => _ = self.changed.wait_for(state, rest),
                Progress::Busy | Progress::Idle => MutexGuard::bump(state),
            }
        }
    }
}
