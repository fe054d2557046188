//! Masked and 32-bit atomics, which verbs lacks, as compare-and-swaps of the word that holds them.

use crate::transport::wire::{Atomic, Keyed, Operation, Work};
use wavebell_core::Address;

/// An atomic that is being tried until no other comes between its read and its write.
#[derive(Clone, Copy)]
pub(super) struct Emulation {
    atomic: Atomic,
    target: Keyed,
    narrow: bool,
    /// What the whole word is thought to hold.
    guess: u64,
}

impl Emulation {
    pub fn new(atomic: Atomic, work: &Work) -> Self {
        Self { atomic, target: work.remote, narrow: work.len == 4, guess: 0 }
    }

    /// The offset of the operand in its word. An address that is not aligned stays so, for the
    /// peer to refuse.
    fn offset(&self) -> u64 {
        if self.narrow { self.target.address.0 & 4 } else { 0 }
    }

    /// The next try, whose result goes to `local`.
    pub fn request(&self, local: Keyed) -> Work {
        let (shift, mask) =
            (8 * self.offset(), if self.narrow { u32::MAX.into() } else { u64::MAX });
        let new = self.atomic.apply(self.guess >> shift & mask) & mask;
        let value = self.guess & !(mask << shift) | new << shift;
        let swap = Atomic::Swap { value, expected: self.guess, set: !0, compare: !0 };
        let remote =
            Keyed { address: Address(self.target.address.0 - self.offset()), ..self.target };
        Work { len: 8, local, remote, ..Work::new(Operation::Atomic(swap), 0) }
    }

    /// Takes what a try `found`. If it took effect, returns the bytes that mlx5 would have written.
    pub fn conclude(&mut self, found: u64) -> Option<Vec<u8>> {
        (std::mem::replace(&mut self.guess, found) == found).then(|| match self.narrow {
            true => ((found >> (8 * self.offset())) as u32).to_be_bytes().into(),
            false => found.to_ne_bytes().into(),
        })
    }
}
