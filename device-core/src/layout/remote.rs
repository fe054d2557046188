//! Puts and gets between two layouts.

use super::flat::{LayoutRecord, Link};
use super::table::Spot;
use super::view::Map;
use super::{Bytes, BytesMut, Layout, Piece, Source, Target, Workers, copy};
use crate::{MAX_MESSAGE, Net, Nic, Qp, Refusal, Request, Result, Scope, Sym, View, arch};
use core::ops::Range;

/// Runs of at least this many bytes, on average, are faster with one WQE each than packed.
/// `wavebell bench strided` measures the crossover.
pub const LONG_RUN: u64 = 4096;

/// How data travels between two layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// One WQE for each stretch that is contiguous in both layouts. No staging buffer is used.
    Direct,
    /// Packed in this rank's staging buffer, with one WQE for each run of the peer's layout.
    Packed,
    /// One WQE. A put leaves packed data in the *peer's* staging buffer. A get reads all from the
    /// lowest byte of the peer's layout to its highest, and picks the runs out here.
    Staged,
}

/// Where a put leaves its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "staged data reaches its layout only if the peer's kernel unpacks it"]
pub enum Landing {
    /// In the peer's layout.
    InPlace,
    /// Packed, in the peer's staging buffer. After a signal, the peer's kernel has to
    /// [`unpack`](super::unpack) it, or [accumulate](super::accumulate_packed) it.
    Staged,
}

/// A buffer with a layout. The layout's table is this rank's, even if the buffer is the peer's.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The buffer.
    pub data: Sym<u8>,
    /// Where the data lies in it.
    pub layout: &'a Layout,
}

/// A put or a get between two layouts of one size. With peer memory it is a copy by the calling
/// threads, which leaves the data where its route would.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// This rank's end.
    pub local: Place<'a>,
    /// The peer's end.
    pub remote: Place<'a>,
    /// The route: usually [`Route::for_put`] or [`Route::for_get`]. To accumulate at the peer, put
    /// with [`Route::Staged`].
    pub route: Route,
    /// This rank's staging buffer, which is as long as the data, or as the peer's layout spans
    /// for a staged get. The direct route needs none.
    pub local_staging: Sym<u8>,
    /// The peer's, for a staged put.
    pub remote_staging: Sym<u8>,
}

#[inline(always)]
fn has_long_runs(layout: &Layout) -> bool {
    layout.runs() <= 1 || layout.size() / LONG_RUN >= layout.runs()
}

/// The bytes from a layout's lowest to its highest.
#[inline(always)]
fn span(layout: &Layout) -> u64 {
    layout.0.high.wrapping_sub(layout.0.low) as u64
}

/// `len` bytes from `start` on. A range that wraps is refused by whatever it slices.
#[inline(always)]
fn range(start: u64, len: u64) -> Range<u64> {
    start..start.wrapping_add(len)
}

/// The layout of the same bytes once they are packed.
#[inline(always)]
fn packed(Layout(layout): &Layout) -> Layout {
    let high = layout.size as i64;
    Layout(LayoutRecord { start: 0, depth: 0, body: Link::RUN, low: 0, high, ..*layout })
}

/// The bytes of `array` at the peer of `qp`, if they are peer memory.
#[inline(always)]
fn mapped<'k, N: Nic>(
    net: &Net<'k, N>,
    qp: &Qp<'_, N>,
    array: Sym<u8>,
) -> Result<Option<View<'k, u8>>> {
    net.nearest_peer(qp.peer(), 0).view(array)
}

impl Route {
    /// The fastest route for a put. It depends only on the layouts, so the peer can compute it too.
    #[inline(always)]
    pub fn for_put(to: &Layout, from: &Layout) -> Self {
        if has_long_runs(to) { Self::by_local_runs(from) } else { Self::Staged }
    }

    /// The fastest route for a get. It is `Staged` only where the peer's runs start less than
    /// [`LONG_RUN`] bytes apart, on average.
    #[inline(always)]
    pub fn for_get(to: &Layout, from: &Layout) -> Self {
        let is_dense = !has_long_runs(from) && span(from) / LONG_RUN < from.runs();
        if is_dense { Self::Staged } else { Self::by_local_runs(to) }
    }

