//! Halo exchange on a process grid, from a kernel.
//!
//! The host's `wavebell::halo::Plan` makes a [`Halo`]. In each step a kernel calls
//! [`send`](Halo::send), computes what needs no halo, and calls [`receive`](Halo::receive).
//!
//! A face travels in chunks. Each has two outboxes and two inboxes, used in turn, and a signal that
//! counts the steps. No acknowledgement is needed: a neighbour sends step `s + 1` only after it has unpacked step `s`,
//! and this rank sends `s + 2`, into the boxes of `s`, only after it has received that.

use crate::layout::raw::Link;
use crate::layout::{self, Bytes, Layout, Piece, Source, Target, Workers};
use crate::queue::SignalFlags;
use crate::{Net, Nic, Qp, Rank, Refusal, Region, Result, Scope, Signal, Sym, View, arch};
use bytemuck::{Pod, Zeroable};

/// The handle of a halo plan. Pass it in a kernel's arguments.
///
/// Every thread of the launch makes each call, and the faces' chunks are divided among the blocks. Steps
/// count from 0 over the life of the plan, and none may be skipped.
///
/// ```
/// use wavebell_core::{Net, Nic, Result, Sym, halo::Halo};
///
/// fn step<N: Nic>(net: Net<N>, halo: Halo, field: Sym<f64>, number: u64) -> Result<()> {
///     halo.send(&net, field, number)?;
///     // Work that needs no halo goes here, while the faces are in flight.
///     halo.receive(&net, field, number)
/// }
/// ```
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Halo {
    /// A [`Chunk`] for each piece of what this rank exchanges.
    #[doc(hidden)]
    pub chunks: Region,
    /// The signals, the outboxes and the inboxes.
    #[doc(hidden)]
    pub boxes: Region,
}

/// One piece of the face, edge or corner that a rank exchanges with one neighbour.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Chunk {
    /// The sites that the neighbour needs.
    pub edge: Layout,
    /// Where the neighbour's sites go.
    pub ghost: Layout,
    /// The packed bytes of those that this chunk has.
    pub offset: u64,
    pub len: u64,
    pub peer: Rank,
    pub qp: u32,
    /// The bytes from an even step's box to an odd step's.
    pub pitch: u64,
    pub outbox: u64,
    /// This rank's inbox and signal for this direction.
    pub ours: Mailbox,
    /// The neighbour's for the opposite one.
    pub theirs: Mailbox,
}

/// Offsets in the boxes.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Mailbox {
    pub inbox: u64,
    /// The word after the signal holds the end of an unstaged send that has not been waited for.
    pub signal: u64,
}

impl Chunk {
    #[inline(always)]
    fn piece(&self) -> Piece {
        Piece { offset: self.offset, limit: self.len }
    }
}

impl Halo {
    /// The box for `step`, of the pair at `first`.
    #[inline(always)]
    fn slot(&self, chunk: &Chunk, first: u64, step: u64) -> Sym<u8> {
        Sym::new(self.boxes, first.wrapping_add(step % 2 * chunk.pitch), chunk.len)
    }

