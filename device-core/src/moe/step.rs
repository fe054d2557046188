//! One step of a dispatch or a combine: its slot, its flags, and what a failure does.

use super::memory::Place;
use super::places::{self, BARRIER, FAILURE, Flags, MASK, MISMATCH};
use super::plan::{Mode, Plan};
use super::table::Table;
use crate::{
    AtomicRef, Error, ErrorKind, Net, Nic, Peer, Qp, Rank, Refusal, Request, Result, Signal, Sym,
};

/// A flag has its step's number plus one above this many bits, and a fingerprint in them.
pub(super) const NUMBER_SHIFT: u32 = 16;

/// One thread's part in a step.
#[derive(Clone, Copy)]
pub(super) struct Step<'k, N> {
    pub net: Net<'k, N>,
    pub plan: Plan,
    /// This rank's buffer.
    pub memory: Place<'k, u8>,
    /// Its index in its call.
    pub index: u32,
    /// Its number among all steps that have used the buffer.
    pub number: u64,
    /// What all ranks must agree on.
    pub fingerprint: u32,
    /// This rank's tokens in the whole call.
    pub tokens: u32,
    /// The rows that earlier steps of a dispatch have entered in the route.
    pub entries: u32,
}

/// Gives the step and the call's arguments `A` anew. Each part of a step does so where it starts,
/// and inside its loops. An AMD GPU would otherwise work out all that any part needs before the
/// first, and keep it in registers that it does not have.
pub(super) trait Load<'k, N, A>: Fn() -> (Step<'k, N>, A) {}

impl<'k, N, A, F: Fn() -> (Step<'k, N>, A)> Load<'k, N, A> for F {}

impl<'k, N: Nic> Step<'k, N> {
    #[inline(always)]
    pub fn me(&self) -> u32 {
        self.net.rank().0
    }

    #[inline(always)]
    pub fn is_first_thread(&self) -> bool {
        self.net.block() | self.net.thread() == 0
    }

