//! A whole GPU: memory, modules and launches, run by one thread.

mod clock;
mod dispatch;
mod launch;
mod schedule;

pub use clock::Clock;
pub use launch::{Launch, coordinates};

use crate::memory::AddressSpace;
use crate::{Buffer, Code, Error, Machine, MemoryKind};
use dispatch::{Resident, Running};
use std::ops::Range;
use std::time::Duration;

/// The shape of the GPU and the seed of its choices.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Decides the order of threads and accesses, what the caches hold, and the noise in memory.
    pub seed: u64,
    /// Groups of units. On gfx942 they are XCDs, each with an L2 of its own.
    pub chiplets: usize,
    /// The CUs or SMs in each group.
    pub units_per_chiplet: usize,
    /// What the kernels' clock follows.
    pub clock: Clock,
    /// The most instructions that one wave may execute, so that a test of a hanging kernel ends.
    pub instruction_limit: Option<u64>,
    /// GPUs with different numbers give out different addresses.
    pub device: u8,
}

impl Config {
    /// Eight chiplets as on an MI300X, but of two units each, with a clock and a limit that suit a
    /// test.
    pub fn seeded(seed: u64) -> Self {
        Self {
            seed,
            chiplets: 8,
            units_per_chiplet: 2,
            clock: Clock::Instructions,
            instruction_limit: Some(50_000_000),
            device: 0,
        }
    }

    /// The number of CUs or SMs.
    pub fn units(&self) -> usize {
        self.chiplets * self.units_per_chiplet
    }
}

/// Code in a GPU's memory.
#[derive(Clone)]
pub struct Module<C> {
    code: C,
    image: Buffer,
}

impl<C> Module<C> {
    /// What was loaded.
    pub fn code(&self) -> &C {
        &self.code
    }

    /// The device address of its constants and variables.
    pub fn base(&self) -> u64 {
        self.image.address()
    }
}

/// Names a launch from [`Gpu::start`] until [`Gpu::outcome`] has returned its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchId(u64);

impl LaunchId {
    /// How many launches the GPU had before this one.
    pub fn number(self) -> u64 {
        self.0
    }
}

/// What [`Gpu::step`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// There is more to run.
    Busy,
    /// The waves only poll and sleep: leave the core to whoever they wait for, for about this long.
    Waiting(Duration),
    /// Nothing is running.
    Idle,
}

/// A simulated GPU. It does nothing except within a call, so a seed repeats a run.
pub struct Gpu<M: Machine> {
    config: Config,
    rng: fastrand::Rng,
    machine: M,
    /// What each unit has left of [`Code::UNIT`].
    room: Vec<[u32; 4]>,
    next_unit: usize,
    blocks: Vec<Option<Resident<M>>>,
    scheduler: schedule::Scheduler,
    clock: clock::Counter,
    instructions: u64,
    launches: u64,
    running: Vec<Running<M>>,
    finished: Vec<(LaunchId, Result<M::Report, Error>)>,
}

impl<M: Machine> Gpu<M> {
    /// Waves' turns in one [`step`](Self::step).
    const TURNS: usize = 64;

    /// An idle GPU with no memory. Panics if it would have no unit.
    pub fn new(config: Config) -> Self {
        let mut rng = fastrand::Rng::with_seed(config.seed);
        Self {
            config,
            machine: M::new(&config, AddressSpace::new(config.device), rng.fork()),
            room: vec![M::Code::UNIT; config.units()],
            next_unit: rng.usize(..config.units()),
            rng,
            blocks: Vec::new(),
            scheduler: schedule::Scheduler::default(),
            clock: clock::Counter::new(config.clock, M::CLOCK_HZ),
            instructions: 0,
            launches: 0,
            running: Vec::new(),
            finished: Vec::new(),
        }
    }

    /// `len` bytes of noise at a page boundary.
    pub fn allocate(&mut self, kind: MemoryKind, len: usize) -> Buffer {
        self.machine.space().allocate(kind, len, &mut self.rng)
    }

    /// An allocation that holds `values`.
    pub fn upload<T: bytemuck::NoUninit>(&mut self, kind: MemoryKind, values: &[T]) -> Buffer {
        let buffer = self.allocate(kind, size_of_val(values));
        buffer.write_bytes(0, bytemuck::cast_slice(values));
        buffer
    }

