//! Where kernels run: CPU threads, or a GPU through HIP or CUDA, whose runtime is loaded when it is
//! asked for.

mod code;
mod cpu;
mod cuda;
mod driver;
mod hip;
mod ipc;
mod library;
mod memory;
mod rdma;
mod run;
mod signature;
mod virtual_memory;

pub(crate) use cpu::source_place;
pub(crate) use ipc::IpcHandle;
pub use memory::HostFlag;
pub(crate) use memory::{DeviceMemory, MappedMemory, Ownership};
#[cfg(feature = "verbs")]
pub(crate) use rdma::Registers;
pub(crate) use run::Run;

pub use code::Code;
pub use driver::GpuStream;

use crate::{Error, Result};
use std::fmt;
use std::sync::{Arc, Mutex};
use wavebell_core::raw::{Parameters, Thread};

/// The kinds of [`Gpu`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuKind {
    /// Threads of the CPU.
    Cpu,
    /// An AMD GPU, through HIP.
    Amd,
    /// An NVIDIA GPU, through the CUDA driver.
    Nvidia,
    /// A simulated gfx942, which runs the kernels' AMD machine code on the CPU, behind a stand-in
    /// for HIP. It needs the feature `sim`.
    SimAmd,
    /// A simulated sm_90, which runs the kernels' PTX on the CPU, behind a stand-in for the CUDA
    /// driver. It needs the feature `sim`.
    SimNvidia,
}

impl fmt::Display for GpuKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Amd => "amd",
            Self::Nvidia => "nvidia",
            Self::SimAmd => "sim-amd",
            Self::SimNvidia => "sim-nvidia",
        })
    }
}

impl GpuKind {
    /// AMD or else NVIDIA, if this machine has such a GPU, and otherwise the CPU.
    pub fn detect() -> Self {
        let is_there = |kind: &Self| kind.count().is_ok_and(|count| count > 0);
        [Self::Amd, Self::Nvidia].into_iter().find(is_there).unwrap_or(Self::Cpu)
    }

    /// How many GPUs of this kind can be opened. An error says why there is none.
    pub fn count(self) -> Result<u32> {
        match self {
            Self::Cpu => Ok(1),
            Self::Amd | Self::SimAmd => hip::count(self),
            Self::Nvidia | Self::SimNvidia => cuda::count(self),
        }
    }

    /// Whether it is [`Self::SimAmd`] or [`Self::SimNvidia`].
    pub fn is_simulated(self) -> bool {
        matches!(self, Self::SimAmd | Self::SimNvidia)
    }

    /// Whether it runs NVIDIA's code, on a real GPU or a simulated one.
    pub(crate) fn is_nvidia(self) -> bool {
        matches!(self, Self::Nvidia | Self::SimNvidia)
    }
}

/// How many threads a launch has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The blocks and a block's threads in x, y and z. A GPU gets them as one dimension each, and the
    /// kernel works out its coordinates.
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) resident: bool,
}

impl Shape {
    /// `blocks` blocks of `threads` threads. They may wait on each other and on other ranks, so
    /// the launch is refused unless all can be resident at once.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self::dim3([blocks, 1, 1], [threads, 1, 1])
    }

    /// [`Self::new`] with sizes in x, y and z, as CUDA's `gridDim` and `blockDim`.
    pub const fn dim3(grid: [u32; 3], block: [u32; 3]) -> Self {
        const fn product([x, y, z]: [u32; 3]) -> u32 {
            x.saturating_mul(y).saturating_mul(z)
        }
        Self { grid, block, blocks: product(grid), threads: product(block), resident: true }
    }

    /// Declares that no block waits for what another block does, on any rank, other than for room
    /// in a queue or for a completion. Any number of blocks may then be launched.
    #[must_use]
    pub fn independent(self) -> Self {
        Self { resident: false, ..self }
    }
}

/// The fixed properties of a device.
pub(crate) struct Traits {
    kind: GpuKind,
    name: String,
    wave_width: u32,
    /// The ticks of a kernel's clock in a second.
    clock_rate: u64,
    max_threads: u32,
    signatures: signature::Signatures,
}

