//! wavebell's probes, with the records that the host library would make for them.

use crate::measure::Library;
use crate::nic::{Geometry, MTU, Nic, QP};
use crate::requests::{LOCAL_KEY, REMOTE_KEY};
use bytemuck::Zeroable;
use wavebell_core::raw::{
    Counters, CqNumber, Depth, Format, Layout, NetRecord, Parameters, Position, Psn, QpRecord,
    RegionRecord, Side, TraceEvent, TraceHeader, mark_image, mark_words,
};
use wavebell_core::{
    Address, Kernel, Local, LocalKey, QpNumber, Rank, Region, Remote, RemoteKey, Sym, WorkRing,
    with_nic,
};
use wavebell_gfx942::{CodeObject, Gfx942, Report};
use wavebell_kernels::probes::{OneSidedPut, Probe, Probes, Put, WqeArgs, WqeWrite};
use wavebell_shmem_device::State;
use wavebell_sim::{Buffer, Config, Gpu, Launch, Machine, MemoryKind, Module};

/// In ticks, which here are instructions of all waves together.
const TIMEOUT: u64 = 20_000_000;

/// A GPU with the shipped kernels, and one queue pair to each of some peers.
pub struct Wavebell<M: Machine = Gfx942> {
    gpu: Gpu<M>,
    module: Module<M::Code>,
    /// The NIC of each peer's queue pair.
    pub nics: Vec<Nic>,
    records: Buffer,
    /// One region, which is the first 2^40 bytes of memory, with the keys of every request.
    regions: Buffer,
    status: Buffer,
}

fn work_ring(nic: &Nic) -> WorkRing {
    WorkRing::new(nic.ring.address(), nic.table.address(), QpNumber(QP), nic.geometry.depth, MTU)
}

fn record<M: Machine>(gpu: &mut Gpu<M>, nic: &Nic, peer: u32) -> QpRecord {
    let (depth, start) = (Depth(nic.geometry.depth), Position(nic.geometry.start));
    let capacity = with_nic!(nic.geometry.family, N => N::capacity(Side::Send, depth));
    let marks: Vec<_> =
        (0..mark_words(depth)).map(|index| mark_image(depth, start, index)).collect();
    let mut record = QpRecord::zeroed();
    record.send.counters = Counters::idle(start, Psn(0));
    record.send.layout = Layout {
        ring: work_ring(nic),
        marks: gpu.upload(MemoryKind::Device, &marks).address(),
        doorbell: nic.doorbell.address(),
        record: nic.record.address(),
        cq: nic.cq.address(),
        cq_doorbell: nic.cq_doorbell.address(),
        timeout: TIMEOUT,
        cq_number: CqNumber(1),
        cq_depth: Depth(2 * depth.0),
        capacity,
        placement: nic.geometry.placement,
        signal_every: Layout::signal_interval(capacity),
        ..Layout::zeroed()
    };
    record.sink = Local::new(Address(0x1000), 8, LocalKey(1));
    record.peer_sink = Remote::new(Address(0x2000), 8, RemoteKey(2));
    record.peer = Rank(peer);
    record
}

impl<M: Machine> Wavebell<M> {
    /// Sets up idle queues to `peers` peers.
    pub fn new(code: &M::Code, geometry: Geometry, peers: u32, seed: u64) -> Self {
        let mut gpu = Gpu::new(Config::seeded(seed));
        let nics: Vec<_> = (0..peers).map(|_| Nic::attach(&mut gpu, geometry)).collect();
        let records: Vec<_> =
            (0..).zip(&nics).map(|(peer, nic)| record(&mut gpu, nic, peer)).collect();
        let (records, status) =
            (gpu.upload(MemoryKind::Device, &records), gpu.upload(MemoryKind::Device, &[0_u64]));
        let (local_key, remote_key) = (LocalKey(LOCAL_KEY), RemoteKey(REMOTE_KEY));
        let all = RegionRecord { len: 1 << 40, local_key, remote_key, ..RegionRecord::default() };
        let regions = gpu.upload(MemoryKind::Device, &vec![all; peers as usize]);
        Self { module: gpu.load(code), gpu, nics, records, regions, status }
    }

    /// Runs a probe with a thread for each request in each block. A fault of the machine code is an error.
    pub fn run<K: Kernel<Args = Probes>>(
        &mut self,
        probes: &[Probe],
        blocks: u32,
    ) -> Result<M::Report, String> {
        self.launch::<K>(probes, blocks, |probes| probes)
    }

    fn net(&self) -> NetRecord {
        NetRecord {
            qp_table: self.records.address(),
            region_table: self.regions.address(),
            regions: 1,
            status: self.status.address(),
            ranks: self.nics.len() as u32,
            qps: 1,
            nics: 1,
            ..NetRecord::zeroed()
        }
    }

