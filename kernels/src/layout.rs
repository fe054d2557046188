//! Kernels that move laid-out data: the one behind the host's transfers, and a strided put or get.

use bytemuck::{Pod, Zeroable};
use wavebell_core::layout::{
    self, Bytes, BytesMut, Landing, Layout, Op, Piece, Place, Route, Source, Strided, Target,
    Workers,
};
use wavebell_core::{Net, Nic, Rank, Refusal, Region, Result, Scope, Signal, Sym, kernel};

/// The arguments of [`LayoutTransfer`]. Its buffers are regions 0 to 3: the target, the source, and
/// their tables.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TransferArgs {
    /// The target's layout, unless it is packed.
    pub to: Layout,
    /// The source's layout, unless it is packed.
    pub from: Layout,
    /// The first byte of the piece.
    pub offset: u64,
    /// The bytes of the piece.
    pub len: u64,
    /// Not 0 if the target is packed.
    pub packs: u16,
    /// Not 0 if the source is packed.
    pub unpacks: u16,
    /// The number of the [`Op`], or [`Self::COPY`].
    pub op: u32,
}

impl TransferArgs {
    /// The `op` of a transfer that does not accumulate.
    pub const COPY: u32 = 0xff;

    /// Does the workers' transfer. `from` is the source and the two tables.
    #[inline(always)]
    pub fn apply(&self, workers: Workers, to: BytesMut<'_>, from: [Bytes<'_>; 3]) -> Result<u64> {
        let [from, to_table, from_table] = from;
        let (piece, op) =
            (Piece { offset: self.offset, limit: self.len }, Op::numbered(self.op as u8));
        if self.packs != 0 {
            return layout::pack(
                workers,
                to,
                &Source::with_table(from, &self.from, from_table)?,
                piece,
            );
        }
        let to = Target::with_table(to, &self.to, to_table)?;
        if self.unpacks != 0 {
            let Some(op) = op else { return layout::unpack(workers, &to, from, piece) };
            let element = self.to.element().ok_or(Refusal::TypesDiffer)?;
            return layout::accumulate_packed(
                workers,
                op,
                &to,
                from.slice(0..self.len)?,
                element,
                piece,
            );
        }
        let from = Source::with_table(from, &self.from, from_table)?;
        match op {
            Some(op) => layout::accumulate(workers, op, &to, &from, piece),
            None => layout::copy(workers, &to, &from, piece),
        }
    }
}

#[inline(always)]
fn layout_transfer<N: Nic>(net: Net<'_, N>, args: TransferArgs) -> Result<()> {
    let [to, from] = [net.memory(Region(0))?, net.memory(Region(1))?];
    let tables = [net.memory(Region(2))?, net.memory(Region(3))?];
    let from = [from.into(), tables[0].into(), tables[1].into()];
    args.apply(Workers::launch(&net), to.into(), from).map(drop)
}

kernel!(pub LayoutTransfer = layout_transfer(TransferArgs));

/// The arguments of [`StridedRing`], which are the same on every rank.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RingArgs {
    /// The target's layout.
    pub to: Layout,
    /// The source's layout.
    pub from: Layout,
    /// The target.
    pub target: Region,
    /// The source.
    pub source: Region,
    /// Two staging buffers of one size: this rank's own, then the one that the rank before fills.
    pub staging: Region,
    /// A word that counts the puts that have arrived.
    pub signal: Region,
    /// The puts on this signal so far, this one included, or 0 for a get.
    pub put: u64,
    /// The [`Route`], as a number.
    pub route: u32,
    /// The [`Scope`], as a number. The first thread and those of its scope take part.
    pub scope: u32,
}

/// Each rank puts to the next one, or gets from it. The launch has one block.
#[inline(always)]
fn strided_ring<N: Nic>(net: Net<'_, N>, args: RingArgs) -> Result<()> {
    let scope = match args.scope {
        0 => Scope::Thread,
        1 => Scope::Wave,
        _ => Scope::Block,
    };
    let route = match args.route {
        0 => Route::Direct,
        1 => Route::Packed,
        _ => Route::Staged,
    };
    if net.thread() != scope.index(&net) {
        return Ok(());
    }
    let neighbour = |step| net.qp(Rank((net.rank().0 + step) % net.ranks().max(1)), 0);
    let (next, previous) = (neighbour(1)?, neighbour(net.ranks() - 1)?);
    let whole = |region| net.memory(region).map(|memory| Sym::<u8>::new(region, 0, memory.len()));
    let staging = whole(args.staging)?;
    let half = staging.len() / 2;
    let (local_staging, remote_staging) = (staging.part(0, half)?, staging.part(half, half)?);
    let to = Place { data: whole(args.target)?, layout: &args.to };
    let from = Place { data: whole(args.source)?, layout: &args.from };
    if args.put == 0 {
        let get = Strided { local: to, remote: from, route, local_staging, remote_staging };
        return get.get(&net, scope, &next);
    }
    let put = Strided { local: from, remote: to, route, local_staging, remote_staging };
    let landing = put.put(&net, scope, &next)?;
    if scope.index(&net) == 0 {
        next.signal(next.remote(args.signal)?, Signal::Set(args.put))?;
    }
    previous.wait_signal(&net.memory(args.signal)?, 0, args.put)?;
    if landing == Landing::Staged {
        let (to, from) = (Target::new(&net, to.data, to.layout)?, Bytes::of(&net, remote_staging)?);
        layout::unpack(Workers::of(&net, scope), &to, from, Piece::ALL)?;
    }
    Ok(())
}

kernel!(pub StridedRing = strided_ring(RingArgs));
