//! A rank's SDMA queue: on a GPU's copy engine, or on a strict soft one.

mod kfd;
mod soft;

use crate::gpu::{DeviceMemory, Gpu, MappedMemory};
use crate::memory::Target;
use crate::os::{SharedMemory, Stopwatch, back_off, lock};
use crate::{Config, Error, Rank, Result};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use wavebell_core::raw::{SdmaEntry, SdmaLayout, SdmaRecord, TimeoutWords};

/// What runs an SDMA queue's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SdmaEngine {
    /// A copy engine of the AMD GPU, through `libhsakmt.so.1`.
    Hardware,
    /// A thread of the CPU that checks every packet. It works with any kind of GPU.
    Soft,
    /// The soft engine, which stops answering after this many packets. It tests error paths.
    StallAfter(u64),
}

/// The fewest and the most entries in a ring. The fewest fill a page.
const DEPTHS: (u32, u32) = (128, 1 << 20);

/// The offsets of the words that are the host's to provide for either engine.
const DONE: usize = 0;
const STOPPED: usize = 128;

/// Memory that an engine may touch, with its address in kernels.
pub(crate) type Reach = Vec<(u64, Target)>;

/// A word of a queue.
#[derive(Clone, Copy)]
enum Word {
    /// At this byte offset into the ring.
    Ring(u64),
    ReadPointer,
    WritePointer,
    Doorbell,
}

/// Dropping an engine stops it.
trait Engine: Send {
    /// The word's address in kernels.
    fn address(&self, word: Word) -> u64;
    fn word(&self, word: Word) -> &AtomicU64;
    /// Gives a soft engine the memory that packets may name from now on.
    fn allow(&self, _reach: Reach) {}
    /// What a soft engine found wrong.
    fn complaint(&self) -> Option<String> {
        None
    }
}

pub(crate) struct SdmaQueue {
    /// This field comes first, so that the engine stops before the memory below is freed.
    state: Mutex<State>,
    words: MappedMemory,
    record: DeviceMemory,
    timeout: Duration,
    /// The queues for copies to particular peers, and the table in which kernels find them.
    links: Vec<SdmaQueue>,
    _table: Option<DeviceMemory>,
}

struct State {
    /// The engine, or why it was stopped.
    engine: Result<Box<dyn Engine>, String>,
    /// All entries before this one are done.
    drained: u64,
}

impl SdmaQueue {
    /// `peer` is the PCI address of the GPU that its copies go to, if they go to one.
    pub fn open(
        gpu: &Gpu,
        config: &Config,
        timeout_words: TimeoutWords,
        kind: SdmaEngine,
        depth: u32,
        peer: Option<&str>,
    ) -> Result<Self> {
        if depth == 0 || depth > DEPTHS.1 {
            return Err(Error::setting(
                "sdma depth",
                format!("it is 1 to {}, not {depth}", DEPTHS.1),
            ));
        }
        let depth = u64::from(depth.max(DEPTHS.0).next_power_of_two());
        let words = MappedMemory::new(gpu, Arc::new(SharedMemory::new(2 * STOPPED)?))?;
        // The pointers count bytes, and must be far from the end of their 64 bits.
        let start = config.start_index % (1 << 48) * SdmaEntry::BYTES;
        let soft =
            |packets| soft::Soft::start(gpu, depth * SdmaEntry::BYTES, start, &words, packets);
        let engine: Box<dyn Engine> = match kind {
            SdmaEngine::Hardware => {
                Box::new(kfd::Queue::open(gpu, depth * SdmaEntry::BYTES, peer)?)
            }
            SdmaEngine::Soft => Box::new(soft(u64::MAX)?),
            SdmaEngine::StallAfter(packets) => Box::new(soft(packets)?),
        };
        let start = engine.word(Word::WritePointer).load(SeqCst) / SdmaEntry::BYTES;
        words.host().half_word(DONE).store(start as u32, SeqCst);
        let layout = SdmaLayout {
            ring: engine.address(Word::Ring(0)),
            depth,
            read_pointer: engine.address(Word::ReadPointer),
            write_pointer: engine.address(Word::WritePointer),
            doorbell: engine.address(Word::Doorbell),
            done: words.address() + DONE as u64,
            stopped: words.address() + STOPPED as u64,
            timeout: (config.timeout.as_secs_f64() * gpu.clock_rate() as f64) as u64,
            timeout_words,
            links: 0,
        };
        let record = DeviceMemory::new(gpu, &[SdmaRecord::idle(layout, start)])?;
        let state = Mutex::new(State { engine: Ok(engine), drained: start });
        Ok(Self { state, words, record, timeout: config.timeout, links: Vec::new(), _table: None })
    }

