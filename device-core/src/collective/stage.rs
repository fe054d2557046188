//! The stages that algorithms are made of, and their steps. `schedule.rs` says how they follow each other.

/// A stage, as four bits of a list. The top two say to which group it sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stage(pub u32);

impl Stage {
    pub const NONE: Self = Self(0);
    /// The last stage, where the data is in place.
    pub const END: Self = Self(1);
    /// The last stage, which reduces the inbox into `to`.
    pub const REDUCE: Self = Self(2);
    /// The last stage, which copies the inbox into `to`.
    pub const UNPACK: Self = Self(3);

    /// Only says that this member has begun the call.
    pub const MEET_HOST: Self = Self(4);
    /// Passes on all that the rail has sent in a small call.
    pub const SHARE_HOST: Self = Self(5);
    /// Sends each member of the host the parts that its rail owns.
    pub const SCATTER_HOST: Self = Self(6);
    /// Copies the finished parts of this rail into place.
    pub const GATHER_HOST: Self = Self(7);

    pub const MEET_RAIL: Self = Self(8);
    /// Sends all of `from`, through the outbox so that no completion has to be waited for.
    pub const SHARE_RAIL: Self = Self(9);
    /// Reduces what the host has sent, and sends each part to its owner.
    pub const SCATTER_RAIL: Self = Self(10);
    /// Reduces this member's part if there is anything to reduce, and copies it into place.
    pub const GATHER_RAIL: Self = Self(11);

    pub const MEET_ALL: Self = Self(12);
    /// Sends each part to its owner's inbox.
    pub const SCATTER_ALL: Self = Self(13);
    /// Sends each part straight into place.
    pub const EXCHANGE_ALL: Self = Self(14);

    #[inline(always)]
    pub fn only_meets(self) -> bool {
        self.0 & 3 == 0
    }

    /// This stage and then those of `rest`.
    #[inline(always)]
    pub fn then(self, rest: u32) -> u32 {
        self.0 | rest << 4
    }
}

/// One stage of one chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub(super) stage: u32,
    pub(super) chunk: u32,
    /// The first stage that has a chunk left in this tick.
    pub(super) first_stage: u32,
}

impl Step {
    /// What the numbers of two ticks' steps differ by.
    const TICK: u64 = 8;

    /// The step with `change` applied to each of its numbers.
    #[inline(always)]
    pub(super) fn map(self, change: impl Fn(u32) -> u32) -> Self {
        Self {
            stage: change(self.stage),
            chunk: change(self.chunk),
            first_stage: change(self.first_stage),
        }
    }

    /// The value of its signals, counted from the start of the call. It grows from step to step.
    #[inline(always)]
    pub fn number(self) -> u64 {
        (u64::from(self.chunk) + u64::from(self.stage)) * Self::TICK + u64::from(self.stage) + 1
    }

    /// The number of the step that it waits for, which is the stage before on the same chunk.
    #[inline(always)]
    pub fn awaited_number(self) -> u64 {
        self.number().wrapping_sub(Self::TICK + 1)
    }
}
