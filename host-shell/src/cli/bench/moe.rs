//! `wavebell bench moe`: dispatch and combine, call after call.

use super::report::{Repeats, Report};
use super::traffic::{Traffic, greatest};
use crate::cli::demand::Demand;
use crate::cli::options::JobOptions;
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program, watch_context};
use crate::cli::run::moe::layer::Layer;
use crate::cli::run::moe::workload::Flags;
use crate::cli::run::summary::Summary;
use clap::Args;
use serde_json::json;
use wavebell::moe::Phases;
use wavebell::{Shape, Symmetric};
use wavebell_kernels::experts::AddClock;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    job: JobOptions,
}

/// Adds up the time of launches by the device's clock, with the gaps between them.
struct Stopwatch<'a> {
    context: &'a wavebell::Context,
    /// The sums of the clock's readings at the starts and at the stops.
    sums: Symmetric<u64>,
}

impl Stopwatch<'_> {
    fn time(&self, launches: impl FnOnce() -> Result<()>) -> Result<()> {
        let read_clock = |word| -> Result<()> {
            let word = self.sums.sym().at(word).map_err(Problem::failed)?;
            Ok(self.context.launch(AddClock, Shape::new(1, 1), word, None)?)
        };
        read_clock(0)?;
        launches()?;
        read_clock(1)
    }

    /// Waits for the launches, and returns the seconds since the last call.
    fn take(&self) -> Result<f64> {
        watch_context(self.context)?;
        let sums = self.sums.to_vec()?;
        self.sums.write(0, &[0; 2])?;
        Ok(sums[1].wrapping_sub(sums[0]) as f64 / self.context.gpu().clock_rate() as f64)
    }
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, ranks: u32) -> Result<()> {
        self.flags.workload(ranks, false).map(drop)
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        self.flags.workload(ranks, false)?.demand(&self.job)
    }

    fn run(&self, rank: &Context<'_>) -> Result<Vec<String>> {
        let workload = self.flags.workload(rank.job.size(), false)?;
        let fabric = self.flags.connect(rank)?;
        let (context, job) = (fabric.context(), fabric.job());
        let mut layer = Layer::new(context, &workload)?;
        let (batch, plan) = (layer.load(0)?, layer.plan);
        let least_rows = job.sum(layer.least_network_rows(&batch))? as f64 / f64::from(job.size());
        let stopwatch = Stopwatch { context, sums: context.heap().alloc(2)? };

        let mut report = Report::new("moe");
        let operations: [(_, _, fn(&Layer<'_>, _) -> _); 2] = [
            ("dispatch", plan.value_bytes() + plan.scale_bytes(), |layer, phases| {
                layer.dispatch(phases)
            }),
            ("combine", 2 * plan.hidden(), |layer, phases| layer.combine(phases)),
        ];
        for (name, row_bytes, call) in operations {
            let mut row = json!({"operation": name});
            let traffic = Traffic::so_far(&fabric);
            call(&layer, Phases::Both)?;
            watch_context(context)?;
            traffic.count_into(&mut row, &fabric)?;
            row["bound_bytes"] = (least_rows * f64::from(row_bytes)).into();
            layer.spoil()?;
            let (rounds, times) = self.repeats.measure(|rounds| {
                job.barrier()?;
                stopwatch.time(|| (0..rounds).try_for_each(|_| call(&layer, Phases::Both)))?;
                greatest(&fabric, stopwatch.take()?)
            })?;
            row["rounds"] = rounds.into();
            row["microseconds"] = (1e6 * times.median()).into();
            // A call that streams has no send of its own.
            row["send_microseconds"] = json!(null);
            if plan.steps() == 1 {
                for _ in 0..rounds {
                    stopwatch.time(|| call(&layer, Phases::Send))?;
                    call(&layer, Phases::Receive)?;
                }
                row["send_microseconds"] = (1e6 * stopwatch.take()? / f64::from(rounds)).into();
            }
            row["spread_percent"] = times.spread().into();
            report.push(row);
            if name == "dispatch" {
                layer.experts()?;
            }
        }
        layer.check(&batch, 0)?;
        let summary = Summary::gather(&fabric, &rank.config)?;
        fabric.close()?;
        Ok(report.finish(&self.job, &summary))
    }
}
