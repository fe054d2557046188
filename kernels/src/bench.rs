//! The kernels of `wavebell bench`. They time themselves, so a launch's own cost is left out.

use bytemuck::{Pod, Zeroable};
use wavebell_core::{Net, Nic, Qp, Rank, Region, Result, Sharing, Signal, kernel};

/// The arguments of the streaming kernels. Each block is one wave.
///
/// Posting thread `t` has the `size` bytes at offset `t % places * size` of both buffers.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct StreamArgs {
    /// What a put or a get reads.
    pub source: Region,
    /// What it writes. Atomics add 1 to the word there.
    pub target: Region,
    /// Two 64-bit words for each block: the clock before its first post and after its quiet.
    pub times: Region,
    /// The bytes in a request.
    pub size: u64,
    /// The rank at the other end.
    pub peer: Rank,
    /// How many requests each posting thread makes.
    pub requests: u32,
    /// How many lanes of a wave post.
    pub lanes: u32,
    /// Block `b` uses queue pair `b % qps`.
    pub qps: u32,
    /// How many places of `size` bytes the buffers have.
    pub places: u32,
    /// Zero.
    pub padding: u32,
}

#[derive(Clone, Copy)]
enum Stream {
    Put,
    Get,
    Add,
}

#[inline(always)]
fn post_all<N: Nic, S: Sharing>(
    net: &Net<'_, N>,
    qp: Qp<'_, N, S>,
    args: &StreamArgs,
    stream: Stream,
) -> Result<()> {
    let place = (net.block() * args.lanes + net.thread()) % args.places.max(1);
    let bytes = || u64::from(place) * args.size..u64::from(place + 1) * args.size;
    let (near, far) = match stream {
        Stream::Get => (args.target, args.source),
        Stream::Put | Stream::Add => (args.source, args.target),
    };
    let (local, remote) = (qp.local(near)?.slice(bytes())?, qp.remote(far)?.slice(bytes())?);
    let start = net.clock();
    for _ in 0..args.requests {
        match stream {
            Stream::Put => qp.put(remote, local)?,
            Stream::Get => qp.get(local, remote)?,
            Stream::Add => qp.signal(remote, Signal::Add(1))?,
        }
    }
    qp.quiet()?;
    record(net, args.times, start)
}

#[inline(always)]
pub(crate) fn record<N: Nic>(net: &Net<'_, N>, times: Region, start: u64) -> Result<()> {
    if net.thread() == 0 {
        let (times, offset) = (net.memory(times)?, 16 * u64::from(net.block()));
        times.store(offset + 8, net.clock())?;
        times.store(offset, start)?;
    }
    Ok(())
}

/// The queue pair of this thread, if it is one that posts.
#[inline(always)]
fn poster<'k, N: Nic>(net: &Net<'k, N>, args: &StreamArgs) -> Result<Option<Qp<'k, N>>> {
    let qp = net.qp(args.peer, net.block() % args.qps.max(1))?;
    Ok((net.thread() < args.lanes).then_some(qp))
}

macro_rules! stream_kernel {
    ($name:ident = $function:ident, $stream:expr) => {
        #[inline(always)]
        fn $function<N: Nic>(net: Net<'_, N>, args: StreamArgs) -> Result<()> {
            let Some(qp) = poster(&net, &args)? else { return Ok(()) };
            post_all(&net, qp, &args, $stream)
        }
        kernel!(pub $name = $function(StreamArgs));
    };
}

stream_kernel!(Puts = bench_put, Stream::Put);
stream_kernel!(Gets = bench_get, Stream::Get);
stream_kernel!(Adds = bench_add, Stream::Add);

#[allow(unsafe_code)]
#[inline(always)]
fn bench_put_owned<N: Nic>(net: Net<'_, N>, args: StreamArgs) -> Result<()> {
    if args.qps < net.blocks() || net.threads() > net.wave_width() {
        return Err(wavebell_core::Refusal::NoSuchQp.into());
    }
    let Some(qp) = poster(&net, &args)? else { return Ok(()) };
    // SAFETY: each block is one wave and has a queue pair of its own, and its posting lanes all
    // take the same path.
    unsafe {
        qp.owned(
            #[inline(always)]
            |qp| post_all(&net, qp, &args, Stream::Put),
        )
    }
}
kernel!(pub OwnedPuts = bench_put_owned(StreamArgs));

/// The arguments of [`PingPong`], which runs as one thread on each of two ranks.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PingPongArgs {
    /// What the lower rank sends.
    pub source: Region,
    /// Where a message arrives. The higher rank sends it back from here.
    pub target: Region,
    /// A 64-bit word that counts arrivals.
    pub arrivals: Region,
    /// Two 64-bit words: the clock before the first round and after the last.
    pub times: Region,
    /// The bytes in a message.
    pub size: u64,
    /// What `arrivals` holds before the launch.
    pub before: u64,
    /// The other rank.
    pub peer: Rank,
    /// The round trips.
    pub rounds: u32,
}

#[inline(always)]
fn bench_ping_pong<N: Nic>(net: Net<'_, N>, args: PingPongArgs) -> Result<()> {
    let qp = net.qp(args.peer, 0)?;
    let serves = net.rank() < args.peer;
    let from = qp.local(if serves { args.source } else { args.target })?.slice(0..args.size)?;
    let (to, word) = (qp.remote(args.target)?, qp.remote(args.arrivals)?);
    let arrivals = net.memory(args.arrivals)?;
    let start = net.clock();
    // The server waits for the last round's answer, the other rank for this round's message.
    for round in args.before..=args.before + u64::from(args.rounds) {
        let last = round == args.before + u64::from(args.rounds);
        qp.wait_signal(&arrivals, 0, round + u64::from(!serves && !last))?;
        if !last {
            qp.put_signal(to, from, word, Signal::Set(round + 1))?;
        }
    }
    record(&net, args.times, start)?;
    qp.quiet()
}
kernel!(pub PingPong = bench_ping_pong(PingPongArgs));
