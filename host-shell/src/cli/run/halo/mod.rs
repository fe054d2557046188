//! `wavebell run halo`, and with other figures `wavebell bench halo`.

mod reference;

use super::summary::Summary;
use crate::cli::demand::Demand;
use crate::cli::options::{JobOptions, number};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::{Context, Program, watch};
use clap::{Args, value_parser};
use reference::Whole;
use serde_json::json;
use std::time::{Duration, Instant};
use wavebell::halo::{Lattice, Plan};
use wavebell::job::grid::{self, Grid, Mapping};
use wavebell::job::{Job, MAX_LOCAL_RANKS, Placement};
use wavebell::layout::{Store, Transfer};
use wavebell::{Buffer, Fabric, GpuKind, Rank, Shape};
use wavebell_kernels::halo::{self, Stencil};
use xxhash_rust::xxh3::xxh3_128;

/// The local lattice, as far as the grid has axes.
const DEFAULT_LATTICE: [u32; 6] = [8, 6, 4, 4, 3, 3];
/// The most words of the whole lattice, which one process holds twice, and of a rank's field.
const MOST_WORDS: u64 = 1 << 28;
const MOST_STEPS: u64 = 1 << 24;

#[derive(Clone)]
struct Extents(Vec<u16>);

fn extents(text: &str) -> Result<Extents, String> {
    let extents: Result<_, _> = text.split(['x', 'X']).map(str::parse).collect();
    extents.map(Extents).map_err(|_| "write extents of up to 65535 as in 16x16x8x8".into())
}

#[derive(Args, Clone)]
pub struct Arguments {
    /// The ranks along each axis, as in 2x2x1x2 [default: the ranks, factored]
    #[arg(long, value_name = "EXTENTS")]
    grid: Option<grid::Shape>,
    /// The sites of one rank along each axis [default: 8x6x4x4]
    #[arg(long, value_name = "EXTENTS", value_parser = extents)]
    lattice: Option<Extents>,
    /// The bytes of a site
    #[arg(long, value_name = "BYTES", default_value = "96", value_parser = number::<u32>)]
    site_bytes: u32,
    /// The halo's width in sites, which is the stencil's reach
    #[arg(long, value_name = "SITES", default_value = "1", value_parser = number::<u32>)]
    width: u32,
    /// Exchange corners and edges too, for a stencil that takes the diagonals
    #[arg(long)]
    corners: bool,
    /// How many steps to take
    #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u64).range(1..=MOST_STEPS))]
    steps: u64,
    /// The axes that do not wrap around, counted from 0, as in 0,3
    #[arg(long, value_name = "AXES", value_delimiter = ',', value_parser = number::<usize>)]
    open: Vec<usize>,
    #[command(flatten)]
    job: JobOptions,
}

/// The grid and the lattice that the flags give, for some placement of the ranks.
struct Setup {
    grid: Grid,
    local: Vec<u32>,
    lattice: Lattice,
    whole: Whole,
}

/// What a job has done, and verified.
pub struct Outcome {
    pub grid: String,
    pub lattice: String,
    /// The bytes that all ranks send in a step.
    pub bytes: u64,
    /// This rank's time for both phases of each step.
    pub steps: Vec<[Duration; 2]>,
    pub summary: Summary,
}

impl Arguments {
    /// Without `--ranks` or a launcher, a grid says how many ranks to start.
    pub fn with_ranks_of_grid(&self) -> Result<Self> {
        let of_grid = self.grid.as_ref().filter(|_| !Job::launched()).map(grid::Shape::size);
        if let Some(ranks) = of_grid.filter(|&ranks| ranks > MAX_LOCAL_RANKS) {
            return Err(Problem::usage(format_args!(
                "--grid: has {ranks} ranks, and at most {MAX_LOCAL_RANKS} can be started"
            )));
        }
        let mut arguments = self.clone();
        arguments.job.ranks = self.job.ranks.or(of_grid);
        Ok(arguments)
    }

