//! Kernels that use the shape of their launch, and that print.

use bytemuck::{Pod, Zeroable};
use wavebell_core::{Net, Nic, Rank, Result, Scope, Sym, Team, kernel, println};

/// The threads count themselves in the last word. Each then stores that count at its own place.
fn census<N: Nic>(net: Net<'_, N>, [counts, barrier]: [Sym<u64>; 2]) -> Result<()> {
    let (counts, [x, y, z]) = (net.view(counts)?, net.global_idx());
    let (grid, block) = (net.grid_dim(), net.block_dim());
    let count = counts.atomic((net.blocks() * net.threads()).into())?;
    let in_block = Scope::Block.reduce(&net, 1u32, u32::wrapping_add);
    if net.thread_idx() == [0; 3] && in_block == block[0] * block[1] * block[2] {
        count.fetch_add(in_block.into());
    }
    net.sync_grid(net.view(barrier)?, Ok(()))?;
    let place = (z * grid[1] * block[1] + y) * grid[0] * block[0] + x;
    counts.store(place.into(), count.load())
}
kernel!(pub Census = census([Sym<u64>; 2]));

/// Prints a line for each item of `lines`, and stores an item of `values` for each thread.
fn talk<N: Nic>(net: Net<'_, N>, [lines, values]: [Sym<u64>; 2]) -> Result<()> {
    for line in 0..lines.len() {
        println!(
            net,
            "line {} of rank {}: {}, {}, {}, größer",
            line,
            net.rank(),
            line as i32 - 3,
            0.5f32,
            line == 0
        );
    }
    net.view(values)?.store((net.block() * net.threads() + net.thread()).into(), 1)
}
kernel!(pub Talk = talk([Sym<u64>; 2]));

fn put_to_all<N: Nic>(net: Net<'_, N>, word: Sym<u64>) -> Result<()> {
    (0..net.ranks()).try_for_each(|rank| net.peer(Rank(rank))?.put_value(word, 1))?;
    net.quiet(Scope::Thread)
}
kernel!(pub PutToAll = put_to_all(Sym<u64>));

pub const ITEMS: u64 = 41;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ScopedArgs {
    pub team: Team,
    /// [`ITEMS`] for each channel.
    pub values: Sym<u8>,
}

/// Each wave reduces on the channel of its number, and then the last thread on one more.
fn scoped<N: Nic>(net: Net<'_, N>, args: ScopedArgs) -> Result<()> {
    let reduce = |channel: u32, scope| {
        let values = args.values.part(u64::from(channel) * ITEMS, ITEMS)?;
        net.channel_at(args.team, channel)?.by(scope).all_reduce(values, values, u8::max)
    };
    reduce(net.wave().index(), Scope::Wave)?;
    if net.thread() == net.threads() - 1 { reduce(net.waves(), Scope::Thread) } else { Ok(()) }
}
kernel!(pub Scoped = scoped(ScopedArgs));