    #[inline(always)]
    pub fn word(&self, index: u64) -> Result<AtomicRef<'k, u64>> {
        self.memory.of().skip(index).view(1).atomic(0)
    }

    #[inline(always)]
    pub fn sync_grid(&self) -> Result<()> {
        self.net.sync_grid(self.memory.of().skip(BARRIER).view(2), Ok(()))
    }

    /// Tells the host of `error`, and makes every later call on the buffer return it. The caller goes
    /// on, so that its block still meets at every barrier.
    #[inline(always)]
    pub fn fail(&self, error: Error) {
        if let Ok(failure) = self.word(FAILURE) {
            failure.compare_swap(0, error.to_bits());
        }
        self.net.report(error);
    }

    /// If a call to `peer` has failed, masks that peer or fails the buffer.
    #[inline(always)]
    fn conclude(&self, peer: u32, result: Result<()>) {
        let Err(error) = result else { return };
        match self.mask_of(peer) {
            Ok(masked) if self.plan.has(Mode::MASKING) & (peer != self.me()) & is_loss(error) => {
                masked.store(1)
            }
            _ => self.fail(error),
        }
    }

    #[inline(always)]
    fn mask_of(&self, peer: u32) -> Result<AtomicRef<'k, u32>> {
        self.memory.skip(MASK).of().skip(peer.into()).view(1).atomic(0)
    }

    #[inline(always)]
    pub fn is_masked(&self, peer: u32) -> bool {
        self.plan.has(Mode::MASKING) && self.mask_of(peer).is_ok_and(|word| word.load() != 0)
    }

    /// The buffer of `rank` if this GPU can address it, and otherwise nothing.
    #[inline(always)]
    pub fn memory_of(&self, rank: u32) -> Place<'k, u8> {
        if rank == self.me() { self.memory } else { self.mapped(self.plan.memory, rank) }
    }

    /// The array `sym` of `rank`, if this GPU can address it.
    #[inline(always)]
    pub fn mapped(&self, sym: Sym<u8>, rank: u32) -> Place<'k, u8> {
        Place::new(self.net.peer_view(Rank(rank), sym))
    }

    /// Whether only the NIC reaches `rank`.
    #[inline(always)]
    pub fn is_remote(&self, rank: u32) -> bool {
        self.plan.has(Mode::NETWORK) && self.memory_of(rank).is_nowhere()
    }

    #[inline(always)]
    fn slot_index(&self) -> u32 {
        self.number as u32 & (2 * self.plan.in_flight() - 1)
    }

    /// The byte of a buffer at which the step's slot starts.
    #[inline(always)]
    pub fn slot(&self) -> u64 {
        self.plan.slots.bytes() + self.plan.slot_stride.times(self.slot_index())
    }

    /// The byte of a buffer at which flag number `index` of the step's `flags` lies.
    #[inline(always)]
    pub fn flag(&self, flags: Flags, index: u32) -> u64 {
        places::flags_at(self.net.ranks(), self.slot_index(), flags) + 8 * u64::from(index)
    }

    #[inline(always)]
    fn least_flag_value(&self) -> u64 {
        self.number.wrapping_add(1) << NUMBER_SHIFT
    }

    #[inline(always)]
    fn flag_value(&self) -> u64 {
        self.least_flag_value() | u64::from(self.fingerprint as u16)
    }

    /// The index of the queue pair that this rank and `peer` use. All between them is ordered on it.
    #[inline(always)]
    fn qp_index(&self, peer: u32) -> u32 {
        match self.net.qps() {
            0 | 1 => 0,
            qps => self.me().wrapping_add(peer) % qps,
        }
    }

    #[inline(always)]
    fn peer(&self, peer: u32) -> Peer<'k, N> {
        self.net.nearest_peer(Rank(peer), self.qp_index(peer))
    }

    /// Notes that the header for `reader` has been posted.
    #[inline(always)]
    pub fn note_posted(&self, reader: u32) {
        if let Ok(word) = self.word(self.flag(Flags::Posted, reader) / 8) {
            word.store(self.flag_value());
        }
    }

    /// Gives the header for `reader` a moment to be posted. Tokens that got into the queue ahead of it
    /// could not be unpacked until it had arrived, but nothing else depends on this.
    #[inline(always)]
    pub fn yield_to_header(&self, reader: u32) {
        const LOOKS: u32 = 32;
        if let Ok(word) = self.word(self.flag(Flags::Posted, reader) / 8) {
            let mut looks = 0;
            while (word.load() != self.flag_value()) & (looks < LOOKS) {
                looks += 1;
            }
        }
    }

    /// Sets the flag at byte `at` of this rank's or a mapped `buffer`, after what the caller has stored.
    #[inline(always)]
    pub fn signal_in(&self, buffer: Place<'k, u8>, at: u64) {
        let _ = self.net.signal_at(buffer.skip(at).of().view(1), self.flag_value());
    }

    /// Sets the flag at byte `at` of `peer`'s buffer, after what the caller has stored or posted. With
    /// `data`, it first writes that to the given byte of the buffer, under the same doorbell.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn signal(&self, peer: u32, data: Option<(u64, Sym<u8>)>, at: u64) {
        if self.is_masked(peer) {
            return;
        }
        if (peer == self.me()) | !self.plan.has(Mode::NETWORK) {
            return self.signal_in(self.memory_of(peer), at);
        }
        let (word, value) =
            (part_of(self.plan.memory, at, 8).cast(), Signal::Set(self.flag_value()));
        let result = match data {
            Some((to, from)) => {
                let to = part_of(self.plan.memory, to, from.len());
                self.peer(peer).put_signal_nbi(to, from, word, value)
            }
            None => self.peer(peer).signal(word, value),
        };
        self.conclude(peer, result);
    }

    /// Posts a write of this rank's `from` to byte `to` of `peer`'s buffer. With `DEFERRED`, its
    /// doorbell waits for the signal that follows.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn post<const DEFERRED: bool>(&self, peer: u32, to: u64, from: Sym<u8>) {
        if !self.is_masked(peer) {
            let to = part_of(self.plan.memory, to, from.len());
            self.conclude(peer, write::<DEFERRED, N>(self.peer(peer).qp(), to, from));
        }
    }

    /// Waits for `flag`, which `peer` is to set, and says whether it came.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn wait(&self, peer: u32, flag: Place<'k, u8>) -> bool {
        if self.is_masked(peer) {
            return false;
        }
        let result =
            match self.peer(peer).qp().wait_signal_at(flag.of().view(1), self.least_flag_value()) {
                Ok(value) if value == self.flag_value() => return true,
                Ok(_) => {
                    if let Ok(word) = self.word(MISMATCH) {
                        word.store(self.number.wrapping_add(1));
                    }
                    let kind = ErrorKind::Refused(Refusal::ShapesDiffer);
                    Error::on_qp(kind, Rank(peer), self.qp_index(peer))
                }
                Err(error) => error,
            };
        self.conclude(peer, Err(result));
        false
    }

    /// The blocks that have a table. The others take no share of the work that needs one.
    #[inline(always)]
    pub fn workers(&self) -> u32 {
        self.net.blocks().min(self.plan.table_blocks)
    }

    #[inline(always)]
    pub fn table(&self) -> Table<'k> {
        let (block, stride) = (self.net.block(), self.plan.table_stride);
        let words = if block < self.plan.table_blocks { (stride.bytes() / 4) as u32 } else { 0 };
        let large = self.memory.skip(places::tables_at(self.net.ranks()) + stride.times(block));
        Table::new(&self.net, stride.0 != 0, large.of(), words)
    }
}

/// The `len` bytes from byte `at` of `array` on. Their use checks them against its memory region.
#[inline(always)]
pub(super) fn part_of(array: Sym<u8>, at: u64, len: u64) -> Sym<u8> {
    Sym::new(array.region(), array.byte_range().start.wrapping_add(at), len)
}

#[inline(always)]
fn write<const DEFERRED: bool, N: Nic>(qp: Qp<'_, N>, to: Sym<u8>, from: Sym<u8>) -> Result<()> {
    let remote = qp.remote(to.region())?.slice(to.byte_range())?;
    let local = qp.local(from.region())?.slice(from.byte_range())?;
    if DEFERRED { qp.post_deferred(Request::write(remote, local)) } else { qp.put(remote, local) }
}

/// Whether `error` means that a peer is lost, rather than that a call was wrong.
#[inline(always)]
fn is_loss(error: Error) -> bool {
    !matches!(error.kind(), ErrorKind::Refused(_))
}
