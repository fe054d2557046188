//! `wavebell bench moe`: dispatch and combine, round after round.

use super::report::{Repeats, Report};
use super::traffic::{count_into, slowest};
use crate::cli::demand::Demand;
use crate::cli::options::JobOptions;
use crate::cli::problem::Result;
use crate::cli::ranks::{Context, Program};
use crate::cli::run::moe::Workload;
use crate::cli::run::moe::layer::{ALL_STEPS, Layer};
use crate::cli::run::summary::Summary;
use clap::Args;
use serde_json::json;
use wavebell::Fabric;
use wavebell_kernels::moe::{EXPERTS_STEP, STEPS};

/// Each operation's name, and the step of its half that sends.
const OPERATIONS: [(&str, usize); 2] = [("dispatch", 0), ("combine", EXPERTS_STEP as usize + 1)];

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    job: JobOptions,
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, ranks: u32) -> Result<()> {
        self.workload.check(ranks)
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        self.workload.demand(ranks)
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let mut fabric = Fabric::connect(context.job.clone(), context.gpu, &context.config)?;
        let mut layer = Layer::new(&mut fabric, &self.workload)?;
        let batch = layer.load(&fabric, 0)?;

        // The first round is counted. Its experts' outputs serve the timed rounds too.
        let mut rows = OPERATIONS.map(|(name, _)| json!({"operation": name}));
        let dispatch = (1 << EXPERTS_STEP) - 1;
        for (row, steps) in rows.iter_mut().zip([dispatch, ALL_STEPS - dispatch]) {
            count_into(row, &mut fabric, |fabric| layer.launch(fabric, steps, 1))?;
        }
        layer.check(&fabric, &batch, 0)?;
        layer.spoil()?;

        let mut runs = Vec::new();
        let (rounds, _) = self.repeats.measure(|rounds| {
            layer.ticks.write(0, &[0; STEPS as usize])?;
            fabric.job().barrier()?;
            layer.launch(&mut fabric, ALL_STEPS - (1 << EXPERTS_STEP), rounds)?;
            let rate = fabric.gpu().clock_rate() as f64 * f64::from(rounds);
            let steps: Vec<f64> = layer.ticks.to_vec()?.iter().map(|&t| t as f64 / rate).collect();
            let seconds = steps.iter().sum::<f64>() * f64::from(rounds);
            runs.push(steps);
            slowest(&fabric, seconds)
        })?;
        layer.check(&fabric, &batch, 0)?;

        let of = |first: usize, count: usize| {
            let sums = runs.iter().map(|steps| steps[first..][..count].iter().sum());
            self.repeats.timed(&sums.collect::<Vec<_>>())
        };
        let mut report = Report::new("moe");
        for (mut row, (_, send)) in rows.into_iter().zip(OPERATIONS) {
            row["rounds"] = rounds.into();
            row["microseconds"] = (1e6 * of(send, 2).median()).into();
            row["send_microseconds"] = (1e6 * of(send, 1).median()).into();
            row["spread_percent"] = of(send, 2).spread().into();
            report.push(row);
        }
        let summary = Summary::gather(&fabric, &context.config)?;
        fabric.close()?;
        Ok(report.finish(&self.job, &summary))
    }
}
