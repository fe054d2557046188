//! `wavebell bench halo`: what a step of `run halo` costs.

use super::report::Report;
use crate::cli::demand::Demand;
use crate::cli::options::JobOptions;
use crate::cli::problem::Result;
use crate::cli::ranks::{Context, Program};
use crate::cli::run::halo::Arguments;
use serde_json::json;

pub struct Halo(pub Arguments);

impl Program for Halo {
    fn options(&self) -> &JobOptions {
        self.0.options()
    }

    fn check(&self, ranks: u32) -> Result<()> {
        self.0.check(ranks)
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        self.0.demand(ranks)
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let outcome = self.0.execute(context)?;
        // The first step warms up, unless it is the only one.
        let timed = &outcome.steps[usize::from(outcome.steps.len() > 1)..];
        let microseconds = |phase: usize| {
            let seconds = timed.iter().map(|step| step[phase].as_secs_f64());
            1e6 * super::report::Samples::new(seconds.collect()).median()
        };
        let each_step = |count: u64| count as f64 / outcome.steps.len() as f64;
        let mut report = Report::new("halo");
        report.push(json!({
            "grid": outcome.grid,
            "lattice": outcome.lattice,
            "bytes_per_step": outcome.bytes,
            "exchange_and_interior_us": microseconds(0),
            "boundary_us": microseconds(1),
            "wqes_per_step": outcome.summary.posts().map(|(wqes, _)| each_step(wqes)),
            "doorbells_per_step": outcome.summary.posts().map(|(_, rings)| each_step(rings)),
        }));
        Ok(report.finish(self.options(), &outcome.summary))
    }
}
