//! One-sided calls and collectives as kernels of their own, which the host launches on a stream.

use bytemuck::{Pod, Zeroable};
use wavebell_core::layout::{Element, Op};
use wavebell_core::{
    Collective, Compare, Net, Nic, Rank, Refusal, Region, Result, Scope, Signal, Sym, Team, kernel,
};

/// The arguments of [`StreamTransfer`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TransferArgs {
    pub to: Sym<u8>,
    pub from: Sym<u8>,
    pub value: u64,
    pub peer: Rank,
    /// One of the constants below.
    pub operation: u32,
}

impl TransferArgs {
    pub const PUT: u32 = 0;
    pub const GET: u32 = 1;
    /// Stores `value` in the word `to` of the peer.
    pub const SIGNAL_SET: u32 = 2;
    pub const SIGNAL_ADD: u32 = 3;
    /// Waits until this rank's word `to` is at least `value`.
    pub const WAIT: u32 = 4;
}

/// A put or a get is complete when the kernel ends, so a later signal on the stream comes after it.
/// A signal or a wait is for one block.
#[inline(always)]
fn stream_transfer<N: Nic>(net: Net<'_, N>, args: TransferArgs) -> Result<()> {
    let (peer, len) = (net.peer(args.peer)?.by(Scope::Block), args.from.len());
    let each = len.div_ceil(net.blocks().max(1).into()).next_multiple_of(256);
    let mine =
        || len.min(u64::from(net.block()) * each)..len.min(u64::from(net.block() + 1) * each);
    match args.operation {
        TransferArgs::PUT => peer.put_nbi(args.to.slice(mine())?, args.from.slice(mine())?),
        TransferArgs::GET => peer.get_nbi(args.to.slice(mine())?, args.from.slice(mine())?),
        TransferArgs::WAIT => {
            return peer.wait_until(args.to.cast(), Compare::Ge(args.value)).map(drop);
        }
        set_or_add => {
            let is_set = set_or_add == TransferArgs::SIGNAL_SET;
            let signal = if is_set { Signal::Set(args.value) } else { Signal::Add(args.value) };
            peer.signal(args.to.cast(), signal)
        }
    }?;
    peer.quiet()
}
kernel!(pub StreamTransfer = stream_transfer(TransferArgs));

/// The arguments of [`StreamCollective`] and [`StreamSdma`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CollectiveArgs {
    /// It has a channel for each block.
    team: Team,
    to: Sym<u8>,
    from: Sym<u8>,
    /// Two words for each block, which take the clock before its first call and after its last. A
    /// zeroed handle takes nothing.
    pub times: Region,
    /// How often the call is made.
    pub calls: u32,
    root: u32,
    kind: u32,
    op: u16,
    element: u16,
}

impl CollectiveArgs {
    /// The arguments of one call.
    pub fn new(team: Team, collective: Collective, to: Sym<u8>, from: Sym<u8>) -> Self {
        let args = Self { team, to, from, calls: 1, ..Self::zeroed() };
        let reduce =
            |kind, op, element| Self { kind, op: op as u16, element: element as u16, ..args };
        match collective {
            Collective::Barrier => Self { kind: 1, ..args },
            Collective::Broadcast(root) => Self { kind: 2, root, ..args },
            Collective::BroadcastToOthers(root) => Self { kind: 3, root, ..args },
            Collective::AllGather => Self { kind: 4, ..args },
            Collective::AllToAll => Self { kind: 5, ..args },
            Collective::ReduceScatter(op, element) => reduce(6, op, element),
            Collective::AllReduce(op, element) => reduce(7, op, element),
            _ => args,
        }
    }

    #[inline(always)]
    fn collective(&self) -> Result<Collective> {
        let op = Op::numbered(self.op as u8).unwrap_or(Op::NoOp);
        let element = Element::numbered(self.element as u8).unwrap_or(Element::U8);
        Ok(match self.kind {
            1 => Collective::Barrier,
            2 => Collective::Broadcast(self.root),
            3 => Collective::BroadcastToOthers(self.root),
            4 => Collective::AllGather,
            5 => Collective::AllToAll,
            6 => Collective::ReduceScatter(op, element),
            7 => Collective::AllReduce(op, element),
            _ => return Err(Refusal::BadArgument.into()),
        })
    }

    /// Makes the calls, and records their time.
    #[inline(always)]
    fn repeat<N: Nic>(
        &self,
        net: &Net<'_, N>,
        call: impl Fn(&Net<'_, N>, &Self) -> Result<()>,
    ) -> Result<()> {
        let start = net.clock();
        for _ in 0..self.calls {
            call(net, self)?;
        }
        if self.times == Region::zeroed() {
            Ok(())
        } else {
            crate::bench::record(net, self.times, start)
        }
    }
}

/// The blocks share out the arrays.
#[inline(always)]
fn stream_collective<N: Nic>(net: Net<'_, N>, args: CollectiveArgs) -> Result<()> {
    args.repeat(
        &net,
        #[inline(always)]
        |net, args| {
            net.channel(args.team)?.split_among_blocks().call(
                args.collective()?,
                args.to,
                args.from,
            )
        },
    )
}
kernel!(pub StreamCollective = stream_collective(CollectiveArgs), max_threads = 1024);

/// It takes one block of one wave.
#[inline(always)]
fn stream_sdma<N: Nic>(net: Net<'_, N>, args: CollectiveArgs) -> Result<()> {
    args.repeat(
        &net,
        #[inline(always)]
        |net, args| net.channel(args.team)?.call_by_sdma(args.collective()?, args.to, args.from),
    )
}
kernel!(pub StreamSdma = stream_sdma(CollectiveArgs), max_threads = 1024);
