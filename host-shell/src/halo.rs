//! A reusable plan for exchanging the halo of a lattice on a process [`Grid`].
//!
//! Each rank holds a *field*: its sites in row-major order, with `width` more on both sides of each
//! axis. An exchange fills those from the neighbours' edges. Corners travel only if asked for, and
//! a side with no neighbour keeps what it holds. Kernels do the exchange, with the plan's [`Halo`].

use crate::job::grid::{Direction, Grid, MAX_DIMENSIONS, Side};
use crate::layout::{Datatype, Element, Flat, LayoutError, Order};
use crate::{Buffer, Error, Fabric, Rank, Result};
use std::collections::BTreeSet;
use wavebell_core::MAX_MESSAGE;
pub use wavebell_core::halo::Halo;
use wavebell_core::halo::{Chunk, Mailbox};

/// Signals and staging buffers start on cache lines of their own.
const LINE: u64 = 256;
/// The most bytes that a block packs before it posts them.
const CHUNK: u64 = 32 << 10;

/// The way to a neighbour: the side that it lies on along each axis, if any.
type Offset = [Option<Side>];

/// The sites of one rank, which are alike on all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lattice {
    extents: Vec<u64>,
    site_bytes: u64,
    width: u64,
    has_corners: bool,
}

impl Lattice {
    /// Sites of `site_bytes` bytes, with a halo that is `width` sites wide.
    pub fn new(extents: &[u32], site_bytes: u32, width: u32) -> Result<Self> {
        let refuse = |name, problem: String| Err(Error::setting(name, problem));
        let least = extents.iter().copied().min().unwrap_or(0);
        if least == 0 || extents.len() > MAX_DIMENSIONS {
            return refuse(
                "lattice",
                format!("needs 1 to {MAX_DIMENSIONS} extents, none of them 0"),
            );
        }
        crate::config::within("site-bytes", site_bytes.into(), 1, MAX_MESSAGE)?;
        if !(1..=least).contains(&width) {
            return refuse("width", format!("must be from 1 to the least extent, {least}"));
        }
        let extents = extents.iter().map(|&extent| extent.into()).collect();
        let lattice = Self {
            extents,
            site_bytes: site_bytes.into(),
            width: width.into(),
            has_corners: false,
        };
        let is_too_large = |offset: &Vec<_>| {
            !lattice.slab(offset, false).is_ok_and(|edge| edge.size() <= MAX_MESSAGE)
        };
        if lattice.offsets().iter().any(is_too_large) {
            return refuse("lattice", format!("a face has more than {MAX_MESSAGE} bytes"));
        }
        Ok(lattice)
    }

    /// The same lattice, of which the corners and edges travel too, as 9- and 27-point stencils need.
    /// The ranks along the diagonals must be connected then: [`Lattice::peers`] names them.
    #[must_use]
    pub fn with_corners(self) -> Self {
        Self { has_corners: true, ..self }
    }

