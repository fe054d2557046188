//! Runs gfx942 code objects on the CPU, with caches that make a missing fence show.
//!
//! `docs/simulators.md` says what is modelled and what is not.

mod code;
mod counts;
mod error;
mod exec;
mod isa;
mod launch;
mod machine;
mod memory;

pub use code::{Argument, CodeObject, Kernel, Weakening};
pub use counts::{Counts, Interval, OBSERVER, Observer, Report, RoundTrips, Work};
pub use error::LoadError;
pub use exec::print::{PRINTER, Printed, Printer};
pub use isa::{Instruction, LANES};
pub use machine::{CLOCK_HZ, Gfx942};
pub use memory::Scope;
pub use wavebell_sim::{Buffer, Clock, Config, Error, Fault, LaunchId, MemoryKind, Progress};

/// A simulated gfx942.
pub type Gpu = wavebell_sim::Gpu<Gfx942>;
/// A code object in a GPU's memory.
pub type Module = wavebell_sim::Module<CodeObject>;
/// A kernel of a code object, with its grid and its arguments.
pub type Launch = wavebell_sim::Launch<CodeObject>;
