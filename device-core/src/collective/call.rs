//! What a call knows throughout its steps.
//!
//! A GPU would hold all that, and all that its compiler can work out from it, in registers while it
//! posts and waits. So a block keeps it in shared memory, and each part of a step loads what it needs.
#![allow(unsafe_code)]

use super::Channel;
use super::schedule::Schedule;
use crate::compute::LIBRARY_ARRAY;
use crate::{Net, Nic, Scope, arch};

/// The size of the shared array, which is not that of the one through which a block agrees.
const SHARED_BYTES: usize = 512;

#[derive(Clone, Copy)]
#[repr(C)]
struct State {
    schedule: Schedule,
    channel: u32,
    earlier_steps: u64,
}

const _: () = assert!(size_of::<State>() <= SHARED_BYTES);

pub(super) struct Call<'k, N> {
    pub net: Net<'k, N>,
    pub scope: Scope,
    state: State,
}

impl<'k, N: Nic> Call<'k, N> {
    /// All threads of the channel's scope make it, once all have ended the call before.
    #[inline(always)]
    pub fn new(channel: &Channel<'k, N>, schedule: Schedule, earlier_steps: u64) -> Self {
        let state = State { schedule, channel: channel.number, earlier_steps };
        let call = Self { net: channel.net.here(), scope: channel.scope, state };
        if let Some(shared) = call.shared() {
            if call.net.thread() == 0 {
                // SAFETY: the array is aligned and large enough, and no other thread is using it.
                unsafe { shared.write(state) };
            }
            // The state comes before the other threads' loads of it.
            call.scope.sync(&call.net);
        }
        call
    }

    #[inline(always)]
    fn shared(&self) -> Option<*mut State> {
        let is_shared = arch::IS_GPU & (self.scope == Scope::Block);
        if is_shared {
            Some(self.net.thread.shared(LIBRARY_ARRAY, SHARED_BYTES).cast())
        } else {
            None
        }
    }

    #[inline(always)]
    fn state(&self) -> State {
        let Some(shared) = self.shared() else { return self.state };
        arch::forget_loads();
        // SAFETY: `new` has stored a state there, and a kernel may not use the library's arrays meanwhile.
        unsafe { shared.read() }
    }

    #[inline(always)]
    pub fn schedule(&self) -> Schedule {
        self.state().schedule
    }

    /// The number of the last step of the call before.
    #[inline(always)]
    pub fn earlier_steps(&self) -> u64 {
        self.state().earlier_steps
    }

    #[inline(always)]
    pub fn channel(&self) -> Channel<'k, N> {
        let State { schedule, channel, .. } = self.state();
        Channel::new(self.net, schedule.team, channel).by(self.scope)
    }
}
