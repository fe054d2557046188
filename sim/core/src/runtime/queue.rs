//! The unfinished commands of a device's streams, and which of them may start.

use super::event::Mark;
use super::{Cause, Handle, Result, fail};
use crate::{Gpu, Launch, LaunchId, Machine};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::time::Instant;

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub enum End {
    /// An address of the host, with its provenance exposed.
    Host(usize),
    /// An address of the device.
    Device(u64),
}

impl End {
    /// The host's memory at `pointer`.
    pub fn host(pointer: *const c_void) -> Self {
        Self::Host(pointer.expose_provenance())
    }
}

#[derive(Clone)]
pub(super) enum Command<C> {
    /// Whoever makes one guarantees that the host's end is valid whenever the copy runs.
    Copy {
        to: End,
        from: End,
        len: usize,
    },
    Fill {
        to: u64,
        pattern: [u8; 4],
        len: usize,
    },
    Launch(Launch<C>),
    /// Sets the mark.
    Mark(Mark),
    /// Waits until an earlier command of the same device has set the mark.
    Await(Mark),
}

/// What the order of commands depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct StreamId {
    /// It is null for the default stream.
    pub handle: Handle,
    /// Whether it and the default stream wait for each other.
    pub blocking: bool,
    /// The hardware queue that it shares with other streams, if it shares one.
    pub hardware_queue: Option<u8>,
}

impl StreamId {
    fn follows(self, earlier: Self) -> bool {
        let waits_for_default = |a: Self, b: Self| a.blocking && b.handle == Handle::NULL;
        self.handle == earlier.handle
            || waits_for_default(self, earlier)
            || waits_for_default(earlier, self)
    }
}

enum Work<C> {
    Waiting(Command<C>),
    Running(LaunchId),
}

struct Entry<C> {
    /// How many commands were submitted before it.
    number: u64,
    stream: StreamId,
    /// For a launch, the kernels with lower numbers than this must have ended first.
    after_kernels: u64,
    work: Work<C>,
}

pub(super) struct Queue<C> {
    /// In the order of submission.
    entries: VecDeque<Entry<C>>,
    submitted: u64,
    serialised_at: u64,
}

impl<C> Default for Queue<C> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), submitted: 0, serialised_at: 0 }
    }
}

impl<C> Queue<C> {
    pub fn push(&mut self, stream: StreamId, command: Command<C>) {
        let (number, after_kernels) = (self.submitted, self.serialised_at);
        self.entries.push_back(Entry {
            number,
            stream,
            after_kernels,
            work: Work::Waiting(command),
        });
        self.submitted += 1;
    }

    /// Makes later kernels wait for all that have been submitted.
    pub fn serialise(&mut self) {
        self.serialised_at = self.submitted;
    }

    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Whether any of the first `count` commands is unfinished.
    pub fn has_any_of(&self, count: u64) -> bool {
        self.entries.front().is_some_and(|oldest| oldest.number < count)
    }

    /// Whether a command that was submitted to `stream` now would have to wait.
    pub fn is_busy(&self, stream: StreamId) -> bool {
        self.entries.iter().any(|entry| stream.follows(entry.stream))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Retires the kernels that have ended, and starts every command whose turn it is.
    pub fn advance<M: Machine<Code = C>>(&mut self, gpu: &mut Gpu<M>) -> Result
    where
        C: Clone,
    {
        let (mut busy, mut stalled) = (Vec::<StreamId>::new(), Vec::new());
        let (mut oldest_kernel, mut index) = (u64::MAX, 0);
        while let Some(entry) = self.entries.get_mut(index) {
            // A hardware queue starts its commands in order, whichever streams they are of.
            let in_turn = !busy.iter().any(|&earlier| entry.stream.follows(earlier))
                && !entry.stream.hardware_queue.is_some_and(|queue| stalled.contains(&queue));
            let has_ended = match &entry.work {
                &Work::Running(id) => gpu.outcome(id).transpose()?.is_some(),
                &Work::Waiting(Command::Copy { to, from, len }) if in_turn => {
                    copy(gpu, to, from, len).map(|()| true)?
                }
                &Work::Waiting(Command::Fill { to, pattern, len }) if in_turn => {
                    let bytes = pattern.repeat(len.div_ceil(4));
                    copy(gpu, End::Device(to), End::host(bytes.as_ptr().cast()), len)
                        .map(|()| true)?
                }
                Work::Waiting(Command::Mark(mark)) if in_turn => mark.set(Instant::now()).is_ok(),
                Work::Waiting(Command::Await(mark)) if in_turn => mark.get().is_some(),
                Work::Waiting(Command::Launch(launch))
                    if in_turn && oldest_kernel >= entry.after_kernels =>
                {
                    entry.work = Work::Running(gpu.start(launch.clone())?);
                    false
                }
                Work::Waiting(_) => {
                    stalled.extend(entry.stream.hardware_queue.filter(|it| !stalled.contains(it)));
                    false
                }
            };
            if has_ended {
                self.entries.remove(index);
                continue;
            }
            if matches!(entry.work, Work::Running(_) | Work::Waiting(Command::Launch(_))) {
                oldest_kernel = oldest_kernel.min(entry.number);
            }
            if !busy.iter().any(|known| known.handle == entry.stream.handle) {
                busy.push(entry.stream);
            }
            index += 1;
        }
        Ok(())
    }
}

#[allow(unsafe_code)]
fn copy<M: Machine>(gpu: &mut Gpu<M>, to: End, from: End, len: usize) -> Result {
    let mut find = |address| match gpu.buffer_holding(address, len) {
        Some(buffer) => Ok(((address - buffer.address()) as usize, buffer)),
        None => fail(Cause::IllegalAddress, format!("a copy's memory at {address:#x} was freed")),
    };
    let mut stage = vec![0; len];
    match from {
        End::Device(address) => find(address).map(|(at, from)| from.read_bytes(at, &mut stage))?,
        // SAFETY: whoever made the command guarantees `len` readable bytes there.
        End::Host(address) => unsafe {
            stage.as_mut_ptr().copy_from(std::ptr::with_exposed_provenance(address), len);
        },
    }
    match to {
        End::Device(address) => find(address).map(|(at, to)| to.write_bytes(at, &stage))?,
        // SAFETY: whoever made the command guarantees `len` writable bytes there.
        End::Host(address) => unsafe {
            stage.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(address), len);
        },
    }
    Ok(())
}
