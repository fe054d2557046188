//! What the host and the kernels share. `shmem.h` has the same layouts and numbers.

use bytemuck::{Pod, Zeroable};
use wavebell_core::raw::NetRecord;
use wavebell_core::{Handle, Region};

/// What each module of the program has a copy of. It is zero unless the job is connected, and does not
/// change while it is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    /// This PE.
    pub my_pe: u32,
    /// The number of PEs.
    pub n_pes: u32,
    /// The context, whose record follows the heap as it grows.
    pub handle: Handle,
    /// A copy of that record, which saves a put one load. It knows the heap's first segment.
    pub net: NetRecord,
    /// The address of the heap's first segment.
    pub heap: u64,
    /// Its region.
    pub region: Region,
    /// The [`Family`](wavebell_core::Family) of the queues plus 1.
    pub family: u64,
    /// The bytes of the first segment.
    pub heap_len: u64,
    /// The address of [`Self::TEAMS`] teams.
    pub teams: u64,
    /// The address of [`Self::SLOT_WORDS`] words, with a bit for each slot of the scratch memory.
    pub slots: u64,
    /// The address of a word of the host, which a failed call sets.
    pub failed: u64,
}

const _: () = assert!(size_of::<State>() == 136, "shmem.h has this size");

impl State {
    /// The most teams.
    pub const TEAMS: u64 = 256;
    /// The scratch memory has a slot for each of 2^20 threads.
    pub const SLOT_WORDS: u64 = (1 << 20) / 32;
}

macro_rules! numbers {
    ($($(#[$doc:meta])* $type:ident { $($name:ident = $number:literal),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $type(pub u32);

        #[allow(missing_docs)]
        impl $type {
            $(pub const $name: Self = Self($number);)*
        }
    )*};
}

numbers! {
    /// The threads that make a call together.
    Threads { THREAD = 0, WAVE = 1, BLOCK = 2 }
    /// What an atomic or a signal does. Only the first two are for signals.
    Change { SET = 0, ADD = 1, AND = 2, OR = 3, XOR = 4, COMPARE_SWAP = 5 }
    /// How a word is compared with a value.
    Comparison { EQ = 0, NE = 1, GT = 2, GE = 3, LT = 4, LE = 5 }
    /// What a wait is for, and returns: the first word's index or its value, the number of words, or 1.
    Until { ANY = 0, VALUE = 1, SOME = 2, ALL = 3 }
    /// A collective.
    Kind {
        SYNC = 0, BROADCAST = 1, BROADCAST_TO_OTHERS = 2, ALL_GATHER = 3, ALL_TO_ALL = 4,
        REDUCE_SCATTER = 5, ALL_REDUCE = 6, BARRIER = 7
    }
    /// What a [`Request`] asks for.
    Call {
        PUT = 0, GET = 1, PUT_SIGNAL = 2, PUT_VALUE = 3, GET_VALUE = 4, ATOMIC = 5, ADD_FLOAT = 6,
        WAIT = 7, TEST = 8, QUIET = 9, COLLECTIVE = 10, POINTER = 11
    }
}

/// A call of the host, which [`Self::KERNEL`] makes for it. The fields are the arguments of that call.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    /// Which call it is.
    pub call: Call,
    /// The target, the root, or for a wait the [`Until`].
    pub pe: i32,
    /// The team of a collective.
    pub team: i32,
    /// The [`Kind`] of a collective.
    pub kind: Kind,
    /// The number of an [`Element`](wavebell_core::layout::Element).
    pub element: u32,
    /// A [`Change`], a [`Comparison`], or the number of an [`Op`](wavebell_core::layout::Op).
    pub operation: u32,
    /// The destination, or the words of a wait.
    pub to: u64,
    /// The source, or a wait's value for each word.
    pub from: u64,
    /// The bytes, or the words of a wait.
    pub len: u64,
    /// The word of a signal, or a wait's `int` for each word that leaves it out.
    pub signal: u64,
    /// The operand.
    pub value: u64,
    /// Its upper half, what a compare-and-swap expects, or where a wait leaves indices.
    pub other: u64,
}

impl Request {
    /// The name of the kernel.
    pub const KERNEL: &str = "shmem_call";
}

/// The arguments of [`Request::KERNEL`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct KernelArgs {
    /// The call.
    pub request: Request,
    /// The address of a copy of the [`State`].
    pub state: u64,
    /// The address of the word that takes the result, or 0.
    pub result: u64,
}