    /// Gives the caller's memory a device address, at the same offset into a page.
    ///
    /// # Safety
    /// `len` bytes at `start` stay readable and writable until they are [freed](Self::free) or the
    /// GPU is dropped, and for as long as the returned buffer is used.
    #[allow(unsafe_code)]
    pub unsafe fn map_as(&mut self, kind: MemoryKind, start: *mut u8, len: usize) -> Buffer {
        // SAFETY: the caller keeps the bytes valid for as long as any copy of the buffer is used.
        let borrow = |address| unsafe { Buffer::borrowed(address, start, len) };
        self.machine.space().insert(start.addr() as u64, len, kind, borrow)
    }

    /// Lets kernels use another device's buffer, at the same addresses.
    pub fn map_peer(&mut self, kind: MemoryKind, buffer: &Buffer) {
        if self.buffer_holding(buffer.address(), 0).is_none() {
            self.machine.space().place(buffer.clone(), kind);
        }
    }

    /// The allocation or mapping that holds all `len` bytes at `address`.
    pub fn buffer_holding(&mut self, address: u64, len: usize) -> Option<Buffer> {
        self.machine.space().holding(address, len).map(|region| region.buffer.clone())
    }

    /// Takes the allocation or mapping away; a later access by a kernel is a fault.
    pub fn free(&mut self, buffer: &Buffer) {
        self.machine.unmap(buffer);
    }

    /// Counts the stores to `range`, and calls `observer` with the address whenever one reaches memory.
    ///
    /// Nothing else moves during the call, so the observer sees what a NIC of no latency would.
    pub fn watch(&mut self, range: Range<u64>, observer: impl FnMut(u64) + Send + 'static) {
        self.machine.space().watch(range, Box::new(observer));
    }

    /// Copies the code's constants and variables into device memory, and relocates them.
    pub fn load(&mut self, code: &M::Code) -> Module<M::Code> {
        let image = self.allocate(MemoryKind::Device, code.image_bytes().next_multiple_of(64));
        image.write_bytes(0, &code.image_at(image.address()));
        Module { code: code.clone(), image }
    }

    /// Frees a module's memory.
    pub fn unload(&mut self, module: &Module<M::Code>) {
        self.free(&module.image);
    }

    /// Starts a launch beside those that are running, with an acquire at system scope.
    pub fn start(&mut self, launch: Launch<M::Code>) -> Result<LaunchId, Error> {
        let (footprint, id) = (launch.check()?, LaunchId(self.launches));
        self.launches += 1;
        self.scheduler.note_write();
        self.running.push(Running {
            id,
            kernel: launch.kernel.clone(),
            grid: launch.grid,
            block: launch.block,
            footprint,
            started_blocks: 0,
            resident_blocks: 0,
            state: self.machine.begin(launch, id),
        });
        self.start_blocks();
        Ok(id)
    }

    /// Runs the waves for a short while.
    pub fn step(&mut self) -> Progress {
        for _ in 0..Self::TURNS {
            let Some(wave) = self.scheduler.next(&mut self.rng) else {
                return Progress::Idle;
            };
            self.take_turn(wave);
            if let Some(rest) = self.scheduler.rest() {
                return Progress::Waiting(rest);
            }
        }
        Progress::Busy
    }

    /// Whether [`Self::outcome`] has a result for any launch.
    pub(crate) fn has_outcomes(&self) -> bool {
        !self.finished.is_empty()
    }

    /// A launch's result, once it has ended and only once.
    pub fn outcome(&mut self, id: LaunchId) -> Option<Result<M::Report, Error>> {
        let index = self.finished.iter().position(|(finished, _)| *finished == id)?;
        Some(self.finished.swap_remove(index).1)
    }

    /// Runs a launch to its end.
    pub fn run(&mut self, launch: Launch<M::Code>) -> Result<M::Report, Error> {
        let id = self.start(launch)?;
        loop {
            if let (Progress::Waiting(rest), Clock::Wall) = (self.step(), self.config.clock) {
                std::thread::sleep(rest);
            }
            if let Some(outcome) = self.outcome(id) {
                return outcome;
            }
        }
    }
}
