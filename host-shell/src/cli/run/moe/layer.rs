//! One rank's arrays for the layer, and its launches.

use super::Workload;
use super::batch::{Batch, choices};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::watch;
use wavebell::{Fabric, Symmetric};
use wavebell_core::moe::{Grouped, Tokens, bf16};
use wavebell_kernels::moe::{Args, Moe, STEPS};

/// The bits of all steps.
pub const ALL_STEPS: u32 = (1 << STEPS) - 1;

pub struct Layer<'a> {
    workload: &'a Workload,
    args: Args,
    values: Symmetric<u8>,
    scales: Symmetric<f32>,
    experts: Symmetric<i32>,
    weights: Symmetric<f32>,
    counts: Symmetric<u32>,
    combined: Symmetric<bf16>,
    pub ticks: Symmetric<u64>,
}

impl<'a> Layer<'a> {
    pub fn new(fabric: &mut Fabric, workload: &'a Workload) -> Result<Self> {
        let rows = u64::from(workload.shape().check(fabric.ranks())?);
        let mut heap = fabric.heap();
        let exchange = heap.exchange(&workload.shape())?.handle();
        let (tokens, hidden) = (u64::from(workload.tokens), u64::from(workload.hidden));
        let (bytes, groups) = (hidden * if workload.fp8 { 1 } else { 2 }, exchange.scales().into());
        let (pairs, local) = (tokens * u64::from(workload.top_k), exchange.local_experts().into());

        let (values, scales) =
            (heap.alloc(tokens * bytes)?, heap.alloc(tokens.saturating_mul(groups))?);
        let (experts, weights) = (heap.alloc(pairs)?, heap.alloc(pairs)?);
        let (counts, combined) = (heap.alloc(local)?, heap.alloc(tokens * hidden)?);
        let ticks = heap.alloc(STEPS.into())?;
        let rows_in = Tokens {
            values: heap.alloc(rows * bytes)?.sym(),
            scales: heap.alloc(rows * groups)?.sym(),
        };
        let offsets = heap.alloc(local + 1)?.sym();
        let args = Args {
            exchange,
            tokens: Tokens { values: values.sym(), scales: scales.sym() },
            experts: experts.sym(),
            weights: weights.sym(),
            grouped: Grouped { rows: rows_in, counts: counts.sym(), offsets },
            outputs: heap.alloc(rows * hidden)?.sym(),
            combined: combined.sym(),
            ticks: ticks.sym(),
            steps: 0,
        };
        Ok(Self { workload, args, values, scales, experts, weights, counts, combined, ticks })
    }

    /// Writes this rank's input for `round`.
    pub fn load(&mut self, fabric: &Fabric, round: u32) -> Result<Batch> {
        let batch = Batch::new(self.workload, fabric.rank().0, round);
        self.values.write(0, &batch.bytes)?;
        self.scales.write(0, &batch.scales)?;
        self.experts.write(0, &batch.experts)?;
        self.weights.write(0, &batch.weights)?;
        let pairs = batch.experts.len() as u64;
        self.args.experts = self.experts.sym().part(0, pairs).map_err(Problem::failed)?;
        self.args.weights = self.weights.sym().part(0, pairs).map_err(Problem::failed)?;
        Ok(batch)
    }

    /// Overwrites the result, so that a check sees only what later launches make.
    pub fn spoil(&self) -> Result<()> {
        Ok(self.combined.write(0, &vec![bf16::NAN; self.combined.len() as usize])?)
    }

    /// Runs the steps that have a bit in `steps`, `rounds` times. As in the replay of a graph, the
    /// launches are all the same, and on a GPU the host waits for none but the last.
    pub fn launch(&self, fabric: &mut Fabric, steps: u32, rounds: u32) -> Result<()> {
        let shape = self.workload.launch.shape(fabric.gpu());
        let args = Args { steps: steps.into(), ..self.args };
        let mut running = fabric.start(Moe, shape, args)?;
        (1..rounds).try_for_each(|_| running.push(Moe, shape, args))?;
        watch(running, || {})
    }

    /// Checks every expert's count and every value of the result.
    pub fn check(&self, fabric: &Fabric, batch: &Batch, round: u32) -> Result<()> {
        let counts = self.counts.to_vec()?;
        let (first, mut chosen) = (fabric.rank().index() * counts.len(), vec![0; counts.len()]);
        for expert in (0..fabric.ranks()).flat_map(|rank| choices(self.workload, rank, round)) {
            chosen.get_mut((expert as usize).wrapping_sub(first)).into_iter().for_each(|n| *n += 1);
        }
        if let Some(at) = (0..counts.len()).find(|&at| counts[at] != chosen[at]) {
            let (expert, found, due) = (first + at, counts[at], chosen[at]);
            return Err(Problem::failed(format_args!(
                "in round {round}, expert {expert} has {found} tokens, not {due}"
            )));
        }
        let (found, expected) = (self.combined.to_vec()?, batch.expected(self.workload));
        let Some(at) = (0..expected.len()).find(|&at| found[at] != expected[at]) else {
            return Ok(());
        };
        let hidden = self.workload.hidden as usize;
        Err(Problem::failed(format_args!(
            "in round {round}, value {} of token {} is {}, not {}",
            at % hidden,
            at / hidden,
            found[at],
            expected[at]
        )))
    }
}
