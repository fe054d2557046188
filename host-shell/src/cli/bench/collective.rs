//! The benchmarks of collectives, on arrays of f32. Sizes and bandwidths mean what they do in nccl-tests.

use super::report::{Repeats, Report};
use super::stream::elapsed;
use super::sweep::size;
use super::traffic::{Traffic, greatest};
use crate::cli::demand::Demand;
use crate::cli::launch_size::LaunchSize;
use crate::cli::options::{JobOptions, ReduceFlag};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program, watch};
use crate::cli::run::summary::Summary;
use clap::Args;
use serde_json::{Value, json};
use wavebell::layout::{Element, Op};
use wavebell::{Collective, Fabric, Gpu, GpuKind, Rank, Reduce, SdmaEngine, Shape, Team};
use wavebell_kernels::stream::{CollectiveArgs, StreamCollective, StreamSdma};

const DEFAULT_SIZES: [u64; 4] = [8, 4 << 10, 256 << 10, 4 << 20];

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    launch: LaunchSize,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Args)]
pub struct Sized {
    /// The bytes of a rank's larger array [default: 8,4K,256K,4M]
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', value_parser = size)]
    sizes: Vec<u64>,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Reduced {
    /// Whether each host sums first [default: ordered for allreduce, and early for reduce-scatter]
    #[arg(long, value_name = "ORDER")]
    reduce: Option<ReduceFlag>,
    #[command(flatten)]
    sized: Sized,
}

#[derive(Args)]
pub struct Copied {
    /// Let the copy engines move the data, within one host. All but AMD's GPUs get the soft engine
    #[arg(long, conflicts_with_all = ["blocks", "threads"])]
    sdma: bool,
    #[command(flatten)]
    sized: Sized,
}

pub struct Bench<'a> {
    name: &'static str,
    collective: Collective,
    sizes: &'a [u64],
    reduce: Reduce,
    by_sdma: bool,
    common: &'a Common,
}

impl Common {
    pub fn barrier(&self) -> Bench<'_> {
        let (name, collective) = ("barrier", Collective::Barrier);
        Bench {
            name,
            collective,
            sizes: &[0],
            reduce: Reduce::Ordered,
            by_sdma: false,
            common: self,
        }
    }
}

impl Sized {
    pub fn bench(&self, name: &'static str, collective: Collective) -> Bench<'_> {
        let sizes = if self.sizes.is_empty() { &DEFAULT_SIZES } else { &self.sizes[..] };
        Bench { name, collective, sizes, ..self.common.barrier() }
    }
}

impl Reduced {
    pub fn bench(
        &self,
        name: &'static str,
        collective: fn(Op, Element) -> Collective,
        default: Reduce,
    ) -> Bench<'_> {
        let reduce = self.reduce.map_or(default, ReduceFlag::value);
        Bench { reduce, ..self.sized.bench(name, collective(Op::Sum, Element::F32)) }
    }
}

impl Copied {
    pub fn bench(&self, name: &'static str, collective: Collective) -> Bench<'_> {
        Bench { by_sdma: self.sdma, ..self.sized.bench(name, collective) }
    }
}

/// Item `at` of a rank's array. Sums of these are rounded, so their order matters.
pub fn item(rank: u64, at: u64) -> f32 {
    (at % 1021 + 1) as f32 / (3 + rank) as f32
}

/// How many ranks each host has, where only peer memory makes a host.
fn hosts(fabric: &Fabric) -> Vec<u64> {
    let (job, is_mapped) = (fabric.job(), fabric.context().config().peer_memory);
    let mut sizes = vec![0; job.size() as usize];
    for rank in (0..job.size()).map(Rank) {
        let first = if is_mapped { job.placement().ranks_of(job.host_of(rank))[0] } else { rank };
        sizes[first.index()] += 1;
    }
    sizes.retain(|&size| size != 0);
    sizes
}

impl Bench<'_> {
    /// The items of `to` and of `from`. A size is rounded down to whole parts, but not to none.
    fn lengths(&self, bytes: u64, ranks: u64) -> (u64, u64) {
        let part = (bytes / 4 / ranks).max(1);
        match self.collective {
            Collective::AllGather => (ranks * part, part),
            Collective::ReduceScatter(..) => (part, ranks * part),
            Collective::AllToAll => (ranks * part, ranks * part),
            _ => (bytes / 4, bytes / 4),
        }
    }

    /// Item `at` of the result on rank `me`, where `to` has `len` items.
    fn expected(&self, team: Team, me: u64, len: u64, at: u64) -> f32 {
        let ranks = u64::from(team.size());
        let group = if self.reduce == Reduce::Early { u64::from(team.host_size()) } else { 1 };
        let sum_of_group =
            |first, at| (first..first + group).map(|rank| item(rank, at)).sum::<f32>();
        let sum =
            |at| (0..ranks).step_by(group as usize).map(|first| sum_of_group(first, at)).sum();
        let part = (len / ranks).max(1);
        match self.collective {
            Collective::AllReduce(..) => sum(at),
            Collective::ReduceScatter(..) => sum(me * len + at),
            Collective::AllGather => item(at / part, at % part),
            Collective::AllToAll => item(at / part, me * part + at % part),
            _ => item(0, at),
        }
    }

