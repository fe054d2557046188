//! One point of a streaming benchmark: rank 0 posts to the next rank, and the data is checked.

use super::report::{Repeats, Samples};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::watch;
use std::hint::black_box;
use std::time::Instant;
use wavebell::{Buffer, Fabric, Rank, Shape};
use wavebell_kernels::bench::{Adds, Gets, OwnedPuts, Puts, StreamArgs};

/// Threads share places in the buffers where they would otherwise need more than this.
const WORKING_SET: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Put,
    /// Puts on queue pairs that their waves own.
    OwnedPut,
    Get,
    Add,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub operation: Operation,
    pub size: u64,
    pub waves: u32,
    pub lanes: u32,
    pub qps: u32,
}

/// What rank 0 measured.
pub struct Measured {
    /// The requests in a repeat, from all threads.
    pub requests: u64,
    /// The seconds for each of them.
    pub seconds: f64,
    pub spread: f64,
}

/// The same bytes on every rank.
pub fn pattern(len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(len).fill(&mut bytes);
    bytes
}

/// The seconds from the first start to the last end in a buffer of such pairs.
pub fn elapsed(fabric: &Fabric, times: &Buffer) -> Result<f64> {
    let times = times.to_vec::<[u64; 2]>()?;
    let (start, end) = times
        .iter()
        .fold((u64::MAX, 0), |(first, last), [start, end]| (first.min(*start), last.max(*end)));
    Ok(end.saturating_sub(start).max(1) as f64 / fabric.gpu().clock_rate() as f64)
}

impl Point {
    fn posters(&self) -> u32 {
        self.waves * self.lanes
    }

    fn places(&self) -> u32 {
        (WORKING_SET / self.size.max(1)).clamp(1, self.posters().into()) as u32
    }

    fn launch(&self, fabric: &mut Fabric, args: StreamArgs) -> Result<()> {
        let shape = Shape::new(self.waves, fabric.gpu().wave_width());
        let running = match self.operation {
            Operation::Put => fabric.start(Puts, shape, args),
            Operation::OwnedPut => fabric.start(OwnedPuts, shape, args),
            Operation::Get => fabric.start(Gets, shape, args),
            Operation::Add => fabric.start(Adds, shape, args),
        };
        watch(running?, || {})
    }

    /// All ranks call this together. Only rank 0 gets a result.
    pub fn measure(&self, fabric: &mut Fabric, repeats: &Repeats) -> Result<Option<Measured>> {
        let len = self.size * u64::from(self.places());
        let (source, target) = (fabric.alloc(len)?, fabric.alloc(len)?);
        let times = fabric.alloc(16 * u64::from(self.waves))?;
        let expected = pattern(len);
        source.write(0, &expected)?;
        fabric.job().barrier()?;

        let (me, peer) = (fabric.rank(), Rank(1 % fabric.ranks()));
        let Self { size, lanes, qps, .. } = *self;
        let (places, posters) = (self.places(), self.posters());
        let (mut posted, mut measured) = (0u64, None);
        if me == Rank(0) {
            let regions = [&source, &target, &times].map(Buffer::region);
            let (count, samples) = repeats.measure(|requests| {
                let [source, target, record] = regions;
                let args = StreamArgs {
                    source,
                    target,
                    times: record,
                    size,
                    peer,
                    requests,
                    lanes,
                    qps,
                    places,
                    padding: 0,
                };
                self.launch(fabric, args)?;
                posted += u64::from(requests) * u64::from(posters);
                elapsed(fabric, &times)
            })?;
            let requests = u64::from(count) * u64::from(posters);
            measured = Some(Measured {
                requests,
                seconds: samples.median() / f64::from(posters),
                spread: samples.spread(),
            });
        }

        let posted = fabric.job().sum(posted)?;
        let intact = match self.operation {
            Operation::Get => me != Rank(0) || target.to_vec::<u8>()? == expected,
            _ if me != peer => true,
            Operation::Add => target.to_vec::<u64>()?.iter().sum::<u64>() == posted,
            Operation::Put | Operation::OwnedPut => target.to_vec::<u8>()? == expected,
        };
        if !intact {
            return Err(Problem::failed(format_args!(
                "the data of {size}-byte requests arrived wrong"
            )));
        }
        [source, target, times].into_iter().try_for_each(|buffer| fabric.free(buffer))?;
        Ok(measured)
    }

    /// The seconds for one `memcpy` of a request's bytes, over the same amount of memory.
    pub fn memcpy(&self, repeats: &Repeats) -> Result<Samples> {
        let source = pattern(self.size * u64::from(self.places()));
        let (mut target, size) = (source.clone(), self.size as usize);
        let (_, samples) = repeats.measure(|count| {
            let start = Instant::now();
            for place in (0..self.places() as usize).cycle().take(count as usize) {
                let bytes = place * size..(place + 1) * size;
                black_box(&mut target[bytes.clone()]).copy_from_slice(black_box(&source[bytes]));
            }
            Ok(start.elapsed().as_secs_f64())
        })?;
        Ok(samples)
    }
}
