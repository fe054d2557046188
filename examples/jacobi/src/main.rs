//! The host program: it sets up the ranks, and launches the solver once on each.

use kernel::{Args, Jacobi};
use wavebell::{Config, Fabric, Gpu, GpuKind, Rank, Result, Shape};

const BLOCK: [u32; 3] = [32, 4, 1];

/// A grid that wraps around at the top and the bottom, with a sine wave on its left and right edges.
#[derive(Clone, Copy)]
struct Problem {
    ranks: u32,
    width: u32,
    /// The rows of each rank.
    rows: u32,
    iterations: u32,
    tolerance: f32,
}

/// Some rows of the grid after the last iteration, and the residual of each iteration.
#[derive(Debug, PartialEq)]
struct Solution {
    points: Vec<f32>,
    residuals: Vec<f32>,
}

impl Problem {
    /// Row `y` of the whole grid before the first iteration.
    fn first_row(&self, y: u32) -> Vec<f32> {
        let height = self.ranks * self.rows;
        let edge = (std::f32::consts::TAU * (y % height) as f32 / height as f32).sin();
        let is_edge = |x| x == 0 || x == self.width - 1;
        (0..self.width).map(|x| if is_edge(x) { edge } else { 0.0 }).collect()
    }

    /// One rank's work.
    fn solve_part(&self, fabric: &mut Fabric) -> Result<Solution> {
        let Self { ranks, width, rows, iterations, tolerance } = *self;
        let above = (fabric.rank().0 + ranks) * rows - 1;
        let grid: Vec<f32> = (above..above + rows + 2).flat_map(|y| self.first_row(y)).collect();
        let grids = fabric.heap().alloc(2 * grid.len() as u64)?;
        grids.write(0, &grid.repeat(2))?;
        let residuals = fabric.heap().alloc(iterations.into())?;
        let barrier = fabric.heap().alloc(2)?;
        let all: Vec<Rank> = (0..ranks).map(Rank).collect();
        let team = fabric.heap().team(&all, 1)?;

        let args = Args {
            grids: grids.sym(),
            residuals: residuals.sym(),
            barrier: barrier.sym(),
            team: team.handle(),
            width,
            rows,
            iterations,
            tolerance,
        };
        let blocks = [(width - 2).div_ceil(BLOCK[0]), rows.div_ceil(BLOCK[1]), 1];
        fabric.launch(Jacobi, Shape::dim3(blocks, BLOCK), args)?;

        let mut residuals = residuals.to_vec()?;
        if let Some(last) = residuals.iter().position(|&residual| residual <= tolerance) {
            residuals.truncate(last + 1);
        }
        let mut points = vec![0.0; (rows * width) as usize];
        grids.read((residuals.len() % 2 * grid.len()) as u64 + u64::from(width), &mut points)?;
        Ok(Solution { points, residuals })
    }

    fn solve(&self, gpu: &Gpu, config: &Config) -> Result<Solution> {
        let parts = wavebell::run_threads(self.ranks, gpu, config, |it| self.solve_part(it))?;
        let points = parts.iter().flat_map(|part| part.points.clone()).collect();
        Ok(Solution { points, residuals: parts[0].residuals.clone() })
    }
}

fn main() -> Result<()> {
    let gpu = Gpu::open(GpuKind::detect(), 0, &wavebell::embedded_code!())?;
    let problem = Problem { ranks: 2, width: 66, rows: 20, iterations: 500, tolerance: 1e-3 };
    let Solution { residuals, .. } = problem.solve(&gpu, &Config::default())?;
    for (iteration, residual) in residuals.iter().enumerate().step_by(25) {
        println!("{iteration:4}  {residual:.6}");
    }
    println!("{} iterations on {}", residuals.len(), gpu.name());
    Ok(())
}

#[cfg(test)]
mod tests;
