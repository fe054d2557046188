//! The queues, buffers and devices around a kernel, laid out by hand.

use crate::devices::{Bus, Port, Queue, serve_copies};
use crate::machine::{Buffer, Kernel, Machine};
use bytemuck::{Pod, Zeroable};
use std::sync::{Arc, Mutex};
use wavebell::layout::{Datatype, Element};
use wavebell_core::Family::{self, Bnxt, Ionic, Mlx5};
use wavebell_core::halo::{Chunk, Halo};
use wavebell_core::moe::raw::{Blueprint, Spec};
use wavebell_core::moe::{Exchange, Plan};
use wavebell_core::raw::{
    Counters, Depth, Layout, NetRecord, Parameters, Paths, Position, Psn, QpRecord, QueueRecord,
    RegionRecord, SdmaLayout, SdmaRecord, Side, TimeoutWords, mark_image, mark_words,
};
use wavebell_core::{Address, Error, QpNumber, Rank, Reduce, Region, Sym, Team, WorkRing};
use wavebell_fence_kernel::{Args, DATA, WIDE};
use wavebell_wire::{self as wire, FormatError, Ring};

const DEPTH: u32 = 8;
/// Where the rings start, which `bare` gets as its way.
const START: u64 = 0xfffe;
/// The interpreter's clock counts instructions.
pub const TIMEOUT: u64 = 200_000;
const REGION_BYTES: usize = 32 << 10;
/// The regions after [`DATA`].
const SCRATCH: Region = Region(1);
const SHARED: Region = Region(2);
const FACES: Region = Region(3);

#[derive(Clone, Copy)]
pub struct Scenario {
    pub kernel: Kernel,
    ranks: u32,
    /// The seeds go through these.
    pub ways: &'static [u64],
    paths: Paths,
}

const fn queued(
    name: &'static str,
    nic: Family,
    [blocks, threads]: [u32; 2],
    ways: &'static [u64],
) -> Scenario {
    Scenario { kernel: Kernel { name, nic, blocks, threads }, ranks: 1, ways, paths: Paths::QUEUES }
}

const fn mapped(name: &'static str, shape: [u32; 2], ways: &'static [u64]) -> Scenario {
    Scenario { paths: Paths::MEMORY, ..queued(name, Mlx5, shape, ways) }
}

/// Blocks, and the threads in each.
const CROWD: [u32; 2] = if cfg!(miri) { [3, 1] } else { [5, 2] };
const BLOCK: [u32; 2] = [1, WIDE as u32];

pub const SCENARIOS: &[Scenario] = &[
    queued("waits", Mlx5, CROWD, &[0]),
    queued("waits", Bnxt, CROWD, &[0]),
    queued("waits", Ionic, CROWD, &[0]),
    queued("polls", Mlx5, CROWD, &[0]),
    queued("signals", Bnxt, CROWD, &[0]),
    queued("messages", Mlx5, [1, 1], &[0, 1]),
    queued("owner", Mlx5, [1, 1], &[0]),
    queued("bare", Ionic, [1, 1], &[START]),
    queued("copies", Mlx5, CROWD, &[0]),
    mapped("mail", [2, 1], &[0, 1, 2, 3]),
    // Under Miri, its store of half a word would race with a load of the whole.
    mapped("unsignalled", [2, 1], if cfg!(miri) { &[0, 2] } else { &[0, 1, 2] }),
    mapped("agreement", BLOCK, &[0, 1]),
    Scenario { ranks: 2, ..mapped("reduction", BLOCK, &[0]) },
    Scenario { ranks: 2, ..mapped("tally", BLOCK, &[0]) },
    queued("neighbour", Bnxt, BLOCK, &[0]),
    mapped("experts", [2, WIDE as u32], &[0]),
];

pub struct World<M> {
    machine: M,
    scenario: Scenario,
    bus: Bus,
}

impl<M: Machine> World<M> {
    /// Host memory, of which a GPU's caches keep the most.
    fn zeroed(&mut self, len: usize) -> Buffer {
        self.bus.0.push_mut(self.machine.upload(true, &vec![0; len])).clone()
    }

    fn on_device<T: Pod>(&mut self, items: &[T]) -> u64 {
        self.machine.upload(false, bytemuck::cast_slice(items)).address()
    }

    fn queue(&mut self, side: Side) -> (Queue, QueueRecord) {
        let (ring, start) =
            (Ring { side, qp: QpNumber(0x123), depth: DEPTH }, Position(START as u32));
        let [entries, table, bells, cq] = [1024; 4].map(|len| self.zeroed(len));
        let marks =
            (0..mark_words(Depth(DEPTH))).map(|index| mark_image(Depth(DEPTH), start, index));
        let layout = Layout {
            ring: WorkRing::new(entries.address(), table.address(), ring.qp, DEPTH, 4096),
            marks: self.on_device(&marks.collect::<Vec<_>>()),
            doorbell: bells.address(),
            record: bells.address() + 8,
            cq: cq.address(),
            cq_doorbell: bells.address() + 16,
            timeout: TIMEOUT,
            cq_depth: Depth(2 * DEPTH),
            capacity: DEPTH - 1,
            signal_every: Layout::signal_interval(DEPTH - 1),
            ..Layout::zeroed()
        };
        let wire = wire::of(self.scenario.kernel.nic);
        let queue = Queue { wire, ring, entries, bells, cq, rung: START, next: START, cqes: START };
        queue.initialise();
        (queue, QueueRecord { layout, counters: Counters::idle(start, Psn(0)) })
    }

