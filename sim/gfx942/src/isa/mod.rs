//! The instruction set: machine words in, ready-to-run operations out.
//!
//! Encodings and results follow AMD's CDNA 3 instruction set reference. Nothing here holds state.

pub(crate) mod memory;
pub(crate) mod operand;
pub(crate) mod scalar;
pub(crate) mod vector;

use crate::memory::Scope;
use operand::{Operand, RegisterSet};

/// Lanes in a wave.
pub const LANES: usize = 64;

/// `s_nop 0`.
pub(crate) const NOP: u32 = 0xbf80_0000;

/// The first 64 bits at an instruction's address.
#[derive(Clone, Copy)]
pub(crate) struct Word(pub u64);

impl Word {
    /// Bits `high` down to `low`, as the reference numbers them.
    pub fn bits(self, high: u32, low: u32) -> u32 {
        ((self.0 >> low) & ((1 << (high - low + 1)) - 1)) as u32
    }

    pub fn signed(self, high: u32, low: u32) -> i64 {
        ((self.0 << (63 - high)) as i64) >> (63 - high + low)
    }

    pub fn bit(self, index: u32) -> bool {
        self.0 >> index & 1 != 0
    }

    pub fn literal(self) -> u32 {
        self.bits(63, 32)
    }
}

/// Why an instruction cannot run.
pub(crate) type Unmodelled = String;

/// A mnemonic and what it does.
pub(crate) type Decoded = Result<(String, Op), Unmodelled>;

pub(crate) fn unknown(family: &str, opcode: u32) -> Unmodelled {
    format!("{family} opcode {opcode}")
}

pub(crate) enum Op {
    Nop,
    End,
    Trap,
    Print(crate::exec::print::Part),
    Barrier,
    Sleep,
    Wait {
        vm: usize,
        lgkm: usize,
    },
    Branch {
        when: Option<(Operand, bool)>,
        distance: i64,
    },
    /// Saves the next instruction's address in `link`, and goes on at the address in `target`.
    Jump {
        link: Option<u8>,
        target: Option<u8>,
    },
    Scalar(scalar::Salu),
    SaveExec {
        saved: u8,
        source: Operand,
        combine: fn(u64, u64) -> u64,
    },
    /// Starts or ends the indexing of vector registers; a mode has a bit for each operand.
    IndexVgprs {
        index: Operand,
        mode: u8,
    },
    Vector(Box<vector::Valu>),
    ReadLane {
        to: u8,
        from: u16,
        lane: Option<Operand>,
    },
    WriteLane {
        to: u16,
        from: Operand,
        lane: Operand,
    },
    Swap(u16, u16),
    ScalarLoad(memory::ScalarLoad),
    Clock {
        to: u8,
        fills: RegisterSet,
    },
    InvalidateScalarCache,
    Memory(memory::VectorMemory),
    WriteBack(Scope),
    Invalidate(Scope),
    Lds(memory::Lds),
    Shuffle(memory::Shuffle),
    Unmodelled(Unmodelled),
}

impl Op {
    /// The registers that it loads into, which are ready only after a wait.
    pub fn fills(&self) -> Option<&RegisterSet> {
        match self {
            Self::ScalarLoad(load) => Some(&load.fills),
            Self::Clock { fills, .. } => Some(fills),
            Self::Memory(access) => Some(&access.fills),
            Self::Lds(access) => Some(&access.fills),
            Self::Shuffle(shuffle) => Some(&shuffle.fills),
            _ => None,
        }
    }
}

/// One decoded instruction.
pub struct Instruction {
    pub(crate) op: Op,
    /// The registers that no load may still be filling.
    pub(crate) uses: RegisterSet,
    pub(crate) address: u64,
    pub(crate) size: u64,
    mnemonic: String,
}

impl Instruction {
    pub(crate) fn decode(address: u64, word: Word) -> Self {
        let mut uses = RegisterSet::default();
        let (size, decoded) = match word.bits(31, 26) {
            0..=0b01_1111 => vector::decode_short(word, &mut uses),
            0b10_0000..=0b10_1111 => scalar::decode(word, &mut uses),
            0b11_0000 => (8, memory::decode_scalar(word, &mut uses)),
            0b11_0100 => (8, vector::decode_long(word, &mut uses)),
            0b11_0110 => (8, memory::decode_lds(word, &mut uses)),
            0b11_0111 => (8, memory::decode_vector(word, &mut uses)),
            0b11_1000 => (8, memory::decode_buffer(word)),
            0b11_1010 => (8, Err(unknown("MTBUF", word.bits(18, 15)))),
            other => (4, Err(format!("encoding {other:#08b}"))),
        };
        let (mnemonic, op) = decoded.unwrap_or_else(|why| {
            let bytes = &word.0.to_le_bytes()[..size as usize];
            let bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:#04x}")).collect();
            ("unknown".into(), Op::Unmodelled(format!("{why} [{}]", bytes.join(","))))
        });
        Self { op, uses, address, size, mnemonic }
    }

    /// Its address in the code object, as a disassembler prints it.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its name without an encoding suffix such as `_e32`, or `unknown`.
    pub fn mnemonic(&self) -> &str {
        &self.mnemonic
    }

    /// Why the interpreter cannot run it, if it cannot.
    pub fn unmodelled(&self) -> Option<&str> {
        match &self.op {
            Op::Unmodelled(why) => Some(why),
            _ => None,
        }
    }

    /// The scope that its `sc0` and `sc1` bits name, if it has them.
    pub fn scope(&self) -> Option<Scope> {
        match &self.op {
            Op::Memory(access) => Some(access.scope),
            Op::WriteBack(scope) | Op::Invalidate(scope) => Some(*scope),
            _ => None,
        }
    }
}

impl std::fmt::Debug for Instruction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:#x}", self.mnemonic, self.address)
    }
}
