//! What the formats' fixed-byte tests share.

use super::{CqeBytes, Depth, Place};
use crate::arch::Slot;
use crate::ids::{Position, Psn};
use crate::{Address, Local, LocalKey, QpNumber, Remote, RemoteKey};

pub const PLACE: Place = Place {
    qp: QpNumber(0x0a_0b0c),
    depth: Depth(256),
    position: Position(0x1_01ff),
    psn: Psn(0xff_ffff),
    mtu_log2: 10,
};

pub fn local(len: u64) -> Local {
    Local::new(Address(0x1112_1314_1516_1718), len, LocalKey(0x2122_2324))
}

pub fn remote() -> Remote {
    Remote::new(Address(0x3132_3334_3536_3738), 1 << 30, RemoteKey(0x4142_4344))
}

/// A slot whose bytes, in memory order, read like the literal.
pub fn slot(bytes: u128) -> Slot {
    Slot(bytemuck::cast(bytes.to_be_bytes()))
}

/// A CQE whose bytes, in memory order, read like the literals.
pub fn cqe(first: u128, second: u128) -> CqeBytes {
    bytemuck::cast([first.to_be_bytes(), second.to_be_bytes()])
}

/// A word whose bytes, in memory order, read like the literal.
pub fn word(bytes: u64) -> u64 {
    bytes.to_be()
}
