//! A block: its shared memory, and the barrier of its waves. As on a GPU, the barrier does not wait
//! for waves that have ended.

use super::shared::SharedArrays;
use crate::os::lock;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub(super) struct Block {
    state: Mutex<State>,
    changed: Condvar,
    pub shared: SharedArrays,
}

#[derive(Default)]
struct State {
    /// The threads that serve this block, and those that come after it in its place.
    waves: u32,
    /// Those at the barrier.
    waiting: u32,
    /// Those that have ended the current block.
    finished: u32,
    /// Whether a thread has left for good.
    has_shrunk: bool,
    barriers: u64,
    blocks: u64,
}

impl Block {
    pub fn new(waves: u32) -> Self {
        let state = Mutex::new(State { waves, ..State::default() });
        Self { state, changed: Condvar::new(), shared: SharedArrays::default() }
    }

    fn settle(&self, state: &mut State) {
        if state.waiting + state.finished < state.waves {
            return;
        }
        if state.waiting > 0 {
            (state.waiting, state.barriers) = (0, state.barriers + 1);
        } else {
            (state.finished, state.blocks) = (0, state.blocks + 1);
            self.shared.reset();
        }
        // A notification is a system call, even if no thread waits.
        if state.waves > 1 || state.has_shrunk {
            self.changed.notify_all();
        }
    }

    fn await_next(&self, mut state: MutexGuard<'_, State>, count: fn(&State) -> u64) {
        let before = count(&state);
        self.settle(&mut state);
        let waited = self.changed.wait_while(state, |state| count(state) == before);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    pub fn sync(&self) {
        let mut state = lock(&self.state);
        state.waiting += 1;
        self.await_next(state, |state| state.barriers);
    }

    /// Ends the caller's wave, and waits until the next block can take this one's place.
    pub fn finish(&self) {
        let mut state = lock(&self.state);
        state.finished += 1;
        self.await_next(state, |state| state.blocks);
    }

    /// Takes a thread out for good when the result is dropped, by a panic too.
    pub fn leave_on_drop(&self) -> impl Drop + '_ {
        struct Leave<'a>(&'a Block);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                let mut state = lock(&self.0.state);
                (state.waves, state.has_shrunk) = (state.waves - 1, true);
                self.0.settle(&mut state);
            }
        }
        Leave(self)
    }
}