    #[inline(always)]
    fn note<'k, N: Nic>(&self, net: &Net<'k, N>, chunk: &Chunk) -> Result<View<'k, u64>> {
        net.view(Sym::new(self.boxes, chunk.ours.signal.wrapping_add(8), 1))
    }

    /// Calls `visit` with each chunk of this block, until one fails.
    #[allow(unsafe_code)]
    #[inline(always)]
    fn each_chunk<'k, N: Nic>(
        &self,
        net: &Net<'k, N>,
        mut visit: impl FnMut(&Chunk, Qp<'k, N>) -> Result<()>,
    ) -> Result<()> {
        const SIZE: u64 = size_of::<Chunk>() as u64;
        let chunks = net.memory(self.chunks)?;
        let mut offset = u64::from(net.block()) * SIZE;
        while offset < chunks.len() {
            if chunks.len() - offset < SIZE {
                return Err(Refusal::OutOfBounds.into());
            }
            // Lanes may leave the loop one by one, but those that are here agree.
            let address = arch::uniform64(chunks.as_ptr() as u64 + offset);
            // SAFETY: the record is aligned and lies within the buffer, and any bytes are a `Chunk`.
            let mut chunk: Chunk = unsafe { arch::constant(address) };
            // Faces are regular layouts. Saying so lets the compiler drop the code for tables.
            (chunk.edge.0.body, chunk.ghost.0.body) = (Link::RUN, Link::RUN);
            visit(&chunk, net.qp(chunk.peer, chunk.qp)?)?;
            offset += u64::from(net.blocks()) * SIZE;
        }
        Ok(())
    }

    /// Packs the edges of `field` chunk by chunk, and posts each chunk with its signal as soon as it is
    /// packed. With peer memory, it is packed straight into the neighbour's inbox.
    ///
    /// The block must see what the last step stored in `field`. Once the call has returned in all
    /// blocks, the field may be changed, while the faces are still in flight. The NIC reads a
    /// contiguous face from the field itself, and this call waits for that.
    #[inline(always)]
    pub fn send<N: Nic, T: Pod>(&self, net: &Net<'_, N>, field: Sym<T>, step: u64) -> Result<()> {
        let result = self.send_nbi(net, field, step).and_then(
            #[inline(always)]
            |()| self.wait_until_read(net),
        );
        // The first thread's wait comes before any thread's change of the field.
        net.sync_block();
        result
    }

    /// Waits until the NIC has read those of the block's chunks that were not staged.
    #[inline(always)]
    fn wait_until_read<N: Nic>(&self, net: &Net<'_, N>) -> Result<()> {
        if net.thread() != 0 {
            return Ok(());
        }
        self.each_chunk(
            net,
            #[inline(always)]
            |chunk, qp| qp.wait_for_noted(self.note(net, chunk)?),
        )
    }

    /// [`send`](Self::send), which never waits for the NIC. The sites that the neighbours need must not
    /// be changed until [`receive`](Self::receive) has returned in all blocks.
    #[inline(always)]
    pub fn send_nbi<N: Nic, T: Pod>(
        &self,
        net: &Net<'_, N>,
        field: Sym<T>,
        step: u64,
    ) -> Result<()> {
        self.each_chunk(
            net,
            #[inline(always)]
            |chunk, _| {
                let peer = net.nearest_peer(chunk.peer, chunk.qp);
                let inbox = self.slot(chunk, chunk.theirs.inbox, step);
                let outbox = self.slot(chunk, chunk.outbox, step);
                let (mapped, from) = (peer.view(inbox)?, Source::new(net, field, &chunk.edge)?);
                let is_unstaged = mapped.is_none() & chunk.edge.is_contiguous();
                let mut unsent = if mapped.is_some() { outbox.none() } else { outbox };
                let mut packed = Ok(0);
                if is_unstaged {
                    let start = chunk.offset.wrapping_add_signed(chunk.edge.0.low);
                    unsent = field.cast::<u8>().clip(start, chunk.len);
                } else {
                    let to = if let Some(mapped) = mapped { mapped } else { net.view(outbox)? };
                    packed = layout::pack(
                        Workers::of(net, Scope::Block),
                        to.into(),
                        &from,
                        chunk.piece(),
                    );
                }
                // Every thread's packed bytes come before the first thread's post.
                net.sync_block();
                if packed.is_err() || net.thread() != 0 {
                    return packed.map(drop);
                }
                let (word, signal) = (
                    Sym::new(self.boxes, chunk.theirs.signal, 1),
                    Signal::Set(step.wrapping_add(1)),
                );
                let end =
                    peer.post_signal(inbox, unsent, word, signal, SignalFlags::own(is_unstaged))?;
                if is_unstaged {
                    self.note(net, chunk)?.set(0, end.to_note());
                }
                Ok(())
            },
        )
    }

    /// Waits for each chunk's signal, and unpacks it into the halo of `field`.
    ///
    /// A block sees its own chunks when the call returns. It sees those of other blocks in the next
    /// launch, or after [`Net::sync_grid`].
    #[inline(always)]
    pub fn receive<N: Nic, T: Pod>(
        &self,
        net: &Net<'_, N>,
        field: Sym<T>,
        step: u64,
    ) -> Result<()> {
        let result = self.each_chunk(
            net,
            #[inline(always)]
            |chunk, qp| {
                let boxes = net.memory(self.boxes)?;
                let to = Target::new(net, field, &chunk.ghost)?;
                qp.wait_signal(&boxes, chunk.ours.signal, step.wrapping_add(1))?;
                let from = Bytes::of(net, self.slot(chunk, chunk.ours.inbox, step))?;
                layout::unpack(Workers::of(net, Scope::Block), &to, from, chunk.piece()).map(drop)
            },
        );
        let result = result.and_then(
            #[inline(always)]
            |()| self.wait_until_read(net),
        );
        // Every thread's unpacking comes before the block's use of the halo, and before the next
        // step's signal, which lets a neighbour go on to fill these inboxes again.
        net.sync_block();
        result
    }
}
