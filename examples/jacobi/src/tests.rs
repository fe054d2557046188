//! The solver against a serial one, bit for bit.

use super::*;
use std::time::Duration;
use wavebell::{Code, Family, TransportKind, build::Source};

fn serial(problem: &Problem) -> Solution {
    let (width, height) = (problem.width as usize, (problem.ranks * problem.rows) as usize);
    let mut old: Vec<_> = (0..height as u32).map(|y| problem.first_row(y)).collect();
    let mut residuals = Vec::new();
    for _ in 0..problem.iterations {
        let (mut new, mut residual) = (old.clone(), 0f32);
        for y in 0..height {
            let (above, below) = (&old[(y + height - 1) % height], &old[(y + 1) % height]);
            for x in 1..width - 1 {
                new[y][x] = 0.25 * (old[y][x - 1] + old[y][x + 1] + above[x] + below[x]);
                residual = residual.max((new[y][x] - old[y][x]).abs());
            }
        }
        old = new;
        residuals.push(residual);
        if residual <= problem.tolerance {
            break;
        }
    }
    Solution { points: old.concat(), residuals }
}

fn equals_the_serial_solver(kind: GpuKind, problem: Problem) -> Result<()> {
    let source = Source::manifest(env!("CARGO_MANIFEST_DIR")).only(Family::Mlx5);
    let gpu = Gpu::open(kind, 0, &Code::Build(source))?;
    let expected = serial(&problem);
    assert!(expected.residuals.len() < problem.iterations as usize, "it has to converge");
    for peer_memory in [false, true] {
        let mut config = Config::default();
        (config.nic, config.transport) = (Family::Mlx5, Some(TransportKind::Soft));
        (config.peer_memory, config.timeout) = (peer_memory, Duration::from_secs(120));
        assert_eq!(problem.solve(&gpu, &config)?, expected);
    }
    Ok(())
}

/// Its blocks reach beyond the grid in both directions.
const SMALL: Problem = Problem { ranks: 3, width: 37, rows: 3, iterations: 20, tolerance: 0.04 };

#[test]
fn on_the_cpu() -> Result<()> {
    equals_the_serial_solver(GpuKind::Cpu, SMALL)?;
    equals_the_serial_solver(GpuKind::Cpu, Problem { width: 130, rows: 32, ..SMALL })
}

#[test]
fn as_gfx942_code() -> Result<()> {
    equals_the_serial_solver(GpuKind::SimAmd, SMALL)
}

#[test]
fn as_ptx() -> Result<()> {
    equals_the_serial_solver(GpuKind::SimNvidia, SMALL)
}