    /// The ranks with which `rank` exchanges on `grid`, each once and in rising order.
    pub fn peers(&self, grid: &Grid, rank: Rank) -> Vec<Rank> {
        if grid.shape().dimensions() != self.extents.len() {
            return grid.peers(rank);
        }
        let peers = self.offsets().into_iter().filter_map(|offset| route(grid, rank, &offset));
        peers.map(|(peer, _)| peer).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The ways to all neighbours. The opposite of each is as far from the end as it is from the start.
    fn offsets(&self) -> Vec<Vec<Option<Side>>> {
        let axes = self.extents.len() as u32;
        let offset = |number: usize| -> Vec<_> {
            let side =
                |axis| [Some(Side::Minus), None, Some(Side::Plus)][number / 3usize.pow(axis) % 3];
            (0..axes).map(side).collect()
        };
        let most = if self.has_corners { axes as usize } else { 1 };
        let is_wanted =
            |offset: &Vec<Option<Side>>| (1..=most).contains(&offset.iter().flatten().count());
        (0..3usize.pow(axes)).map(offset).filter(is_wanted).collect()
    }

    fn padded(&self) -> Vec<u64> {
        self.extents.iter().map(|extent| extent + 2 * self.width).collect()
    }

    /// The bytes of a field, with its halo.
    pub fn field_len(&self) -> u64 {
        self.padded().iter().product::<u64>() * self.site_bytes
    }

    /// Where the rank's own sites lie in a field.
    pub fn sites(&self) -> Result<Flat> {
        Ok(self.part(&self.extents, &vec![self.width; self.extents.len()])?)
    }

    fn part(&self, sizes: &[u64], starts: &[u64]) -> Result<Flat, LayoutError> {
        let site = Datatype::of(Element::U8).contiguous(self.site_bytes)?;
        site.subarray(&self.padded(), sizes, starts, Order::RowMajor)?.flatten()
    }

    /// The halo at `offset`, or the rank's own sites next to it.
    fn slab(&self, offset: &Offset, is_halo: bool) -> Result<Flat, LayoutError> {
        let (mut sizes, mut starts) = (self.extents.clone(), vec![self.width; self.extents.len()]);
        for Direction { axis, side } in directions(offset) {
            starts[axis] = match (side, is_halo) {
                (Side::Minus, true) => 0,
                (Side::Minus, false) => self.width,
                (Side::Plus, false) => sizes[axis],
                (Side::Plus, true) => sizes[axis] + self.width,
            };
            sizes[axis] = self.width;
        }
        self.part(&sizes, &starts)
    }

    /// Fails on every rank if they differ in the lattice.
    fn agree(&self, fabric: &Fabric) -> Result<()> {
        let mut mine = vec![self.site_bytes, self.width, self.has_corners.into()];
        mine.extend(self.extents.iter().copied().chain([0; MAX_DIMENSIONS]).take(MAX_DIMENSIONS));
        let all = fabric.job().all_gather(bytemuck::cast_slice(&mine))?;
        let mut each = all.chunks(size_of_val(mine.as_slice()));
        each.position(|theirs| !all.starts_with(theirs)).map_or(Ok(()), |rank| {
            Err(Error::setting("lattice", format!("ranks 0 and {rank} differ in it")))
        })
    }
}

fn directions(offset: &Offset) -> impl Iterator<Item = Direction> {
    offset.iter().enumerate().filter_map(|(axis, side)| Some(Direction { axis, side: (*side)? }))
}

/// The neighbour of `rank` at `offset`, and the queue pair of the first direction that leads there.
fn route(grid: &Grid, rank: Rank, offset: &Offset) -> Option<(Rank, u32)> {
    let qp = grid.route(rank, directions(offset).next()?)?.qp;
    Some((
        directions(offset).try_fold(rank, |rank, direction| grid.neighbour(rank, direction))?,
        qp,
    ))
}

/// The layouts, routes, staging buffers and signals of a halo exchange. It serves any field of its
/// lattice.
#[derive(Debug)]
pub struct Plan {
    chunks: Buffer,
    boxes: Buffer,
    bytes_sent: u64,
}

impl Plan {
    /// Makes a plan, together with all ranks. Each face takes the queue pair of
    /// [`Grid::route`], so the fabric must have the NICs and the queue pairs that the grid was given.
    pub fn new(fabric: &mut Fabric, grid: &Grid, lattice: &Lattice) -> Result<Self> {
        grid.check(fabric.job())?;
        lattice.agree(fabric)?;
        let (shape, axes) = (grid.shape(), lattice.extents.len());
        if shape.dimensions() != axes {
            return Err(Error::setting(
                "lattice",
                format!("has {axes} axes, but the grid is {shape}"),
            ));
        }
        // Each offset has its chunks' signals, two inboxes and two outboxes, whether it is used or not.
        let (offsets, mut places, mut len) = (lattice.offsets(), Vec::new(), 0);
        for offset in &offsets {
            let pitch = lattice.slab(offset, false)?.size().next_multiple_of(LINE);
            let inbox = len + LINE * pitch.div_ceil(CHUNK);
            places.push((pitch, Mailbox { signal: len, inbox }));
            len = inbox + 4 * pitch;
        }
        let mut records = Vec::new();
        for ((way, &(pitch, ours)), &(_, theirs)) in
            offsets.iter().zip(&places).zip(places.iter().rev())
        {
            let Some((peer, qp)) = route(grid, fabric.rank(), way) else { continue };
            let (edge, ghost) =
                (lattice.slab(way, false)?.regular()?, lattice.slab(way, true)?.regular()?);
            records.extend((0..edge.size()).step_by(CHUNK as usize).map(|offset| {
                let [ours, theirs] = [ours, theirs].map(|Mailbox { inbox, signal }| Mailbox {
                    inbox: inbox + offset,
                    signal: signal + offset / CHUNK * LINE,
                });
                let (len, outbox) = (CHUNK.min(edge.size() - offset), ours.inbox + 2 * pitch);
                Chunk { edge, ghost, offset, len, peer, qp, pitch, outbox, ours, theirs }
            }));
        }
        // Every face starts to travel before any has its second chunk packed.
        records.sort_by_key(|chunk| chunk.offset);
        let boxes = fabric.alloc(len)?;
        // With limited access rights, this buffer would force all of the job's signals through the
        // NIC.
        let chunks = fabric.alloc(size_of_val(records.as_slice()) as u64)?;
        chunks.write(0, &records)?;
        Ok(Self { chunks, boxes, bytes_sent: records.iter().map(|chunk| chunk.len).sum() })
    }

    /// The handle to pass to kernels.
    pub fn halo(&self) -> Halo {
        Halo { chunks: self.chunks.region(), boxes: self.boxes.region() }
    }

    /// The bytes that this rank sends in a step.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Frees its buffers, together with all ranks.
    pub fn free(self, fabric: &mut Fabric) -> Result<()> {
        fabric.free(self.chunks).and_then(|()| fabric.free(self.boxes))
    }
}