    fn setup(&self, placement: &Placement) -> Result<Setup> {
        let axes = self.lattice.as_ref().map_or(4, |Extents(extents)| extents.len());
        let factored = || grid::Shape::factored(placement.size(), axes.min(grid::MAX_DIMENSIONS));
        let shape =
            crate::cli::grid::opened(self.grid.clone().map_or_else(factored, Ok)?, &self.open)?;
        let grid = Grid::new(shape.clone(), placement, Mapping::HostAware)?;
        let grid = grid.with_nics(self.job.config().nics, self.job.config().qps)?;
        let local: Vec<u32> = match &self.lattice {
            Some(Extents(extents)) => extents.iter().map(|&extent| extent.into()).collect(),
            None => DEFAULT_LATTICE[..shape.dimensions()].into(),
        };
        let lattice = Lattice::new(&local, self.site_bytes, self.width)?;
        let lattice = if self.corners { lattice.with_corners() } else { lattice };
        if local.len() != shape.dimensions() {
            let axes = local.len();
            return Err(Problem::usage(format_args!(
                "--lattice: has {axes} axes, but the grid is {shape}"
            )));
        }
        let word_bytes = if self.site_bytes.is_multiple_of(4) { 4 } else { 1 };
        let all = lattice.sites()?.size().saturating_mul(shape.size().into());
        if all.max(lattice.field_len()) / word_bytes > MOST_WORDS {
            return Err(Problem::usage(format_args!(
                "--lattice, --site-bytes: the whole lattice, or a rank's with its halo, has over \
                 {MOST_WORDS} words, too many for one process to check"
            )));
        }
        let whole = Whole {
            extents: local.iter().zip(shape.extents()).map(|(a, b)| (a * b) as usize).collect(),
            periodic: shape.periodic().into(),
            words: self.site_bytes as usize / word_bytes as usize,
            word_bytes: word_bytes as usize,
            width: self.width as usize,
            corners: self.corners,
        };
        Ok(Setup { grid, local, lattice, whole })
    }

    /// Takes the steps, from the first field to the second and back.
    fn take_steps(
        &self,
        fabric: &mut Fabric,
        setup: &Setup,
        plan: &Plan,
        fields: &[Buffer; 2],
    ) -> Result<Vec<[Duration; 2]>> {
        let extents: Vec<u16> = setup.local.iter().map(|&extent| extent as u16).collect();
        let words = setup.whole.words as u32;
        let shape = match fabric.gpu().kind() {
            GpuKind::Cpu => Shape::new(1, 2),
            // Several blocks share the faces, where the ranks that may share a GPU leave room for that.
            _ => Shape::new((16 / fabric.ranks()).clamp(1, 8), 2 * fabric.gpu().wave_width()),
        };
        let mut launch = |step: u64, phase| {
            let args = halo::Args {
                halo: plan.halo(),
                from: fields[step as usize % 2].region(),
                to: fields[1 - step as usize % 2].region(),
                step,
                extents: halo::Args::pack_extents(&extents),
                dimensions: extents.len() as u32,
                width: self.width,
                words,
                all_words: setup.local.iter().product::<u32>() * words,
                word_bytes: setup.whole.word_bytes as u16,
                corners: self.corners.into(),
                phase,
            };
            let start = Instant::now();
            watch(fabric.start(Stencil, shape, args)?, || ()).map(|()| start.elapsed())
        };
        (0..self.steps).map(|step| Ok([launch(step, 0)?, launch(step, 1)?])).collect()
    }

    /// Runs the stencil, and compares every rank's sites with those of the whole lattice.
    pub fn execute(&self, context: &Context<'_>) -> Result<Outcome> {
        let (job, gpu) = (&context.job, context.gpu);
        let setup = self.setup(job.placement())?;
        let Setup { grid, local, lattice, whole } = &setup;
        let mut config = context.config.clone();
        config.peers = Some(lattice.peers(grid, job.rank()));
        config.connections = wavebell::Connections::Remote;
        let mut fabric = Fabric::connect(job.clone(), gpu, &config)?;
        let plan = Plan::new(&mut fabric, grid, lattice)?;
        let fields = [fabric.alloc(lattice.field_len())?, fabric.alloc(lattice.field_len())?];

        let mut mine = whole.block(local, &grid.coordinates(job.rank()), reference::initial);
        let (packed, sites) = (Store::on_host(gpu, &mine)?, lattice.sites()?);
        Transfer::unpack(&Store::from(&fields[0]), &sites, &packed).run()?;
        job.barrier()?;
        let steps = self.take_steps(&mut fabric, &setup, &plan, &fields)?;
        Transfer::pack(&packed, &Store::from(&fields[self.steps as usize % 2]), &sites).run()?;
        packed.read(0, &mut mine)?;

        let hashes = job.all_gather(&xxh3_128(&mine).to_ne_bytes())?;
        if job.rank() == Rank(0) {
            setup.verify(self.steps, &bytemuck::pod_collect_to_vec(&hashes))?;
        }
        let bytes = job.sum(plan.bytes_sent())?;
        let summary = Summary::gather(&fabric, &config)?;
        fabric.close()?;
        let lattice = local.iter().map(u32::to_string).collect::<Vec<_>>().join("x");
        Ok(Outcome { grid: grid.shape().to_string(), lattice, bytes, steps, summary })
    }
}

