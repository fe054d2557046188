//! A rank's SDMA queue: on a GPU's copy engine, or on a strict soft one.

mod kfd;
mod soft;

use crate::gpu::{DeviceMemory, Gpu, MappedMemory};
use crate::sync::back_off;
use crate::transport::{SharedMemory, Target};
use crate::{Config, Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use wavebell_core::raw::{SdmaEntry, SdmaLayout, SdmaRecord};

/// What runs an SDMA queue's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SdmaEngine {
    /// A copy engine of the AMD GPU, through `libhsakmt.so.1`.
    Hardware,
    /// A thread of the CPU that checks every packet. It serves any executor.
    Soft,
    /// The soft engine, which stops answering after this many packets. It tests error paths.
    StallAfter(u64),
}

/// The least and the most entries in a ring. The least fill a page.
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

/// It is idle between launches, so buffers can come and go then.
pub(crate) struct SdmaQueue {
    /// Or why it was stopped. It stops before the memory below goes.
    engine: Result<Box<dyn Engine>, String>,
    words: MappedMemory,
    record: DeviceMemory,
    /// All entries before this are done.
    drained: u64,
    timeout: Duration,
}

impl SdmaQueue {
    pub fn open(gpu: &Gpu, config: &Config, kind: SdmaEngine, depth: u32) -> Result<Self> {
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
            SdmaEngine::Hardware => Box::new(kfd::Queue::open(gpu, depth * SdmaEntry::BYTES)?),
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
        };
        let record = DeviceMemory::new(gpu, &[SdmaRecord::idle(layout, start)])?;
        Ok(Self { engine: Ok(engine), words, record, drained: start, timeout: config.timeout })
    }

    /// Readies the queue for a launch, and returns its record's address.
    pub fn begin(&self, mut reach: Reach) -> Result<u64> {
        reach.push((self.words.address(), Arc::clone(self.words.host()).into()));
        self.engine.as_ref().map_err(|why| failed(why))?.allow(reach);
        Ok(self.record.address())
    }

    /// Ends a running kernel's waits for the engine, and so fails the queue.
    pub fn cancel(&self) {
        self.words.host().word(STOPPED).store(1, SeqCst);
    }

    /// After a kernel's end, waits for what it posted. A queue that has failed is stopped, which
    /// ends the loan of its buffers.
    pub fn end(&mut self) -> Result<()> {
        let engine = self.engine.as_deref().map_err(|why| failed(why))?;
        match self.drain(engine) {
            Ok(position) => {
                engine.allow(Reach::new());
                self.drained = position;
                Ok(())
            }
            Err(why) => {
                let why = engine.complaint().unwrap_or(why);
                let error = failed(&why);
                self.engine = Err(why);
                Err(error)
            }
        }
    }

    /// Posts a fence as a kernel would, waits for it, and returns its end.
    fn drain(&self, engine: &dyn Engine) -> Result<u64, String> {
        let record = self.record.read::<SdmaRecord>(0, 1).map_err(|error| error.to_string())?[0];
        let SdmaRecord { layout, reserved, published, fault, .. } = record;
        let read = || engine.word(Word::ReadPointer).load(SeqCst) / SdmaEntry::BYTES;
        let counters = || format!("reserved {reserved}, published {published}, read {}", read());
        if let Some(error) = wavebell_core::Error::from_bits(fault) {
            return Err(format!("{error}; {}", counters()));
        }
        if published == self.drained {
            return Ok(published);
        }
        let wait = |ready: &dyn Fn() -> bool| {
            let (mut since, mut mark, mut turns) = (Instant::now(), read(), 0u32);
            loop {
                let (now, seen) = (Instant::now(), read());
                if ready() {
                    return Ok(());
                } else if seen != mark {
                    (since, mark, turns) = (now, seen, 0);
                } else if now - since > self.timeout
                    || self.words.host().word(STOPPED).load(SeqCst) != 0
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
