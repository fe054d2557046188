//! `wavebell bench pack`: packing a vector, beside the platform's own copy of as many bytes.

use super::report::{Repeats, Report};
use super::stream::pattern;
use super::sweep::size;
use super::vector;
use crate::cli::demand::Demand;
use crate::cli::options::JobOptions;
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program};
use crate::cli::run::summary::Summary;
use clap::Args;
use serde_json::{Value, json};
use wavebell::layout::{Store, Transfer};
use wavebell::{Fabric, Gpu, GpuKind, Rank};

#[derive(Args)]
pub struct Arguments {
    /// The bytes in a run, which is followed by a gap as long
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', default_value = "16,64,96,1K,64K", value_parser = size)]
    runs: Vec<u64>,
    /// The packed bytes
    #[arg(long, value_name = "BYTES", default_value = "64M", value_parser = size)]
    bytes: u64,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    job: JobOptions,
}

impl Arguments {
    fn measure(&self, gpu: &Gpu, laid_out: &[u8], run: u64) -> Result<Value> {
        let flat = vector::layout(run, self.bytes)?;
        let mut packed = vec![0u8; flat.size() as usize];
        let store = if gpu.kind() == GpuKind::Cpu { Store::on_host } else { Store::on_gpu };
        let (to, from) = (store(gpu, &packed)?, store(gpu, laid_out)?);
        let transfer = Transfer::pack(&to, &from, &flat);

        let mut ratios = Vec::new();
        let (_, samples) = self.repeats.measure(|calls| {
            let [copies, packs] = transfer.time_beside_copy(calls)?.map(|time| time.as_secs_f64());
            ratios.push(copies / packs);
            Ok(packs)
        })?;
        to.read(0, &mut packed)?;
        let mut runs = packed.chunks(run as usize).zip(laid_out.chunks(run as usize).step_by(2));
        if runs.any(|(found, expected)| found != expected) {
            return Err(Problem::failed(format_args!("runs of {run} bytes were packed wrong")));
        }
        Ok(json!({
            "run_bytes": run,
            "bytes": flat.size(),
            "gb_per_s": 1e-9 * flat.size() as f64 / samples.median(),
            "spread_percent": samples.spread(),
            "of_copy": self.repeats.timed(&ratios).median(),
        }))
    }
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, _: u32) -> Result<()> {
        vector::check(&self.runs, self.bytes)
    }

    fn demand(&self, _: u32) -> Result<Demand> {
        Ok(Demand { once: 6 * self.bytes, ..Demand::of("--bytes", 0) })
    }

    /// Rank 0 packs, and the others wait.
    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let fabric = Fabric::connect(context.job.clone(), context.gpu, &context.config)?;
        let mut report = Report::new("pack");
        let laid_out = (fabric.rank() == Rank(0)).then(|| pattern(2 * self.bytes));
        for &run in &self.runs {
            if let Some(laid_out) = &laid_out {
                report.push(self.measure(context.gpu, laid_out, run)?);
            }
            fabric.job().barrier()?;
        }
        let summary = Summary::gather(&fabric, &context.config)?;
        fabric.close()?;
        Ok(report.finish(&self.job, &summary))
    }
}
