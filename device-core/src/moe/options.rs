//! The choices that make up the shape of a dispatch and its combine.

use crate::float::Fp8;

/// How dispatch arranges the rows that a rank gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// A row for each choice of an expert here, as a grouped GEMM takes them: by expert, then by
    /// source rank, then by token.
    #[default]
    Packed,
    /// The same order, but each expert has room for every token of every rank:
    /// `[local experts, ranks * tokens, hidden]`, as in DeepEP's low-latency mode.
    Padded,
    /// A row for each token that chose any expert here, by source rank and then by token, with the
    /// token's ids and weights, as in DeepEP's normal mode and in MORI. Combine is unweighted.
    Rank,
}

/// Where combine adds a token's rows, and where a [`Team`](crate::Team) reduces. Either way, every run
/// of a job gives the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// Every row travels to the token's rank, which adds them in `f32` in the order of the token's
    /// choices and rounds once. The bits are the same for any number of ranks. A team reduces in its
    /// members' order.
    #[default]
    Ordered,
    /// The rows of a rank are added there and rounded to bf16, and where combine forwards, so are
    /// those of a host. Fewer bytes travel. [`Layout::Rank`] implies it. A team reduces within
    /// each host, and then over the hosts.
    Early,
}

/// Which experts a rank has, when their number does not divide by the ranks. A rank's experts always
/// have consecutive numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// Each rank in turn takes the quotient rounded up: 30 on 8 ranks are 4, 4, 4, 4, 4, 4, 4, 2.
    #[default]
    RoundUp,
    /// The first ranks take one more than the rest, as in vLLM: 4, 4, 4, 4, 4, 4, 3, 3.
    Balanced,
}

/// What dispatch moves for each token. Combine always returns bf16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Payload {
    /// bf16 values.
    #[default]
    Bf16,
    /// Bytes that dispatch does not interpret, such as fp8 or fp4 values, with their scales.
    Opaque {
        /// The bytes of a token's values.
        bytes: u32,
        /// The scales of a token, which may be none.
        scales: u32,
        /// The bytes of a scale.
        scale_bytes: u32,
    },
    /// bf16 values that dispatch turns into fp8, with a scale for each
    /// [`SCALE_GROUP`](super::SCALE_GROUP) values. A value is its fp8 number times its scale.
    Quantize(Fp8, ScaleFormat),
}

/// The scales of [`Payload::Quantize`]. Each maps its group's greatest magnitude, or 10^-4 if that is
/// more, to the greatest fp8 number, as DeepEP does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScaleFormat {
    /// An `f32`.
    #[default]
    F32,
    /// An `f32` that is rounded up to a power of two: DeepEP's `round_scale`.
    PowerOfTwo,
    /// The exponent byte of that power of two. Four of them count as one scale of four bytes, and a
    /// token's last is filled up with zeros.
    Ue8m0,
}
