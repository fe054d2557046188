//! `wavebell run moe`.

mod batch;
pub mod layer;

use super::progress::Progress;
use super::summary::Summary;
use crate::cli::demand::Demand;
use crate::cli::launch_size::LaunchSize;
use crate::cli::options::{JobOptions, number};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program};
use clap::{Args, ValueEnum};
use layer::{ALL_STEPS, Layer};
use serde_json::json;
use std::time::{Duration, Instant};
use wavebell::{Fabric, MoeShape, Rank};
use wavebell_kernels::moe::STEPS;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Routing {
    /// Every token chooses different experts at random
    Uniform,
    /// All tokens choose the same expert, and no other
    OneExpert,
    /// As uniform, but every other rank has no tokens, and the rest any number
    Uneven,
}

/// The layer and its input.
#[derive(Args)]
pub struct Workload {
    /// The tokens of a rank
    #[arg(long, value_name = "N", default_value = "32", value_parser = number::<u32>)]
    pub tokens: u32,
    /// The values in a token
    #[arg(long, value_name = "N", default_value = "512", value_parser = number::<u32>)]
    pub hidden: u32,
    /// The experts of all ranks
    #[arg(long, value_name = "N", default_value = "32", value_parser = number::<u32>)]
    pub experts: u32,
    /// The experts that a token chooses
    #[arg(long, alias = "topk", value_name = "N", default_value = "4", value_parser = number::<u32>)]
    pub top_k: u32,
    /// Dispatch fp8 tokens with a scale for each 128 values, instead of bf16
    #[arg(long)]
    pub fp8: bool,
    /// How tokens choose
    #[arg(long, default_value = "uniform")]
    routing: Routing,
    /// The share of the choices that are dropped (expert -1)
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = number::<u32>)]
    drop: u32,
    /// The most rows that a rank's experts take [default: enough for any routing]
    #[arg(long, value_name = "ROWS", value_parser = number::<u32>)]
    capacity: Option<u32>,
    #[command(flatten)]
    launch: LaunchSize,
}

impl Workload {
    fn shape(&self) -> MoeShape {
        let mut shape = MoeShape::new(self.tokens, self.hidden, self.experts, self.top_k);
        (shape.fp8, shape.capacity) = (self.fp8, self.capacity);
        shape
    }

    pub fn check(&self, ranks: u32) -> Result<()> {
        if self.drop > 100 {
            return Err(Problem::usage("--drop: must be from 0 to 100"));
        }
        Ok(self.shape().check(ranks).map(drop)?)
    }

    /// A token and a row of the experts each lie in several places on their way.
    pub fn demand(&self, ranks: u32) -> Result<Demand> {
        let (rows, tokens) = (u64::from(self.shape().check(ranks)?), u64::from(self.tokens));
        let (hidden, pairs) = (u64::from(self.hidden), tokens * u64::from(self.top_k));
        let messages = 2 * u64::from(ranks) * (tokens * 2 * hidden + 4 * pairs);
        let buffers = messages + (3 * rows + pairs + 2 * tokens) * 2 * hidden + 16 * pairs;
        let flags =
            if self.capacity.is_some() { "--capacity, --hidden" } else { "--tokens, --hidden" };
        Ok(Demand { private: 12 * tokens * hidden + 12 * pairs, ..Demand::of(flags, buffers) })
    }

    pub fn format(&self) -> &'static str {
        if self.fp8 { "fp8" } else { "bf16" }
    }
}

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    /// Rounds, each with new tokens in the same buffers
    #[arg(long, value_name = "N", default_value = "3", value_parser = number::<u32>)]
    rounds: u32,
    /// Give each half of dispatch and of combine a launch of its own
    #[arg(long)]
    split: bool,
    #[command(flatten)]
    job: JobOptions,
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, ranks: u32) -> Result<()> {
        if self.rounds == 0 {
            return Err(Problem::usage("--rounds: must be at least 1"));
        }
        self.workload.check(ranks)
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        self.workload.demand(ranks)
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let mut fabric = Fabric::connect(context.job.clone(), context.gpu, &context.config)?;
        let mut layer = Layer::new(&mut fabric, &self.workload)?;
        let launches = match self.split {
            true => (0..STEPS).map(|step| 1 << step).collect(),
            false => vec![ALL_STEPS],
        };
        let (mut progress, mut time) = (Progress::new(fabric.rank() == Rank(0)), Duration::ZERO);
        progress.begin("rounds", self.rounds.into());
        for round in 0..self.rounds {
            let batch = layer.load(&fabric, round)?;
            layer.spoil()?;
            let start = Instant::now();
            launches.iter().try_for_each(|&steps| layer.launch(&mut fabric, steps, 1))?;
            time += start.elapsed();
            layer.check(&fabric, &batch, round)?;
            progress.reach(round.into());
        }
        let summary = Summary::gather(&fabric, &context.config)?;
        fabric.close()?;

        let Workload { tokens, hidden, experts, top_k, .. } = self.workload;
        let (format, rounds, seconds) = (self.workload.format(), self.rounds, time.as_secs_f64());
        if self.job.json {
            return Ok(vec![summary.json(json!({
                "example": "moe", "tokens": tokens, "hidden": hidden, "experts": experts,
                "top_k": top_k, "format": format, "rounds": rounds, "verified": true,
                "seconds": seconds,
            }))]);
        }
        let results = format!(
            "moe: {rounds} rounds of {tokens} {format} tokens a rank, hidden {hidden}, \
             top-{top_k} of {experts} experts, verified, in {seconds:.3} s"
        );
        Ok(vec![results, summary.to_string()])
    }
}
