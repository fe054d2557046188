//! `wavebell bench peer-copy`: puts from rank 0 into the next rank's memory.

use super::collective::{check_sizes, item};
use super::report::{Repeats, Report};
use super::stream::elapsed;
use super::sweep::size;
use super::traffic::{Traffic, greatest};
use crate::cli::demand::Demand;
use crate::cli::launch_size::LaunchSize;
use crate::cli::options::JobOptions;
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program, watch};
use crate::cli::run::summary::Summary;
use clap::Args;
use serde_json::{Value, json};
use wavebell::inspect::platform_copy;
use wavebell::{Fabric, Rank};
use wavebell_kernels::peer_copy::{PeerCopy, Work};

#[derive(Args)]
pub struct Arguments {
    /// The bytes of the array [default: 1M,64M]
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', value_parser = size)]
    sizes: Vec<u64>,
    #[command(flatten)]
    launch: LaunchSize,
    #[command(flatten)]
    repeats: Repeats,
    #[command(flatten)]
    job: JobOptions,
}

impl Arguments {
    fn sizes(&self) -> &[u64] {
        if self.sizes.is_empty() { &[1 << 20, 64 << 20] } else { &self.sizes }
    }

    fn measure(&self, fabric: &mut Fabric, bytes: u64) -> Result<Value> {
        let (launch, repeats) = (self.launch.for_copy(fabric.gpu(), bytes), &self.repeats);
        let (me, ranks, len) = (fabric.rank().0, fabric.ranks(), bytes / 4);
        let (to, from) = (fabric.heap().alloc(len)?, fabric.heap().alloc(len)?);
        let times = fabric.alloc(16 * u64::from(launch.blocks(fabric.gpu())))?;
        let mine: Vec<f32> = (0..len).map(|at| item(me.into(), at)).collect();
        from.write(0, &mine)?;
        let run = |fabric: &mut Fabric, calls: u32| {
            let work =
                Work { to: to.sym(), from: from.sym(), times: times.region(), calls: calls.into() };
            let shape = launch.shape(fabric.gpu());
            fabric.job().barrier()?;
            if me != 0 {
                return Ok(());
            }
            watch(fabric.start(PeerCopy, shape.independent(), work)?, || {})
        };

        let mut row = json!({"bytes": bytes});
        let traffic = Traffic::so_far(fabric);
        run(fabric, 1)?;
        traffic.count_into(&mut row, fabric)?;
        // Each repeat of the puts is followed by as many plain copies, so both meet the same load.
        // These go to an array of their own, so that they cannot hide a wrong put.
        let spare = fabric.heap().alloc(len)?;
        let (mut on_gpu, mut ratios) = (None, Vec::new());
        let (calls, samples) = repeats.measure(|calls| {
            run(fabric, calls)?;
            let seconds = elapsed(fabric, &times)?;
            if me == 0 {
                let copied =
                    platform_copy(fabric.context(), (Rank(1 % ranks), &spare), &from, calls)?;
                on_gpu = copied.map(|(_, on_gpu)| on_gpu);
                ratios.extend(copied.map(|(time, _)| time.as_secs_f64() / seconds));
            }
            greatest(fabric, seconds)
        })?;

        if me == 1 % ranks && !to.to_vec()?.into_iter().eq((0..len).map(|at| item(0, at))) {
            return Err(Problem::failed(format_args!("the result of {bytes} bytes is wrong")));
        }
        [to, from, spare].into_iter().try_for_each(|array| fabric.heap().free(array))?;
        fabric.free(times)?;

        row["calls"] = calls.into();
        row["microseconds"] = (1e6 * samples.median()).into();
        row["gb_per_s"] = (1e-9 * bytes as f64 / samples.median()).into();
        row["spread_percent"] = samples.spread().into();
        if let Some(on_gpu) = on_gpu {
            row["memory"] = if on_gpu { "gpu" } else { "host" }.into();
            row["of_memcpy"] = repeats.timed(&ratios).median().into();
        }
        Ok(row)
    }
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, _: u32) -> Result<()> {
        check_sizes(&self.sizes)
    }

    fn demand(&self, _: u32) -> Result<Demand> {
        let size = self.sizes().iter().copied().max().unwrap_or(0);
        Ok(Demand { private: 2 * size, ..Demand::of("--sizes", 3 * size) })
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let mut config = context.config.clone();
        config.peer_memory = true;
        let mut fabric = Fabric::connect(context.job.clone(), context.gpu, &config)?;
        let mut report = Report::new("peer-copy");
        for &bytes in self.sizes() {
            report.push(self.measure(&mut fabric, bytes)?);
        }
        let summary = Summary::gather(&fabric, &config)?;
        fabric.close()?;
        Ok(report.finish(&self.job, &summary))
    }
}
