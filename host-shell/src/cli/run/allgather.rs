//! `wavebell run allgather`.

use super::input::Input;
use super::output::Output;
use super::progress::Progress;
use super::summary::Summary;
use crate::cli::demand::Demand;
use crate::cli::options::{self, JobOptions};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program, watch};
use clap::Args;
use serde_json::json;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use wavebell::{Buffer, Fabric, Gpu, GpuKind, Rank, Shape};
use wavebell_core::MAX_MESSAGE;
use wavebell_kernels::allgather::{self, AllGather};
use xxhash_rust::xxh3::Xxh3Default;

/// Files are read and written in pieces of this size.
const PIECE: u64 = 1 << 20;
/// A signal follows at most this many chunks, and as few as make up this many bytes.
const BATCH_CHUNKS: u64 = 64;
const BATCH_BYTES: u64 = 4 << 20;

#[derive(Args)]
pub struct Arguments {
    /// The file to gather [default: 1 MiB of seeded data for each rank]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Where rank R writes what it ends up with, as rank-R.bin
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The most bytes in one request
    #[arg(long, value_name = "BYTES", default_value = "65536", value_parser = options::bytes)]
    chunk: u64,
    #[command(flatten)]
    job: JobOptions,
}

/// Calls `visit` with each piece of `range`, and returns a hash of what it left in them.
fn hash_pieces(
    range: Range<u64>,
    mut visit: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<u128> {
    let mut hash = Xxh3Default::new();
    let mut piece = vec![0; PIECE.min(range.end - range.start) as usize];
    for offset in range.clone().step_by(PIECE as usize) {
        let piece = &mut piece[..PIECE.min(range.end - offset) as usize];
        visit(offset, piece)?;
        hash.update(piece);
    }
    Ok(hash.digest128())
}

/// Blocks, and threads in each: several waves share every queue pair.
fn blocks_and_threads(gpu: &Gpu) -> (u32, u32) {
    if gpu.kind() == GpuKind::Cpu { (1, 2) } else { (2, 2 * gpu.wave_width()) }
}

impl Arguments {
    fn kernel_args(
        &self,
        context: &Context<'_>,
        data: &Buffer,
        signals: &Buffer,
    ) -> allgather::Args {
        let (total, chunk) = (data.len(), self.chunk.min(MAX_MESSAGE));
        let share = total.div_ceil(context.job.size().into());
        // Every queue pair gets a part of the share. A batch does not depend on the GPU, since
        // the ranks must agree on it.
        let spread = share / chunk / (4 * u64::from(context.config.qps));
        let batch = chunk * spread.min(BATCH_CHUNKS).min(BATCH_BYTES / chunk).max(1);
        allgather::Args {
            data: data.region(),
            signals: signals.region(),
            total,
            share,
            chunk,
            batch,
        }
    }

    fn exchange(
        fabric: &mut Fabric,
        args: allgather::Args,
        signals: &Buffer,
        progress: &mut Progress,
    ) -> Result<Duration> {
        let (me, ranks) = (fabric.rank(), fabric.ranks());
        let qps = (signals.len() / 8) as u32 / ranks;
        let others = (0..ranks).map(Rank).filter(|&rank| rank != me);
        let expected =
            others.flat_map(|rank| (0..qps).map(move |index| args.signals_from(rank, index, qps)));
        progress.begin("exchanging", expected.sum());
        let ((blocks, threads), start) = (blocks_and_threads(fabric.gpu()), Instant::now());
        let running = fabric.start(AllGather, Shape::new(blocks, threads), args)?;
        watch(running, || progress.reach(signals.to_vec::<u64>().iter().flatten().sum()))?;
        Ok(start.elapsed())
    }
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, ranks: u32) -> Result<()> {
        if self.chunk == 0 {
            return Err(Problem::usage("--chunk: must be at least 1"));
        }
        Input::open(self.input.as_deref(), ranks)?;
        let identity = |path: &Option<PathBuf>| {
            path.as_ref()?.metadata().ok().map(|file| (file.dev(), file.ino()))
        };
        if identity(&self.input).is_some_and(|input| identity(&self.job.trace) == Some(input)) {
            return Err(Problem::usage("--trace: it is the input, which would be lost"));
        }
        self.output.iter().try_for_each(|folder| Output::create(folder, Rank(0)).map(drop))
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        Ok(Demand::of("--input", Input::open(self.input.as_deref(), ranks)?.len))
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let job = &context.job;
        let (me, ranks) = (job.rank(), job.size());
        let input = Input::open(self.input.as_deref(), ranks)?;
        let mut output =
            self.output.as_deref().map(|folder| Output::create(folder, me)).transpose()?;
        let mut progress = Progress::new(me == Rank(0));

        let mut fabric = Fabric::connect(job.clone(), context.gpu, &context.config)?;
        let data = fabric.alloc(input.len)?;
        let signals = fabric.alloc(8 * u64::from(ranks * context.config.qps))?;
        let args = self.kernel_args(context, &data, &signals);

        let mine = args.share_of(me);
        progress.begin("reading", mine.end - mine.start);
        let hash = hash_pieces(mine.clone(), |offset, piece| {
            progress.reach(offset - mine.start);
            input.read(offset, piece)?;
            Ok(data.write(offset, piece)?)
        })?;
        // This is also the barrier after which every rank is ready.
        let brought = [hash, input.len.into(), self.chunk.into()];
        let all: Vec<[u128; 3]> =
            bytemuck::pod_collect_to_vec(&job.all_gather(bytemuck::bytes_of(&brought))?);
        if let Some(rank) = all.iter().position(|theirs| theirs[1..] != all[0][1..]) {
            return Err(Problem::usage(format_args!(
                "ranks 0 and {rank} differ in --chunk or in the size of --input"
            )));
        }

        let time = Self::exchange(&mut fabric, args, &signals, &mut progress)?;

        progress.begin(if output.is_some() { "writing" } else { "checking" }, input.len);
        for (rank, [expected, ..]) in (0..).map(Rank).zip(all) {
            let found = hash_pieces(args.share_of(rank), |offset, piece| {
                progress.reach(offset);
                data.read(offset, piece)?;
                output.as_mut().map_or(Ok(()), |output| output.append(piece))
            })?;
            if found != expected {
                return Err(Problem::failed(format_args!(
                    "the share of rank {rank} arrived changed"
                )));
            }
        }
        let summary = Summary::gather(&fabric, &context.config)?;
        // No file gets its name before every rank has verified its own.
        fabric.close()?;
        output.map(Output::commit).transpose()?;

        let (bytes, seconds) = (input.len, time.as_secs_f64());
        Ok(if self.job.json {
            vec![summary.json(json!({"example": "allgather", "bytes": bytes, "verified": true, "seconds": seconds}))]
        } else {
            vec![
                format!(
                    "allgather: {bytes} bytes on each of {ranks} ranks, verified, in {seconds:.3} s"
                ),
                summary.to_string(),
            ]
        })
    }
}