    /// Runs a kernel of `shmem/probes.hip`, whose heap is the one region. Its state has no handle, so any
    /// put that is not posted in line traps.
    pub fn run_with_state(
        &mut self,
        name: &str,
        probes: &[Probe],
        blocks: u32,
    ) -> Result<M::Report, String> {
        let family = self.nics[0].geometry.family as u64 + 1;
        let state = State { net: self.net(), family, ..State::zeroed() };
        let set = Launch::new(&self.module, "set_state", 1, 1).argument(state);
        let put = Launch::new(&self.module, name, blocks, probes.len() as u32);
        let put = put.argument(self.gpu.upload(MemoryKind::Device, probes).address());
        self.gpu.run(set).and_then(|_| self.gpu.run(put)).map_err(|error| error.to_string())
    }

    fn launch<K: Kernel>(
        &mut self,
        probes: &[Probe],
        blocks: u32,
        args: impl FnOnce(Probes) -> K::Args,
    ) -> Result<M::Report, String> {
        let threads = probes.len() as u32;
        let net = NetRecord { blocks, threads, ..self.net() };
        let args = args(Probes(self.gpu.upload(MemoryKind::Device, probes).address()));
        let name = format!("{}_{}", K::NAME, self.nics[0].geometry.family);
        let launch = Launch::new(&self.module, &name, blocks, threads);
        let launch = Parameters::new(&net, &args).0.into_iter().fold(launch, Launch::argument);
        self.gpu.run(launch).map_err(|error| error.to_string())
    }

    /// [`Self::run`], for which a thread's error is an error too.
    pub fn checked_run<K: Kernel<Args = Probes>>(
        &mut self,
        probes: &[Probe],
        blocks: u32,
    ) -> Result<M::Report, String> {
        let report = self.run::<K>(probes, blocks)?;
        self.error().map_or(Ok(report), |error| Err(error.to_string()))
    }

    /// Gives the first queue pair a log of 64 events, and returns it.
    pub fn trace(&mut self) -> Buffer {
        let words = (size_of::<TraceHeader>() + 64 * size_of::<TraceEvent>()) / 8;
        let log = self.gpu.upload(MemoryKind::Device, &vec![0u64; words]);
        log.write(0, TraceHeader { count: 0, began: 0, mask: 63 });
        self.records.write(std::mem::offset_of!(QpRecord, trace), log.address());
        log
    }

    /// The first error that any thread has returned.
    pub fn error(&self) -> Option<wavebell_core::Error> {
        wavebell_core::Error::from_bits(self.status.read(0))
    }

    /// The counters of a peer's send queue.
    pub fn counters(&self, peer: usize) -> Counters {
        self.records.to_vec::<QpRecord>()[peer].send.counters
    }
}

impl Library for Wavebell {
    const PUT: &str = "put";

    fn connect(code: &CodeObject, geometry: Geometry, seed: u64) -> Self {
        Self::new(code, geometry, 1, seed)
    }

    fn nic(&self) -> &Nic {
        &self.nics[0]
    }

    fn write_wqes(&mut self, probes: &[Probe]) -> Result<Report, String> {
        let ring = work_ring(self.nic());
        self.launch::<WqeWrite>(probes, 1, |probes| WqeArgs { probes, ring })
    }

    fn put(&mut self, probes: &[Probe], blocks: u32) -> Result<Report, String> {
        self.checked_run::<Put>(probes, blocks)
    }
}

/// Our one-sided put, which looks up the addresses and the keys of its arrays.
pub struct OneSided(Wavebell);

impl Library for OneSided {
    const PUT: &str = "one_sided_put";

    fn connect(code: &CodeObject, geometry: Geometry, seed: u64) -> Self {
        Self(Wavebell::connect(code, geometry, seed))
    }

    fn nic(&self) -> &Nic {
        self.0.nic()
    }

    fn write_wqes(&mut self, probes: &[Probe]) -> Result<Report, String> {
        self.0.write_wqes(probes)
    }

    fn put(&mut self, probes: &[Probe], blocks: u32) -> Result<Report, String> {
        let with_handles = |probe: &Probe| {
            let handle = |at: Address| Sym::<u8>::new(Region(0), at.0, probe.from.len());
            let (to, from) = (handle(probe.to.address()), handle(probe.from.address()));
            Probe { to: bytemuck::cast(to), from: bytemuck::cast(from), ..*probe }
        };
        self.0.checked_run::<OneSidedPut>(&Vec::from_iter(probes.iter().map(with_handles)), blocks)
    }
}
