//! Threads as a [`Machine`], on memory that Miri understands: device-core's own code for the CPU,
//! with one more thread for the devices.
#![allow(unsafe_code)]

use crate::machine::{Buffer, Bytes, Kernel, Machine, Observer};
use crate::world::{SCENARIOS, World};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use wavebell_core::Kernel as _;
use wavebell_core::raw::{CpuThread, Parameters, Scheduler, Thread, enter};
use wavebell_fence_kernel::{blocks, peers, queues};
use wavebell_wire::FormatError;

#[test]
#[cfg_attr(not(miri), ignore = "tests/miri runs it")]
fn no_kernel_races_or_leaves_its_memory() {
    // Only doorbells are watched here, and `bare` rings none.
    for scenario in SCENARIOS.iter().filter(|scenario| scenario.kernel.name != "bare") {
        for seed in 0..scenario.ways.len() as u64 {
            let outcome = World::run(Threads::default(), *scenario, seed);
            assert_eq!(outcome, Ok(()), "{} on {}", scenario.kernel.name, scenario.kernel.nic);
        }
    }
}

/// An allocation of its own, aligned to a cache line.
struct Words {
    start: u64,
    layout: std::alloc::Layout,
}

impl Words {
    fn at<T>(&self, offset: usize) -> &T {
        assert!(
            offset + size_of::<T>() <= self.layout.size() && offset.is_multiple_of(size_of::<T>())
        );
        // SAFETY: callers ask for an atomic, which is aligned and lies within the allocation.
        unsafe { &*std::ptr::with_exposed_provenance(self.start as usize + offset) }
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        let start = std::ptr::with_exposed_provenance_mut(self.start as usize);
        // SAFETY: `upload` has allocated it with this layout.
        unsafe { std::alloc::dealloc(start, self.layout) }
    }
}

impl Bytes for Words {
    fn range(&self) -> Range<u64> {
        self.start..self.start + self.layout.size() as u64
    }

    fn read_bytes(&self, offset: usize, bytes: &mut [u8]) {
        for (at, part) in (offset..).step_by(8).zip(bytes.chunks_mut(8)) {
            if part.len() == 8 && at.is_multiple_of(8) {
                part.copy_from_slice(&self.at::<AtomicU64>(at).load(Acquire).to_ne_bytes());
                continue;
            }
            for (at, half) in (at..).step_by(4).zip(part.chunks_mut(4)) {
                half.copy_from_slice(&self.at::<AtomicU32>(at).load(Acquire).to_ne_bytes());
            }
        }
    }

    /// Kernels load whole words, and Rust lets no access of another size race with that.
    fn write_bytes(&self, offset: usize, bytes: &[u8]) {
        for (at, part) in (offset..).step_by(8).zip(bytes.chunks(8)) {
            let word = self.at::<AtomicU64>(at);
            let mut new = if part.len() < 8 { word.load(Relaxed) } else { 0 }.to_ne_bytes();
            new[..part.len()].copy_from_slice(part);
            word.store(u64::from_ne_bytes(new), Release);
        }
    }
}

/// A block whose waves have one lane.
struct Block {
    barrier: Barrier,
    clock: AtomicU64,
    /// The library's shared arrays, by their number less 4 and the logarithm of their bytes.
    shared: [[OnceLock<Vec<AtomicU64>>; 16]; 2],
}

impl Scheduler for Block {
    fn active(&self, _: &'static str) -> u64 {
        1
    }

    fn ballot(&self, _: u64, vote: bool) -> u64 {
        vote.into()
    }

    fn broadcast(&self, _: u64, value: u32, _: u32) -> u32 {
        value
    }

    fn shared(&self, id: u32, bytes: usize) -> &[AtomicU64] {
        let array = &self.shared[id as usize - 4][bytes.ilog2() as usize];
        array.get_or_init(|| (0..bytes as u64 / 8).map(AtomicU64::new).collect())
    }

    fn sync_block(&self) {
        self.barrier.wait();
    }

    fn now(&self) -> u64 {
        self.clock.fetch_add(10, Relaxed)
    }

    fn pause(&self, _: u32) {
        thread::yield_now();
    }
}

#[derive(Default)]
struct Threads {
    buffers: Vec<Buffer>,
    /// Each doorbell, with its last value.
    doorbells: Vec<(u64, u64, Observer)>,
}

fn entry(kernel: Kernel) -> unsafe fn(&Parameters, Thread<'_>) {
    macro_rules! among {
        ($($name:ty: $($nic:ident)*),*) => {$($(
            if (kernel.name, kernel.nic) == (<$name>::NAME, wavebell_core::Family::$nic) {
                return enter::<$name, wavebell_core::$nic>;
            }
        )*)*};
    }
    among!(queues::Waits: Mlx5 Bnxt Ionic, queues::Polls: Mlx5, queues::Signals: Bnxt, queues::Messages: Mlx5);
    among!(queues::Owner: Mlx5, queues::Copies: Mlx5, peers::Mail: Mlx5, blocks::Agreement: Mlx5);
    among!(peers::Unsignalled: Mlx5, blocks::Reduction: Mlx5, blocks::Neighbour: Bnxt, blocks::Experts: Mlx5);
    among!(blocks::Tally: Mlx5);
    panic!("there is no kernel {}", kernel.name)
}

impl Machine for Threads {
    fn upload(&mut self, _: bool, bytes: &[u8]) -> Buffer {
        let layout = std::alloc::Layout::from_size_align(bytes.len(), 256).unwrap();
        // SAFETY: no buffer is empty, and the new memory is as long as the bytes.
        let start = unsafe {
            let start = std::alloc::alloc(layout);
            start.copy_from(bytes.as_ptr(), bytes.len());
            start.expose_provenance() as u64
        };
        self.buffers.push_mut(Arc::new(Words { start, layout })).clone()
    }

    fn watch(&mut self, range: Range<u64>, observer: Observer) {
        self.doorbells.extend((range.end - range.start == 8).then_some((range.start, 0, observer)));
    }

    fn run(&mut self, kernel: Kernel, parameters: &[Parameters]) -> Result<(), FormatError> {
        let block = |_| Block {
            barrier: Barrier::new(kernel.threads as usize),
            clock: 0.into(),
            shared: Default::default(),
        };
        let blocks: Vec<_> = (0..parameters.len() as u32 * kernel.blocks).map(block).collect();
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (number, scheduler) in (0..).zip(&blocks) {
                let (parameters, block) =
                    (&parameters[(number / kernel.blocks) as usize], number % kernel.blocks);
                threads.extend((0..kernel.threads).map(|thread| {
                    scope.spawn(move || {
                        let thread = CpuThread { scheduler, block, thread, wave_width: 1 };
                        // SAFETY: the world has made the records for this family, and keeps them.
                        unsafe { entry(kernel)(parameters, Thread(&thread)) }
                    })
                }));
            }
            while !threads.iter().all(|thread| thread.is_finished()) {
                for (address, last, observer) in &mut self.doorbells {
                    let word = std::ptr::with_exposed_provenance::<AtomicU64>(*address as usize);
                    // SAFETY: the doorbell is a word of one of the buffers.
                    let value = unsafe { &*word }.load(Relaxed);
                    if std::mem::replace(last, value) != value {
                        observer()?;
                    }
                }
                thread::yield_now();
            }
            Ok(())
        })
    }
}
