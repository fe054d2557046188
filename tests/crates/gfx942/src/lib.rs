//! Runs gfx942 code objects on the CPU, with caches that make a missing fence show.
//!
//! `docs/interpreter.md` says what is modelled and what is not.
//!
//! ```
//! use wavebell_gfx942::toolchain::Toolchain;
//! use wavebell_gfx942::{Config, Gpu, Launch, MemoryKind};
//!
//! let Some(tools) = Toolchain::find_or_skip() else { return };
//! let source = "kernel void twice(global uint *v) { v[__builtin_amdgcn_workitem_id_x()] *= 2; }";
//! let code = tools.compile("cl", source, &["-O2"]);
//!
//! let mut gpu = Gpu::new(Config::seeded(1));
//! let module = gpu.load(&code);
//! let values = gpu.upload(MemoryKind::Device, &[1_u32, 2, 3]);
//! let report = gpu.run(Launch::new(&module, "twice", 1, 3).argument(values.address())).unwrap();
//! assert_eq!(values.to_vec::<u32>(), [2, 4, 6]);
//! assert_eq!(report.total().write_backs, 0);
//! ```

mod code;
mod counts;
mod error;
mod exec;
mod gpu;
mod isa;
mod memory;
pub mod toolchain;

pub use code::{Argument, CodeObject, Kernel};
pub use counts::{Counts, Report, RoundTrips};
pub use error::{Error, Fault, LoadError};
pub use gpu::{CLOCK_HZ, Clock, Config, Gpu, Launch, LaunchId, Module, Progress};
pub use isa::{Instruction, LANES};
pub use memory::{Buffer, MemoryKind, Scope};
