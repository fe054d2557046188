//! The threads that make one call together.

use crate::{Net, Nic};

/// Which threads make a call together. All of them must reach it, with the same arguments.
///
/// A constant scope costs nothing at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The calling thread alone.
    Thread,
    /// All threads of its wave.
    Wave,
    /// All threads of its block.
    Block,
}

/// One thread's part of the numbers below some count, from [`Scope::items`].
#[derive(Clone, Debug)]
pub struct Items {
    next: u64,
    end: u64,
    step: u64,
}

impl Items {
    /// Neighbouring threads of a GPU take neighbouring items, so that their accesses coalesce. Each
    /// thread of the CPU takes one run, so that they share no cache lines.
    #[inline(always)]
    pub(crate) fn new(index: u32, size: u32, count: u64) -> Self {
        let (index, size) = (u64::from(index), u64::from(size).max(1));
        if cfg!(any(target_arch = "amdgpu", target_arch = "nvptx64")) {
            return Self { next: index, end: count, step: size };
        }
        let run = count.div_ceil(size);
        Self { next: index * run, end: count.min((index + 1).saturating_mul(run)), step: 1 }
    }
}

impl Iterator for Items {
    type Item = u64;

    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        let item = self.next;
        self.next = item.wrapping_add(self.step);
        if item < self.end { Some(item) } else { None }
    }
}

impl Scope {
    /// The calling thread's index among the scope's.
    #[inline(always)]
    pub fn index<N: Nic>(self, net: &Net<'_, N>) -> u32 {
        match self {
            Self::Thread => 0,
            Self::Wave => net.lane(),
            Self::Block => net.thread(),
        }
    }

    /// How many threads there are. A block's last wave may be short.
    #[inline(always)]
    pub fn size<N: Nic>(self, net: &Net<'_, N>) -> u32 {
        match self {
            Self::Thread => 1,
            Self::Wave => net.wave_width().min(net.threads() - (net.thread() - net.lane())),
            Self::Block => net.threads(),
        }
    }

    /// Waits for all the threads, and orders their earlier accesses before what any does next.
    #[inline(always)]
    pub fn sync<N: Nic>(self, net: &Net<'_, N>) {
        match self {
            Self::Thread => {}
            Self::Wave => net.thread.sync(wave_mask(net)),
            Self::Block => net.sync_block(),
        }
    }

    /// Divides the numbers below `count` among the threads, in the way that suits the machine.
    #[inline(always)]
    pub fn items<N: Nic>(self, net: &Net<'_, N>, count: u64) -> Items {
        Items::new(self.index(net), self.size(net), count)
    }
}

impl Scope {
    /// A number that all the threads have, so that a barrier may depend on it.
    #[inline(always)]
    pub(crate) fn uniform(self, number: u32) -> u32 {
        if self == Self::Thread { number } else { crate::arch::uniform(number) }
    }

    /// Gives neighbouring threads neighbouring numbers below `count`.
    #[inline(always)]
    pub(crate) fn across_lanes<N: Nic>(self, net: &Net<'_, N>, count: u32) -> Numbers {
        Numbers { next: self.index(net), end: count, step: self.size(net) }
    }

    /// Divides the numbers below `count` among the threads, so that each wave gets as few as possible.
    /// That suits posts to different queue pairs, which the lanes of an AMD wave make in turn.
    #[inline(always)]
    pub(crate) fn across_waves<N: Nic>(self, net: &Net<'_, N>, count: u32) -> Numbers {
        let (index, size, width) = (self.index(net), self.size(net), net.wave_width());
        if size <= width {
            return self.across_lanes(net, count);
        }
        // A short last wave takes none.
        let waves = size / width;
        let next =
            if index / width < waves { index % width * waves + index / width } else { count };
        Numbers { next, end: count, step: waves * width }
    }
}

/// Numbers at equal distances. Unlike `step_by` it cannot panic.
pub(crate) struct Numbers {
    next: u32,
    end: u32,
    step: u32,
}

impl Iterator for Numbers {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        let number = self.next;
        self.next = number.saturating_add(self.step);
        if number < self.end { Some(number) } else { None }
    }
}

/// Neighbouring threads that share a copy or a reduction.
#[derive(Clone, Copy)]
pub(crate) struct Crew {
    /// The calling thread's index among them.
    pub index: u32,
    pub size: u32,
}

impl Crew {
    #[inline(always)]
    pub fn of<N: Nic>(net: &Net<'_, N>, scope: Scope) -> Self {
        Self { index: scope.index(net), size: scope.size(net) }
    }

    /// Divides the threads of `scope` among `jobs` jobs. Returns the caller's crew and its jobs.
    #[inline(always)]
    pub fn divide<N: Nic>(net: &Net<'_, N>, scope: Scope, jobs: u32) -> (Self, Numbers) {
        let Self { index, size } = Self::of(net, scope);
        let log2 = (size | 1).ilog2().saturating_sub(32 - jobs.wrapping_sub(1).leading_zeros());
        let (crew, crews) = (index >> log2, size >> log2);
        let numbers =
            Numbers { next: if crew < crews { crew } else { jobs }, end: jobs, step: crews };
        (Self { index: index & ((1 << log2) - 1), size: 1 << log2 }, numbers)
    }

    /// [`Scope::items`] for these threads.
    #[inline(always)]
    pub fn items(self, count: u64) -> Items {
        Items::new(self.index, self.size, count)
    }
}

/// The lanes of the caller's wave.
#[inline(always)]
pub(crate) fn wave_mask<N: Nic>(net: &Net<'_, N>) -> u64 {
    u64::MAX.wrapping_shr(64u32.wrapping_sub(Scope::Wave.size(net)))
}