    /// The bus bandwidth over the algorithm's, and the least mean share of the size that a NIC sends.
    fn factors(&self, hosts: &[u64]) -> (f64, f64) {
        let ranks = hosts.iter().sum::<u64>() as f64;
        let (others, other_hosts) = ((ranks - 1.0) / ranks, (hosts.len() as f64 - 1.0) / ranks);
        match self.collective {
            Collective::AllReduce(..) => (2.0 * others, 2.0 * other_hosts),
            Collective::AllToAll => {
                (others, 1.0 - hosts.iter().map(|&size| (size as f64 / ranks).powi(2)).sum::<f64>())
            }
            Collective::Broadcast(_) => (1.0, other_hosts),
            _ => (others, other_hosts),
        }
    }

    fn shape(&self, gpu: &Gpu) -> Shape {
        if self.by_sdma { Shape::new(1, gpu.wave_width()) } else { self.common.launch.shape(gpu) }
    }

    fn measure(&self, fabric: &mut Fabric, team: Team, size: u64) -> Result<Value> {
        let me = u64::from(fabric.rank().0);
        let (to_len, from_len) = self.lengths(size, fabric.ranks().into());
        let (to, from) = (fabric.heap().alloc::<f32>(to_len)?, fabric.heap().alloc(from_len)?);
        let times = fabric.alloc(16 * u64::from(team.channels()))?;
        from.write(0, &(0..from_len).map(|at| item(me, at)).collect::<Vec<_>>())?;
        let run = |fabric: &mut Fabric, calls: u32| {
            let mut args =
                CollectiveArgs::new(team, self.collective, to.sym().cast(), from.sym().cast());
            (args.times, args.calls) = (times.region(), calls);
            let shape = self.shape(fabric.gpu());
            fabric.job().barrier()?;
            match self.by_sdma {
                true => watch(fabric.start(StreamSdma, shape, args)?, || {}),
                false => watch(fabric.start(StreamCollective, shape, args)?, || {}),
            }
        };

        let bytes = 4 * to_len.max(from_len);
        let mut row = json!({"bytes": bytes});
        let traffic = Traffic::so_far(fabric);
        run(fabric, 1)?;
        traffic.count_into(&mut row, fabric)?;
        let (calls, samples) = self.common.repeats.measure(|calls| {
            run(fabric, calls)?;
            greatest(fabric, elapsed(fabric, &times)?)
        })?;
        if !to.to_vec()?.into_iter().eq((0..to_len).map(|at| self.expected(team, me, to_len, at))) {
            return Err(Problem::failed(format_args!("the result of {bytes} bytes is wrong")));
        }
        [to, from].into_iter().try_for_each(|array| fabric.heap().free(array))?;
        fabric.free(times)?;

        let (rate, (bus, bound)) =
            (1e-9 * bytes as f64 / samples.median(), self.factors(&hosts(fabric)));
        row["bound_bytes"] = (bound * bytes as f64).into();
        row["calls"] = calls.into();
        row["microseconds"] = (1e6 * samples.median()).into();
        // The first name is the older one.
        (row["gb_per_s"], row["algbw"], row["busbw"]) =
            (rate.into(), rate.into(), (bus * rate).into());
        row["spread_percent"] = samples.spread().into();
        Ok(row)
    }
}

/// Refuses a size that is no whole array of f32.
pub fn check_sizes(sizes: &[u64]) -> Result<()> {
    if sizes.iter().any(|size| size % 4 != 0) {
        return Err(Problem::usage("--sizes: an array of f32 has a multiple of 4 bytes"));
    }
    Ok(())
}

impl Program for Bench<'_> {
    fn options(&self) -> &JobOptions {
        &self.common.job
    }

    fn check(&self, _: u32) -> Result<()> {
        check_sizes(self.sizes)
    }

    fn demand(&self, _: u32) -> Result<Demand> {
        let size = self.sizes.iter().copied().max().unwrap_or(0);
        Ok(Demand { private: 2 * size, ..Demand::of("--sizes", 2 * size) })
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let mut config = context.config.clone();
        config.connections = wavebell::Connections::Remote;
        let mut fabric = Fabric::connect(context.job.clone(), context.gpu, &config)?;
        if self.by_sdma {
            if hosts(&fabric).len() > 1 {
                return Err(Problem::usage(
                    "--sdma: it needs --peer-memory, and all ranks on one host",
                ));
            }
            let is_amd = context.gpu.kind() == GpuKind::Amd;
            let engine = if is_amd { SdmaEngine::Hardware } else { SdmaEngine::Soft };
            fabric.context().open_sdma_links(engine, 128)?;
        }
        let all: Vec<Rank> = (0..fabric.ranks()).map(Rank).collect();
        let channels = if self.by_sdma { 1 } else { self.common.launch.blocks(context.gpu) };
        let team = fabric.heap().team_with(&all, channels, self.reduce)?.handle();
        let mut report = Report::new(self.name);
        for &size in self.sizes {
            report.push(self.measure(&mut fabric, team, size)?);
        }
        let summary = Summary::gather(&fabric, &context.config)?;
        fabric.close()?;
        Ok(report.finish(&self.common.job, &summary))
    }
}
