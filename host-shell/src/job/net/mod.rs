//! The connections between ranks: their bytes, their admission and their upkeep.

pub mod admission;
pub mod interface;
pub mod mesh;
pub mod reactor;
pub mod stream;
pub mod wire;
