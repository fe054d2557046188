//! A whole block on one thread, for a launch that has more threads than a process should start.
//!
//! The block's threads are coroutines, which take turns at barriers and in waits. A stack for each
//! would exceed the mappings that Linux allows a process. So they share one, and a thread that stops
//! keeps a copy of the part that it uses.

use super::block::Block;
use super::wave::{LANE_STACK, Lane, Place, Stop};
use crate::gpu::Dispatch;
use crate::os::back_off;
use crate::{Error, Result};
use corosensei::stack::{DefaultStack, Stack, StackPointer};
use corosensei::{Coroutine, CoroutineResult};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

/// More than a suspension puts below the frame of [`Lane::stop`]. That is a few registers, and in an
/// unoptimised build two small frames.
const SUSPENSION_BYTES: usize = 1024;

#[derive(Clone)]
struct SharedStack(Rc<DefaultStack>);

// SAFETY: it is a `DefaultStack`, with its guard page. Only one coroutine is on it at a time, since
// `Thread` saves and restores the contents.
unsafe impl Stack for SharedStack {
    fn base(&self) -> StackPointer {
        self.0.base()
    }

    fn limit(&self) -> StackPointer {
        self.0.limit()
    }
}

/// One thread of the block that has started and not ended.
struct Thread {
    coroutine: Coroutine<u64, Stop, (), SharedStack>,
    /// The top of the stack as the thread left it.
    saved: Vec<MaybeUninit<u8>>,
    base: usize,
    stop: Stop,
}

impl Thread {
    fn restore(&mut self) {
        let start = ptr::with_exposed_provenance_mut(self.base - self.saved.len());
        // SAFETY: the bytes came from this part of the stack, on which no coroutine is running.
        unsafe { ptr::copy_nonoverlapping(self.saved.as_ptr(), start, self.saved.len()) };
        self.saved.clear();
    }

    /// Runs it until it stops, and returns whether it has more to do. `frame` is where it says how
    /// deep it is.
    fn resume(&mut self, frame: &Cell<usize>) -> bool {
        self.restore();
        let CoroutineResult::Yield(stop) = self.coroutine.resume(1) else { return false };
        let len = (self.base - frame.get() + SUSPENSION_BYTES).min(LANE_STACK);
        // SAFETY: the bytes lie within the stack, on which no coroutine is running.
        let used = unsafe {
            std::slice::from_raw_parts(ptr::with_exposed_provenance(self.base - len), len)
        };
        self.saved.extend_from_slice(used);
        self.stop = stop;
        true
    }
}

impl Drop for Thread {
    /// Dropping the coroutine unwinds its stack, if another thread of the block has panicked.
    fn drop(&mut self) {
        self.restore();
    }
}

/// Runs the block of `place`. A wave has one lane.
pub(super) fn run(dispatch: &Arc<Dispatch>, place: Place, block: &Arc<Block>) -> Result<()> {
    let stack = DefaultStack::new(LANE_STACK).map_err(Error::os("make a block's stack"))?;
    let (stack, frame) = (SharedStack(Rc::new(stack)), Rc::new(Cell::new(0)));
    let mut threads = Vec::new();
    for wave in 0..dispatch.shape.threads {
        let (dispatch, block, depth) = (Arc::clone(dispatch), Arc::clone(block), Rc::clone(&frame));
        let coroutine = Coroutine::with_stack(stack.clone(), move |yielder, _| {
            let lane = Lane { wave: Some((yielder, &depth)), block: &block, epoch: place.epoch };
            lane.run(&dispatch, Place { wave, ..place }, 0);
        });
        let mut thread =
            Thread { coroutine, saved: Vec::new(), base: stack.base().get(), stop: Stop::Ended };
        if thread.resume(&frame) {
            threads.push(thread);
        }
    }
    while !threads.is_empty() {
        let turns = threads.iter().filter_map(|thread| thread.stop.turns()).min();
        turns.into_iter().for_each(back_off);
        // Unless a thread is in a wait, all are at the barrier.
        threads.retain_mut(|thread| {
            (turns.is_some() && thread.stop == Stop::Barrier) || thread.resume(&frame)
        });
    }
    Ok(())
}
