//! A kernel's `printf`.
//!
//! ROCm sends a message to the host in parts. `shmem/include/wavebell/sim_device.h` stands in for that with
//! traps, each of which has one part in the first two vector registers of every active lane.

use super::registers::{Registers, lanes_in};
use std::collections::BTreeMap;
use std::sync::OnceLock;

/// The number of the first of those traps.
pub(crate) const FIRST_TRAP: u32 = 0x50;

/// What a trap sends, in the order of their numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Number,
    /// The address of a string, whose bytes follow.
    Text,
    Byte,
    /// 1 for standard error, or 0.
    End,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Number, Self::Text, Self::Byte, Self::End];
}

/// One argument of `printf`. The first is the format.
#[derive(Clone, Debug, Default)]
pub struct Printed {
    /// Its bits, or a string's address.
    pub bits: u64,
    /// A string's bytes.
    pub text: Vec<u8>,
}

/// Takes the arguments of one call, and whether it is for standard error.
pub type Printer = fn(&[Printed], bool);

/// If set, it is called for each thread's `printf` in this process.
pub static PRINTER: OnceLock<Printer> = OnceLock::new();

/// Each lane's unfinished message.
#[derive(Default)]
pub(crate) struct Messages(BTreeMap<usize, Vec<Printed>>);

impl Messages {
    pub fn send(&mut self, part: Part, registers: &Registers) {
        for lane in lanes_in(registers.exec()) {
            let bits =
                u64::from(registers.vgpr(1)[lane]) << 32 | u64::from(registers.vgpr(0)[lane]);
            let message = self.0.entry(lane).or_default();
            match part {
                Part::Number | Part::Text => message.push(Printed { bits, text: Vec::new() }),
                Part::Byte => {
                    message.last_mut().into_iter().for_each(|it| it.text.push(bits as u8))
                }
                Part::End => {
                    PRINTER.get().inspect(|print| print(message, bits == 1));
                    message.clear();
                }
            }
        }
    }
}