/// One launch, as any executor takes it.
pub(crate) struct Dispatch {
    pub symbol: String,
    /// The kernel as the CPU runs it.
    pub entry: unsafe fn(&Parameters, Thread<'_>),
    pub parameters: Parameters,
    pub shape: Shape,
}

/// Launches that run one after the other. Dropping it waits for their end.
trait Sequence: Send {
    fn push(&mut self, dispatch: Dispatch) -> Result<()>;
    /// Whether all have ended. An error is the end too.
    fn is_done(&mut self) -> Result<bool>;
    fn wait(&mut self) -> Result<()>;
}

/// What runs kernels: the CPU or a GPU. Any thread may call it, and only `free` and `unmap` wait
/// for running kernels.
trait Device: Send + Sync {
    fn traits(&self) -> &Traits;
    /// Memory for the device alone, aligned to 256 bytes, with any contents.
    fn alloc(&self, len: usize) -> Result<u64>;
    fn free(&self, address: u64, len: usize);
    fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    /// The device's address for host memory, which stays mapped until `unmap`.
    fn map(&self, host: *mut u8, len: usize) -> Result<u64>;
    fn unmap(&self, host: *mut u8);
    fn launch_on(&self, _: GpuStream, _: Dispatch) -> Result<()> {
        Err(Error::setting("gpu", "only a GPU has streams"))
    }
    /// The kernels' clock now, if the host can read it.
    fn clock(&self) -> Option<u64> {
        None
    }
    /// What real NICs need, for a device that is not the CPU.
    fn rdma(&self) -> Option<&dyn rdma::Rdma> {
        None
    }
    /// How many blocks of this launch fit on the idle device at once.
    fn resident_blocks(&self, dispatch: &Dispatch) -> Result<u32>;
    fn has_kernel(&self, symbol: &str) -> bool;
    /// An empty sequence, on the caller's stream or else on one of its own.
    fn sequence(self: Arc<Self>, stream: Option<GpuStream>) -> Result<Box<dyn Sequence>>;
}

/// A GPU with its kernels loaded, or the CPU in its place. Ranks that are threads of one process
/// share it by cloning.
#[derive(Clone)]
pub struct Gpu {
    device: Arc<dyn Device>,
    activity: Arc<Mutex<run::Activity>>,
}

impl Gpu {
    fn new(device: impl Device + 'static) -> Self {
        Self { device: Arc::new(device), activity: Arc::default() }
    }

    /// The CPU, with waves of one lane, each on a thread. A launch with more than 1,024 has a thread for
    /// each block instead, on which the block's lanes take turns at barriers and in waits.
    pub fn cpu() -> Self {
        Self::new(cpu::Cpu::new(1))
    }

    /// The CPU, with waves of `lanes` lanes: a power of two, up to 64. The lanes of a wave take
    /// turns on one thread and meet at each call, as on a GPU.
    pub fn cpu_with_waves(lanes: u32) -> Result<Self> {
        if !lanes.is_power_of_two() || lanes > 64 {
            return Err(Error::setting("wave width", "must be a power of two, up to 64"));
        }
        Ok(Self::new(cpu::Cpu::new(lanes)))
    }

    /// Opens GPU number `ordinal` of its kind, and loads all kernels of `code`. Loading waits for
    /// running kernels, so open a GPU before any rank launches on it.
    pub fn open(kind: GpuKind, ordinal: u32, code: &Code) -> Result<Self> {
        let count = kind.count()?;
        if ordinal >= count {
            return Err(Error::setting(
                "gpu",
                format!("no {kind} device {ordinal}: there are {count}"),
            ));
        }
        Ok(match kind {
            GpuKind::Cpu => Self::cpu(),
            GpuKind::Amd | GpuKind::SimAmd => {
                Self::new(driver::Driver::new(hip::Hip::open(kind, ordinal, code)?))
            }
            GpuKind::Nvidia | GpuKind::SimNvidia => {
                Self::new(driver::Driver::new(cuda::Cuda::open(kind, ordinal, code)?))
            }
        })
    }

    /// Its kind.
    pub fn kind(&self) -> GpuKind {
        self.device.traits().kind
    }

    /// Its name, as its runtime gives it.
    pub fn name(&self) -> &str {
        &self.device.traits().name
    }

    /// The lanes in a wave.
    pub fn wave_width(&self) -> u32 {
        self.device.traits().wave_width
    }

    /// The ticks of [`Net::clock`](crate::Net::clock) in a second.
    pub fn clock_rate(&self) -> u64 {
        self.device.traits().clock_rate
    }

    pub(crate) fn clock(&self) -> Option<u64> {
        self.device.clock()
    }

    /// Copies from `address`, which lies in live memory of the device's own.
    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.device.read(address, bytes)
    }

    /// Copies to `address`, which lies in live memory of the device's own.
    #[cfg(feature = "verbs")]
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.device.write(address, bytes)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({})", self.name())
    }
}
