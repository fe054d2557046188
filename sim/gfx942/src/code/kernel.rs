//! A kernel's metadata and descriptor, as in "Code Object V3 and Above" in LLVM's AMDGPU guide.

use crate::isa::Word;
use crate::memory::number;
use serde::Deserialize;
use std::ops::Range;

pub(super) const DESCRIPTOR_BYTES: usize = 64;
/// A kernel with preloaded arguments starts with this much code for firmware that does not preload.
const PRELOAD_HEADER_BYTES: u64 = 256;

#[derive(Default, Deserialize)]
pub(super) struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    pub kernels: Vec<Kernel>,
}

/// One kernel argument, written by the caller or hidden and filled by the runtime.
#[derive(Clone, Debug, Deserialize)]
pub struct Argument {
    /// Its place in the argument segment.
    #[serde(rename = ".offset")]
    pub offset: usize,
    /// Its size in bytes.
    #[serde(rename = ".size")]
    pub size: usize,
    /// Such as `by_value`, `global_buffer` or `hidden_block_count_x`.
    #[serde(rename = ".value_kind")]
    pub kind: String,
}

/// What a code object says about a kernel.
#[derive(Clone, Debug, Deserialize)]
pub struct Kernel {
    /// The name to launch it by.
    #[serde(rename = ".name")]
    pub name: String,
    /// Vector registers that it uses, accumulation registers included.
    #[serde(rename = ".vgpr_count")]
    pub vgprs: u32,
    /// Bytes of LDS for each workgroup, before what the launch adds.
    #[serde(rename = ".group_segment_fixed_size")]
    pub lds_bytes: u32,
    /// Bytes of scratch memory for each lane.
    #[serde(rename = ".private_segment_fixed_size")]
    pub scratch_bytes: u32,
    /// The most threads in a workgroup.
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_threads: u32,
    #[serde(rename = ".symbol")]
    pub(crate) descriptor_symbol: String,
    #[serde(rename = ".kernarg_segment_size")]
    pub(crate) argument_bytes: usize,
    #[serde(rename = ".args", default)]
    pub(crate) arguments: Vec<Argument>,
    #[serde(skip)]
    pub(crate) descriptor: Descriptor,
}

impl Kernel {
    /// The kernels of a code object, which may be for any AMD GPU.
    pub fn all_in(file: &[u8]) -> Result<Vec<Self>, crate::LoadError> {
        super::elf::metadata(file).map(|metadata| metadata.kernels)
    }

    /// The arguments that a caller passes, in order.
    pub fn explicit_arguments(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| !argument.kind.starts_with("hidden_"))
    }
}

/// A value that a wave finds in its first scalar registers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum UserSgpr {
    DispatchPacket,
    Queue,
    Arguments,
    DispatchId,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Descriptor {
    /// The first instruction's address in the code object.
    pub entry: u64,
    /// Each takes a pair of registers.
    pub user_sgprs: Vec<UserSgpr>,
    /// The words of the arguments that are in the registers after those.
    pub preloaded: Range<usize>,
    /// The register after the user's, where the workgroup's ids start.
    pub first_system_sgpr: usize,
    pub workgroup_ids: [bool; 3],
    /// How many of a thread's three ids go into `v0`.
    pub thread_ids: usize,
    pub dynamic_stack: bool,
    /// A setting that the interpreter does not model.
    pub unmodelled: Option<&'static str>,
}

impl Descriptor {
    pub(super) fn parse(address: u64, bytes: &[u8]) -> Self {
        let word = |at: usize| Word(number(&bytes[at..at + 4]));
        let (rsrc3, rsrc1, rsrc2, enabled) = (word(44), word(48), word(52), word(56));
        let user =
            [UserSgpr::DispatchPacket, UserSgpr::Queue, UserSgpr::Arguments, UserSgpr::DispatchId];
        let unmodelled = [
            (rsrc1.bits(19, 12) != 0xf0, "a float mode other than round to nearest with denormals"),
            (!rsrc1.bit(23), "IEEE mode turned off"),
            (rsrc3.bit(16), "tgsplit"),
            (rsrc2.bit(10), "the workgroup info register"),
            (enabled.bits(6, 0) & 0b110_0001 != 0, "scratch set up by the kernel"),
        ];
        let (first, count) = (enabled.bits(31, 23) as usize, enabled.bits(22, 16) as usize);
        let skipped = if count == 0 { 0 } else { PRELOAD_HEADER_BYTES };
        Self {
            entry: address.wrapping_add(number(&bytes[16..24])).wrapping_add(skipped),
            preloaded: first..first + count,
            user_sgprs: (1..)
                .zip(user)
                .filter(|&(bit, _)| enabled.bit(bit))
                .map(|(_, user)| user)
                .collect(),
            first_system_sgpr: rsrc2.bits(5, 1) as usize,
            workgroup_ids: [7, 8, 9].map(|bit| rsrc2.bit(bit)),
            thread_ids: rsrc2.bits(12, 11) as usize + 1,
            dynamic_stack: enabled.bit(11),
            unmodelled: unmodelled.into_iter().find_map(|(set, what)| set.then_some(what)),
        }
    }
}