    /// The same queue, which leaves the copies to some of the job's `ranks` to their `links`.
    pub fn with_links(self, ranks: u32, links: Vec<(Rank, Self)>) -> Result<Self> {
        let mut records = vec![self.address(); ranks as usize];
        links.iter().for_each(|(peer, link)| records[peer.index()] = link.address());
        let table = DeviceMemory::new(self.record.gpu(), &records)?;
        self.record.write(std::mem::offset_of!(SdmaRecord, layout.links), &[table.address()])?;
        Ok(Self {
            links: links.into_iter().map(|(_, link)| link).collect(),
            _table: Some(table),
            ..self
        })
    }

    /// The address of the queue's record in kernels.
    pub fn address(&self) -> u64 {
        self.record.address()
    }

    /// Fails if the queue has been stopped.
    pub fn check(&self) -> Result<()> {
        self.links.iter().try_for_each(Self::check)?;
        lock(&self.state).engine.as_ref().map(drop).map_err(|why| failed(why))
    }

    /// Sets the memory that a soft engine may touch.
    pub fn allow(&self, mut reach: Reach) {
        self.links.iter().for_each(|link| link.allow(reach.clone()));
        reach.push((self.words.address(), Arc::clone(self.words.host()).into()));
        let _ = lock(&self.state).engine.as_ref().map(|engine| engine.allow(reach));
    }

    /// Ends a running kernel's waits for the engine, which fails the queue.
    pub fn abort(&self) {
        self.links.iter().for_each(Self::abort);
        self.words.host().word(STOPPED).store(1, SeqCst);
    }

    /// Waits for what kernels have posted. None is running. A queue that has failed is stopped, so
    /// that it touches no more memory.
    pub fn drain(&self) -> Result<()> {
        self.links.iter().map(Self::drain_own).fold(self.drain_own(), Result::and)
    }

    fn drain_own(&self) -> Result<()> {
        let state = &mut *lock(&self.state);
        let engine = state.engine.as_deref().map_err(|why| failed(why))?;
        match self.fence(engine, state.drained) {
            Ok(position) => state.drained = position,
            Err(why) => state.engine = Err(engine.complaint().unwrap_or(why)),
        }
        state.engine.as_ref().map(drop).map_err(|why| failed(why))
    }

    /// Posts a fence as a kernel would, waits for it, and returns its end.
    fn fence(&self, engine: &dyn Engine, drained: u64) -> Result<u64, String> {
        let record = self.record.read::<SdmaRecord>(0, 1).map_err(|error| error.to_string())?[0];
        let SdmaRecord { layout, reserved, published, fault, .. } = record;
        let read = || engine.word(Word::ReadPointer).load(SeqCst) / SdmaEntry::BYTES;
        let counters = || format!("reserved {reserved}, published {published}, read {}", read());
        if let Some(error) = wavebell_core::Error::from_bits(fault) {
            return Err(format!("{error}; {}", counters()));
        }
        if published == drained {
            return Ok(published);
        }
        let wait = |ready: &dyn Fn() -> bool| {
            let (mut since, mut mark, mut turns) = (Stopwatch::start(), read(), 0u32);
            loop {
                let (waited, seen) = (since.elapsed(), read());
                if ready() {
                    return Ok(());
                } else if seen != mark {
                    (since, mark, turns) = (Stopwatch::start(), seen, 0);
                } else if waited > self.timeout || self.words.host().word(STOPPED).load(SeqCst) != 0
                {
                    return Err(format!(
                        "the engine did not finish after the kernel's end; {}",
                        counters()
                    ));
                }
                turns = turns.saturating_add(1);
                back_off(turns);
            }
        };
        let end = published + 1;
        wait(&|| end < read() + layout.depth)?;
        let [head, tail] = SdmaEntry::fence(layout.done, end as u32).0;
        let at = published % layout.depth * SdmaEntry::BYTES;
        for (offset, word) in
            (at..).step_by(8).zip([head.head(), head.tail(), tail.head(), tail.tail()])
        {
            engine.word(Word::Ring(offset)).store(word, SeqCst);
        }
        for word in [Word::WritePointer, Word::Doorbell] {
            engine.word(word).store(end * SdmaEntry::BYTES, SeqCst);
        }
        wait(&|| self.words.host().half_word(DONE).load(SeqCst) == end as u32)?;
        self.record
            .write(0, &[SdmaRecord::idle(layout, end)])
            .map_err(|error| error.to_string())?;
        Ok(end)
    }
}

fn failed(why: &str) -> Error {
    Error::Gpu(format!("the SDMA queue has failed: {why}"))
}