    #[inline(always)]
    fn by_local_runs(local: &Layout) -> Self {
        if has_long_runs(local) { Self::Direct } else { Self::Packed }
    }

    /// Where a put with this route leaves its data.
    #[inline(always)]
    pub fn landing(self) -> Landing {
        if self == Self::Staged { Landing::Staged } else { Landing::InPlace }
    }
}

/// One end of the WQEs: a layout, or one run.
#[derive(Clone, Copy)]
struct Wire<'a> {
    data: Sym<u8>,
    map: Map<'a>,
    /// Where the run starts, if the layout is not used.
    run: Option<u64>,
}

impl Wire<'_> {
    #[inline(always)]
    fn locate(&self, offset: u64) -> Result<Spot> {
        match self.run {
            Some(start) => Ok(Spot { at: start.wrapping_add(offset), before: offset, run: !0 }),
            None => self.map.locate(offset),
        }
    }

    #[inline(always)]
    fn staged(self, wanted: bool, data: Sym<u8>, start: u64) -> Self {
        let data = if wanted { data } else { self.data };
        Self { data, run: wanted.then_some(start), ..self }
    }
}

/// Posts, with deferred doorbells, a request for each stretch that starts in the caller's share of
/// `len` bytes.
#[inline(always)]
fn post_runs<N: Nic>(
    workers: Workers,
    qp: &Qp<'_, N>,
    [local, remote]: [Wire<'_>; 2],
    len: u64,
    request: impl Fn(crate::Local, crate::Remote) -> Request,
) -> Result<()> {
    let here = qp.local(local.data.region())?.slice(local.data.byte_range())?;
    let there = qp.remote(remote.data.region())?.slice(remote.data.byte_range())?;
    let Range { start: mut offset, end } = workers.share(len);
    while offset < end {
        let (ours, theirs) = (local.locate(offset)?, remote.locate(offset)?);
        let in_message = offset % MAX_MESSAGE;
        let step = ours.left().min(theirs.left()).min(len - offset).min(MAX_MESSAGE - in_message);
        if (ours.before == 0) | (theirs.before == 0) | (in_message == 0) {
            let spans = (here.slice(range(ours.at, step))?, there.slice(range(theirs.at, step))?);
            qp.post_deferred(request(spans.0, spans.1))?;
        }
        offset += step;
    }
    Ok(())
}

impl<'a> Strided<'a> {
    /// Both ends, once they are known to fit their buffers and each other.
    #[inline(always)]
    fn wires<N: Nic>(&self, net: &Net<'a, N>, puts: bool) -> Result<[Wire<'a>; 2]> {
        let Self { local, remote, .. } = *self;
        if local.layout.size() != remote.layout.size() {
            return Err(Refusal::SizesDiffer.into());
        }
        let (here, there) = (local.data.byte_len(), remote.data.byte_len());
        let ours = Map::new(local.layout, local.layout.table(net)?, here, !puts)?;
        let theirs = Map::new(remote.layout, remote.layout.table(net)?, there, puts)?;
        Ok([
            Wire { data: local.data, map: ours, run: None },
            Wire { data: remote.data, map: theirs, run: None },
        ])
    }

    #[inline(always)]
    fn staging<N: Nic, const W: bool>(&self, net: &Net<'a, N>, len: u64) -> Result<Bytes<'a, W>> {
        Bytes::of(net, self.local_staging)?.slice(0..len)
    }

    /// Posts the put, and says whether the peer has work left to do.
    ///
    /// A later signal on `qp` by any thread of the scope lands after all the data. The source and
    /// this rank's staging buffer must not be changed until a [`Qp::quiet`].
    #[inline(always)]
    pub fn put<N: Nic>(&self, net: &Net<'a, N>, scope: Scope, qp: &Qp<'_, N>) -> Result<Landing> {
        let (workers, size) = (Workers::of(net, scope), self.local.layout.size());
        let [local, remote] = self.wires(net, true)?;
        let is_staged = self.route == Route::Staged;
        let mapped =
            mapped(net, qp, if is_staged { self.remote_staging } else { self.remote.data })?;
        let packs = self.route != Route::Direct && !self.local.layout.is_contiguous();
        // What any thread has stored in the source comes before the others' loads and posts.
        scope.sync(net);
        let mut result = Ok(());
        if packs | mapped.is_some() {
            let bytes =
                if let Some(mapped) = mapped { mapped.into() } else { self.staging(net, size)? };
            let is_in_place = mapped.is_some() & !is_staged;
            let layout = if is_in_place { *self.remote.layout } else { packed(self.remote.layout) };
            let bytes: BytesMut<'_> = if is_in_place { bytes } else { bytes.slice(0..size)? };
            let to = Target { bytes, map: Map::unchecked(&layout, remote.map.table) };
            let from = Source::new(net, self.local.data, self.local.layout)?;
            result = copy(workers, &to, &from, Piece::ALL).map(drop);
            // Every thread's bytes come before any thread's post.
            scope.sync(net);
        }
        if mapped.is_some() {
            // The stores come before the caller's signal, for the peer.
            arch::release_to_nic();
            return result.map(|()| self.route.landing());
        }
        let wires = [
            local.staged(packs, self.local_staging, 0),
            remote.staged(is_staged, self.remote_staging, 0),
        ];
        if result.is_ok() {
            result = post_runs(workers, qp, wires, size, |from, to| Request::write(to, from));
        }
        // Every thread's posts come before the one flush, which beside a post would cost a WQE.
        scope.sync(net);
        let flushed = if scope.index(net) == 0 { qp.flush() } else { Ok(()) };
        // The flush comes before any thread's signal.
        scope.sync(net);
        result.and(flushed).map(|()| self.route.landing())
    }

    /// Gets the data, and waits until every thread of the scope sees it in the local layout. The
    /// peer's kernel takes no part.
    #[inline(always)]
    pub fn get<N: Nic>(&self, net: &Net<'a, N>, scope: Scope, qp: &Qp<'_, N>) -> Result<()> {
        let (workers, theirs) = (Workers::of(net, scope), self.remote.layout.0);
        let [local, remote] = self.wires(net, false)?;
        let mapped = mapped(net, qp, self.remote.data)?;
        let (stages, whole) = (self.route != Route::Direct, self.route == Route::Staged);
        let len = if whole { span(self.remote.layout) } else { theirs.size };
        let source = match mapped {
            Some(mapped) => Some(mapped.into()),
            None if stages => Some(self.staging(net, len)?),
            None => None,
        };
        let wires = [
            local.staged(stages, self.local_staging, 0),
            remote.staged(whole, remote.data, theirs.low as u64),
        ];
        // Every thread's earlier use of the target and of the staged bytes comes before the reads.
        scope.sync(net);
        let mut result = Ok(());
        if mapped.is_some() {
            // These loads must not be served from lines that an earlier get left in a cache.
            arch::acquire_from_nic();
        } else {
            let posted = post_runs(workers, qp, wires, len, Request::read);
            // A quiet covers the posts that have returned, so those of all threads come first.
            scope.sync(net);
            result = posted.and(qp.quiet());
        }
        if let Some(bytes) = source {
            // A staged copy of the peer's layout starts at its lowest byte.
            let shift = if mapped.is_some() { 0 } else { theirs.low };
            let [start, low, high] = [theirs.start, theirs.low, theirs.high];
            let (start, low, high) =
                (start.wrapping_sub(shift), low.wrapping_sub(shift), high.wrapping_sub(shift));
            let shifted = Layout(LayoutRecord { start, low, high, ..theirs });
            let layout = if whole | mapped.is_some() { shifted } else { packed(&shifted) };
            let from = Source { bytes, map: Map::unchecked(&layout, remote.map.table) };
            let to = Target::new(net, self.local.data, self.local.layout)?;
            if result.is_ok() {
                result = copy(workers, &to, &from, Piece::ALL).map(drop);
            }
            // Every thread's part of the target comes before any thread's use of it.
            scope.sync(net);
        }
        result
    }
}
