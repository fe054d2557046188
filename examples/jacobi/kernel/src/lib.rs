//! Jacobi's method for Laplace's equation on a grid whose rows are spread over the ranks.
#![no_std]

use wavebell_core::{Net, Nic, Rank, Result, Scope, Sym, Team, kernel};

/// The arguments of [`Jacobi`].
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Args {
    /// Two copies of this rank's rows, each with a halo row above and below.
    pub grids: Sym<f32>,
    /// For each iteration, the greatest change of any point. It starts as zero.
    pub residuals: Sym<f32>,
    /// Two words for the barrier among the blocks.
    pub barrier: Sym<u64>,
    pub team: Team,
    pub width: u32,
    pub rows: u32,
    pub iterations: u32,
    /// The solver stops once the residual is no greater than this.
    pub tolerance: f32,
}

impl Args {
    /// Row `y` of the grid that `iteration` reads. Rows 0 and `rows + 1` are the halo.
    pub fn row(&self, iteration: u32, y: u32) -> Result<Sym<f32>> {
        let row = iteration % 2 * (self.rows + 2) + y;
        self.grids.part((row * self.width).into(), self.width.into())
    }
}

/// Computes this thread's point, and returns how much it has changed.
fn relax<N: Nic>(net: &Net<N>, args: &Args, iteration: u32) -> Result<f32> {
    let [x, y, _] = net.global_idx();
    let (x, y) = (x + 1, y + 1);
    if x >= args.width - 1 || y > args.rows {
        return Ok(0.0);
    }
    let old = |x: u32, y| net.view(args.row(iteration, y)?)?.load(x.into());
    let value = 0.25 * (old(x - 1, y)? + old(x + 1, y)? + old(x, y - 1)? + old(x, y + 1)?);
    net.view(args.row(iteration + 1, y)?)?.store(x.into(), value)?;
    Ok((value - old(x, y)?).abs())
}

/// Puts the first and the last row into the neighbours' halos, and finds the residual of all ranks.
fn exchange<N: Nic>(net: &Net<N>, args: &Args, iteration: u32) -> Result<()> {
    let neighbour = |step| net.peer(Rank((net.rank().0 + step) % net.ranks()));
    let row = |y| args.row(iteration + 1, y);
    neighbour(net.ranks() - 1)?.by(Scope::Block).put_nbi(row(args.rows + 1)?, row(1)?)?;
    neighbour(1)?.by(Scope::Block).put_nbi(row(0)?, row(args.rows)?)?;
    net.quiet(Scope::Block)?;
    // No rank has the result before all have come here, so every halo is then in place.
    let residual = net.view(args.residuals.at(iteration.into())?)?;
    residual.store(0, net.channel(args.team)?.all_reduce_value(residual.load(0)?, f32::max)?)
}

/// The whole solver is one launch, with a thread for each point.
fn jacobi<N: Nic>(net: Net<N>, args: Args) -> Result<()> {
    let (barrier, residuals) = (net.view(args.barrier)?, net.view(args.residuals)?);
    for iteration in 0..args.iterations {
        let change = relax(&net, &args, iteration);
        let greatest = Scope::Block.reduce(&net, change.unwrap_or(0.0), f32::max);
        if net.thread() == 0 {
            // Floats that are not negative are ordered as their bits are.
            let residual = residuals.cast::<u32>()?.atomic(iteration.into())?;
            residual.fetch_max(greatest.to_bits());
        }
        net.sync_grid(barrier, change.map(drop))?;
        let exchanged = if net.block() == 0 { exchange(&net, &args, iteration) } else { Ok(()) };
        net.sync_grid(barrier, exchanged)?;
        if residuals.load(iteration.into())? <= args.tolerance {
            break;
        }
    }
    Ok(())
}

kernel!(pub Jacobi = jacobi(Args));

// With this the host can try a real NIC's queues when it connects.
wavebell_core::queue_check_kernel!();