impl Setup {
    /// `hashes` are those of the ranks' sites.
    fn verify(&self, steps: u64, hashes: &[u128]) -> Result<()> {
        let field = self.whole.after(steps);
        (0..).map(Rank).zip(hashes).try_for_each(|(rank, &hash)| {
            let block = self.whole.block(&self.local, &self.grid.coordinates(rank), |at| field[at]);
            (xxh3_128(&block) == hash).then_some(()).ok_or_else(|| {
                Problem::failed(format_args!(
                    "the sites of rank {rank} differ from the whole lattice's"
                ))
            })
        })
    }
}

impl Program for Arguments {
    fn options(&self) -> &JobOptions {
        &self.job
    }

    fn check(&self, ranks: u32) -> Result<()> {
        self.setup(&Placement::consecutive(ranks, 1)?).map(drop)
    }

    fn demand(&self, ranks: u32) -> Result<Demand> {
        let Setup { lattice, whole, .. } = self.setup(&Placement::consecutive(ranks, 1)?)?;
        let (field, sites) = (lattice.field_len(), lattice.sites()?.size());
        let words = sites / whole.word_bytes as u64 * u64::from(ranks);
        Ok(Demand {
            flags: "--lattice, --site-bytes",
            // Two fields, and two turns of faces in each direction.
            buffers: 2 * field + 4 * (field - sites),
            private: 2 * sites,
            once: 2 * 4 * words + sites,
            peers: if self.corners {
                3u32.pow(whole.extents.len() as u32)
            } else {
                2 * whole.extents.len() as u32
            },
        })
    }

    fn run(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let Outcome { grid, lattice, bytes, steps, summary } = self.execute(context)?;
        let seconds = steps.iter().flatten().sum::<Duration>().as_secs_f64();
        let Self { steps, site_bytes, width, .. } = self;
        if self.job.json {
            return Ok(vec![summary.json(json!({
                "example": "halo",
                "grid": grid,
                "lattice": lattice,
                "site_bytes": site_bytes,
                "width": width,
                "steps": steps,
                "bytes_per_step": bytes,
                "verified": true,
                "seconds": seconds,
            }))]);
        }
        let text = format!(
            "halo: {steps} steps on a {grid} grid with {lattice} sites a rank, {bytes} bytes a \
             step, verified, in {seconds:.3} s"
        );
        Ok(vec![text, summary.to_string()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Command, FromArgMatches};

    #[test]
    fn one_wrong_bit_fails_the_run_and_names_its_rank() {
        let flags = ["halo", "--grid", "3x1", "--lattice", "2x3", "--site-bytes", "5"];
        let matches = Arguments::augment_args(Command::new("halo")).get_matches_from(flags);
        let placement = Placement::consecutive(3, 1).unwrap();
        let setup = Arguments::from_arg_matches(&matches).unwrap().setup(&placement).unwrap();
        let field = setup.whole.after(2);
        let mut blocks =
            [0, 1, 2].map(|at| setup.whole.block(&setup.local, &[at, 0], |index| field[index]));
        let verify =
            |blocks: &[Vec<u8>; 3]| setup.verify(2, &blocks.each_ref().map(|b| xxh3_128(b)));
        assert!(verify(&blocks).is_ok());
        blocks[2][17] ^= 0x80;
        let Err(Problem::Failed(why)) = verify(&blocks) else { panic!("it passed") };
        assert!(format!("{why:?}").contains("rank 2"));
    }
}