    fn queue_pair(&mut self, peer: u32) -> QpRecord {
        let mut record = QpRecord::zeroed();
        let [send, receive] = [Side::Send, Side::Receive].map(|side| self.queue(side));
        (record.send, record.receive, record.peer) = (send.1, receive.1, Rank(peer));
        let (doorbell, ring) = (send.0.bells.address(), send.0.entries.range());
        let port =
            Arc::new(Mutex::new(Port { bus: self.bus.clone(), send: send.0, receive: receive.0 }));
        for (range, is_doorbell) in [(doorbell..doorbell + 8, true), (ring, false)] {
            let port = Arc::clone(&port);
            self.machine.watch(range, Box::new(move || port.lock().unwrap().serve(is_doorbell)));
        }
        record
    }

    fn copy_engine(&mut self) -> u64 {
        let [ring, words] = [32 * DEPTH as usize, 5 * 128].map(|len| self.zeroed(len).address());
        let [read_pointer, write_pointer, doorbell, done, stopped] =
            [0, 1, 2, 3, 4].map(|line| words + 128 * line);
        let layout = SdmaLayout {
            ring,
            depth: DEPTH.into(),
            read_pointer,
            write_pointer,
            doorbell,
            done,
            stopped,
            timeout: TIMEOUT,
            timeout_words: TimeoutWords(0),
            links: 0,
        };
        let bus = self.bus.clone();
        self.machine.watch(doorbell..doorbell + 8, Box::new(move || serve_copies(&bus, &layout)));
        self.on_device(&[SdmaRecord::idle(layout, 0)])
    }

    /// Every rank's part of every region, by region, and then of the empty one.
    fn regions(&mut self) -> Vec<RegionRecord> {
        let mut records = Vec::new();
        for region in [DATA, SCRATCH, SHARED, FACES] {
            for _ in 0..self.scenario.ranks {
                let len = if region == FACES { size_of::<Chunk>() } else { REGION_BYTES };
                let buffer = self.zeroed(len);
                match region {
                    FACES => buffer.write(0, face()),
                    SHARED if self.scenario.ranks > 1 => buffer.write(0, [Rank(0), Rank(1)]),
                    SHARED if self.scenario.kernel.name == "experts" => {
                        let (_, at, plan) = exchange();
                        buffer.write(at as usize, plan);
                    }
                    _ => {}
                }
                let (address, mapped) = (Address(buffer.address()), buffer.address());
                records.push(RegionRecord {
                    address,
                    len: len as u64,
                    mapped,
                    ..Default::default()
                });
            }
        }
        records.extend((0..self.scenario.ranks).map(|_| RegionRecord::default()));
        records
    }

    fn args(&self, rank: u32, seed: u64, ring: WorkRing) -> Args {
        let Scenario { ranks, ways, .. } = self.scenario;
        Args {
            way: ways[seed as usize % ways.len()],
            ring,
            team: Team::new(&[Rank(0), Rank(1)][..ranks as usize], Rank(rank), 1, Reduce::Ordered)
                .with_slots(11)
                .in_memory(Sym::new(SHARED, 0, REGION_BYTES as u64)),
            exchange: exchange().0,
            halo: Halo { chunks: FACES, boxes: SHARED },
        }
    }

    /// Runs `scenario` in the way that `seed` picks.
    pub fn run(machine: M, scenario: Scenario, seed: u64) -> Result<(), FormatError> {
        let (Scenario { kernel, ranks, paths, .. }, mut world) =
            (scenario, Self { machine, scenario, bus: Bus::default() });
        let (regions, status) = (world.regions(), world.machine.upload(false, &[0; 8]));
        let launch = |rank| {
            let qps: Vec<_> = (0..ranks).map(|peer| world.queue_pair(peer)).collect();
            let mut net = NetRecord::zeroed();
            (net.qp_table, net.region_table) = (world.on_device(&qps), world.on_device(&regions));
            (net.status, net.sdma) = (status.address(), world.copy_engine());
            (net.rank, net.ranks, net.qps, net.nics, net.regions) = (Rank(rank), ranks, 1, 1, 4);
            (net.blocks, net.threads, net.paths) = (kernel.blocks, kernel.threads, paths);
            net.scratch = SCRATCH.0 as u16 + 1;
            Parameters::new(&net, &world.args(rank, seed, qps[0].send.layout.ring))
        };
        let launches: Vec<_> = (0..ranks).map(launch).collect();
        // A wave that has given up may leave others spinning, so its error comes first.
        let outcome = world.machine.run(kernel, &launches);
        match Error::from_bits(status.read(0)) {
            Some(error) if error == Error::custom(1) => {
                Err("a kernel has found a wrong word".into())
            }
            error => error.map_or(outcome, |error| Err(error.to_string())),
        }
    }
}

/// An exchange of one rank with one expert, and the plan that its memory has at the given byte.
fn exchange() -> (Exchange, u64, Plan) {
    let sizes = Spec { tokens: WIDE as u32, hidden: 4, experts: 1, top_k: 1, ..Spec::default() };
    let blueprint = Blueprint::new(Spec { ranks: 1, group: 1, alignment: 1, ..sizes });
    blueprint.in_memory(Sym::new(SHARED, 0, blueprint.bytes()))
}

/// Every other word, from the first half of the field to its second half. A contiguous face would not
/// be packed.
fn face() -> Chunk {
    let half = |start: u64| {
        let words = Datatype::of(Element::U64).vector(WIDE, 1, 2).unwrap();
        words.shifted(start as i64).unwrap().flatten().unwrap().regular().unwrap()
    };
    let mut face = Chunk {
        edge: half(0),
        ghost: half(16 * WIDE),
        len: 8 * WIDE,
        pitch: 16 * WIDE,
        ..Chunk::zeroed()
    };
    (face.outbox, face.ours.inbox) = (face.pitch, 3 * face.pitch);
    face.theirs = face.ours;
    face
}
