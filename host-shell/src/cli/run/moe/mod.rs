//! `wavebell run moe`.

mod batch;
mod file;
pub mod layer;
pub mod workload;

use super::progress::Progress;
use super::summary::Summary;
use crate::cli::demand::Demand;
use crate::cli::options::{JobOptions, number};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program, watch_context};
use clap::Args;
use layer::Layer;
use serde_json::json;
use std::time::{Duration, Instant};
use wavebell::moe::Phases;
use wavebell::{MoeShape, Rank};
use workload::Flags;

const DEFAULT_ROUNDS: u32 = 3;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Rounds, each with new tokens in the same buffers, unless a routing file gives them [default: 3]
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    rounds: Option<u32>,
    /// Give the send and the receive of dispatch and of combine a launch each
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
        if self.rounds == Some(0) {
            return Err(Problem::usage("--rounds: must be at least 1"));
        }
        self.flags.workload(ranks, self.split).map(drop)
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        self.flags.workload(ranks, self.split)?.demand(&self.job)
    }

    fn run(&self, rank: &Context<'_>) -> Result<Vec<String>> {
        let workload = self.flags.workload(rank.job.size(), self.split)?;
        let fabric = self.flags.connect(rank)?;
        let mut layer = Layer::new(fabric.context(), &workload)?;
        let phases: &[_] =
            if self.split { &[Phases::Send, Phases::Receive] } else { &[Phases::Both] };
        let rounds = self.rounds.or(workload.rounds()).unwrap_or(DEFAULT_ROUNDS);
        let (mut progress, mut time) = (Progress::new(fabric.rank() == Rank(0)), Duration::ZERO);
        progress.begin("rounds", rounds.into());
        for round in 0..rounds {
            let batch = layer.load(round)?;
            layer.spoil()?;
            let start = Instant::now();
            phases.iter().try_for_each(|&phases| layer.dispatch(phases))?;
            layer.experts()?;
            phases.iter().try_for_each(|&phases| layer.combine(phases))?;
            watch_context(fabric.context())?;
            time += start.elapsed();
            layer.check(&batch, round)?;
            progress.reach(round.into());
        }
        let (summary, plan, buffer_bytes) =
            (Summary::gather(&fabric, &rank.config)?, layer.plan, layer.buffer.bytes());
        fabric.close()?;

        let MoeShape { tokens, hidden, experts, top_k, .. } = workload.shape;
        let ([format, layout, reduce], seconds) = (self.flags.names(), time.as_secs_f64());
        let [forwards_dispatch, forwards_combine] = plan.forwards();
        if self.job.json {
            return Ok(vec![summary.json(json!({
                "example": "moe", "tokens": tokens, "hidden": hidden, "experts": experts,
                "top_k": top_k, "format": format, "layout": layout, "reduce": reduce,
                "forwards_dispatch": forwards_dispatch, "forwards_combine": forwards_combine,
                "buffer_bytes": buffer_bytes, "steps": plan.steps(), "rounds": rounds,
                "verified": true, "seconds": seconds,
            }))]);
        }
        let results = format!(
            "moe: {rounds} rounds of {tokens} {format} tokens a rank, hidden {hidden}, top-{top_k} of \
             {experts} experts, {layout} layout, {reduce} sum, verified, in {seconds:.3} s"
        );
        Ok(vec![results, summary.to_string()])
    }
}
