//! `wavebell bench`: each benchmark warms up, repeats, verifies its data, and names what it ran on.

mod collective;
mod halo;
mod latency;
mod moe;
mod pack;
mod peer_copy;
mod report;
mod soft_nic;
mod stream;
mod strided;
mod sweep;
mod traffic;
mod vector;

use super::problem::Result;
use super::ranks;
use clap::Subcommand;
use std::process::ExitCode;
use stream::Operation;
use wavebell::{Collective, Reduce};

#[derive(Subcommand)]
#[command(after_help = "Example:\n  wavebell bench put-bw --nic bnxt --sizes 4K,1M")]
pub enum Benchmark {
    /// Small puts a second, by waves, lanes and queue pairs
    #[command(after_help = "Example:\n  wavebell bench put-rate --waves 1,4")]
    PutRate(sweep::Arguments),
    /// Bandwidth of puts by size, beside memcpy
    #[command(after_help = "Example:\n  wavebell bench put-bw --sizes 4K,1M")]
    PutBw(sweep::Arguments),
    /// Bandwidth of gets by size, beside memcpy
    #[command(after_help = "Example:\n  wavebell bench get-bw --sizes 4K,1M")]
    GetBw(sweep::Arguments),
    /// Fetch-adds a second, by waves, lanes and queue pairs
    #[command(after_help = "Example:\n  wavebell bench atomic-rate --waves 1,4")]
    AtomicRate(sweep::Arguments),
    /// Half the round trip of a put with signal, by size
    #[command(after_help = "Example:\n  wavebell bench latency --sizes 8,4K")]
    Latency(latency::Arguments),
    /// A put between two vectors by size of run, with a WQE for each run and staged
    #[command(after_help = "Example:\n  wavebell bench strided --runs 256,4K")]
    Strided(strided::Arguments),
    /// Packing a vector by size of run, beside memcpy or the GPU's own copy
    #[command(after_help = "Example:\n  wavebell bench pack --runs 64,4K")]
    Pack(pack::Arguments),
    /// The time, WQEs and doorbells of a step of `run halo`
    #[command(after_help = "Example:\n  wavebell bench halo --grid 2x2x1x1")]
    Halo(super::run::halo::Arguments),
    /// The soft NIC's own cost: beside memcpy, over long runs, and beside idle queue pairs
    #[command(after_help = "Example:\n  wavebell bench soft-nic --nic ionic")]
    SoftNic(soft_nic::Arguments),
    /// Dispatch and combine: times, bytes, WQEs and doorbells for each rank and round
    #[command(after_help = "Example:\n  wavebell bench moe --ranks 4 --tokens 128")]
    Moe(moe::Arguments),
    /// A sum of f32 over all ranks, by size: times, bytes, WQEs and doorbells for each rank and call
    #[command(after_help = "Example:\n  wavebell bench allreduce --ranks 4")]
    Allreduce(collective::Reduced),
    /// The same for a barrier
    #[command(after_help = "Example:\n  wavebell bench barrier --ranks 4")]
    Barrier(collective::Common),
    /// The same for a broadcast from rank 0
    #[command(
        after_help = "Example:\n  wavebell bench broadcast --ranks 8 --hosts 2 --peer-memory"
    )]
    Broadcast(collective::Sized),
    /// The same for an all-gather
    #[command(after_help = "Example:\n  wavebell bench allgather --ranks 4 --peer-memory --sdma")]
    Allgather(collective::Copied),
    /// The same for a sum of which each rank gets a part
    #[command(after_help = "Example:\n  wavebell bench reduce-scatter --ranks 4 --sizes 1M")]
    ReduceScatter(collective::Reduced),
    /// The same for an all-to-all of equal parts
    #[command(after_help = "Example:\n  wavebell bench alltoall --ranks 4 --sizes 1M")]
    Alltoall(collective::Copied),
    /// Bandwidth of puts into peer memory, beside memcpy
    #[command(after_help = "Example:\n  wavebell bench peer-copy --sizes 64M")]
    PeerCopy(peer_copy::Arguments),
}

pub fn run(benchmark: &Benchmark) -> Result<ExitCode> {
    let sweep = |name, operation, bandwidth, arguments| {
        ranks::run(&sweep::Sweep { name, operation, bandwidth, arguments })
    };
    match benchmark {
        Benchmark::PutRate(arguments) => sweep("put-rate", Operation::Put, false, arguments),
        Benchmark::PutBw(arguments) => sweep("put-bw", Operation::Put, true, arguments),
        Benchmark::GetBw(arguments) => sweep("get-bw", Operation::Get, true, arguments),
        Benchmark::AtomicRate(arguments) => sweep("atomic-rate", Operation::Add, false, arguments),
        Benchmark::Latency(arguments) => ranks::run(arguments),
        Benchmark::Strided(arguments) => ranks::run(arguments),
        Benchmark::Halo(arguments) => ranks::run(&halo::Halo(arguments.with_ranks_of_grid()?)),
        Benchmark::Pack(arguments) => ranks::run(arguments),
        Benchmark::SoftNic(arguments) => ranks::run(arguments),
        Benchmark::Moe(arguments) => ranks::run(arguments),
        Benchmark::Allreduce(it) => {
            ranks::run(&it.bench("allreduce", Collective::AllReduce, Reduce::Ordered))
        }
        Benchmark::Barrier(it) => ranks::run(&it.barrier()),
        Benchmark::Broadcast(it) => ranks::run(&it.bench("broadcast", Collective::Broadcast(0))),
        Benchmark::Allgather(it) => ranks::run(&it.bench("allgather", Collective::AllGather)),
        Benchmark::ReduceScatter(it) => {
            ranks::run(&it.bench("reduce-scatter", Collective::ReduceScatter, Reduce::Early))
        }
        Benchmark::Alltoall(it) => ranks::run(&it.bench("alltoall", Collective::AllToAll)),
        Benchmark::PeerCopy(arguments) => ranks::run(arguments),
    }
}
