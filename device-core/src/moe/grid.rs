//! How the blocks of a launch work through a half together, and signal the other ranks.

use super::places::{Part, Place};
use super::{Call, Exchange};
use crate::arch::{self, SystemWord};
use crate::nic::Side;
use crate::shmem::together::{pack, unpack};
use crate::{Compare, Error, ErrorKind, Items, Net, Nic, Peer, Rank, Refusal, Result, Scope};
use crate::{Signal, Sym, Wait};

/// The halves of a round, each with the number of barriers that come before it there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Half {
    DispatchSend = 0,
    DispatchReceive = 3,
    CombineSend = 5,
    CombineReceive = 7,
}

const BARRIERS_IN_ROUND: u64 = 8;

/// The words of [`Part::Control`].
#[derive(Clone, Copy)]
enum Control {
    /// The blocks at the barrier.
    Arrived,
    /// The barriers passed, which also tells the round and whose turn it is.
    Passed,
    /// The bits of the first error.
    Error,
}

/// A half under way.
pub(super) struct Grid<'k, N> {
    pub call: Call<'k, N>,
    half: Half,
    /// The barriers passed before it.
    passed: u64,
}

impl<'k, N: Nic> Grid<'k, N> {
    #[inline(always)]
    pub fn new(net: &Net<'k, N>, exchange: &Exchange, half: Half) -> Self {
        let mut grid = Self { call: Call::new(net, exchange), half, passed: 0 };
        // It cannot change before this block comes to the next barrier.
        grid.passed = arch::uniform64(grid.word(Control::Passed).map_or(0, SystemWord::load));
        grid
    }

    #[inline(always)]
    fn word(&self, word: Control) -> Result<SystemWord> {
        self.call.view(self.call.part(Part::Control)).word(word as u64)
    }

    #[inline(always)]
    fn round(&self) -> u64 {
        self.passed / BARRIERS_IN_ROUND + 1
    }

    /// Refuses a half whose turn it is not.
    #[inline(always)]
    pub fn check_turn(&self) -> Result<()> {
        let error = self.word(Control::Error)?;
        if self.passed % BARRIERS_IN_ROUND == self.half as u64 {
            return Ok(());
        }
        unpack(arch::uniform64(error.load())).and(Err(Refusal::OutOfOrder.into()))
    }

    /// Gives the block one result, and leaves an error for the other blocks to find.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn agree(&self, result: Result<()>) -> Result<()> {
        let result = Scope::Block.agree(&self.call.net, result);
        if result.is_err() && self.call.net.thread() == 0 {
            self.word(Control::Error)?.compare_swap(0, pack(result));
        }
        result
    }

    /// Waits for all blocks, unless any has an error. What they stored is then visible, to mapped
    /// peers too.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn barrier(&self, result: Result<()>) -> Result<()> {
        self.agree(result)?;
        let result = if self.call.net.thread() == 0 { self.arrive() } else { Ok(()) };
        self.agree(result)
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn arrive(&self) -> Result<()> {
        let (arrived, error) = (self.word(Control::Arrived)?, self.word(Control::Error)?);
        let barriers = self.word(Control::Passed)?;
        let passed = barriers.load();
        unpack(error.load())?;
        // That count is read before this block arrives, and so before it can change. The block's
        // stores come before its arrival too, for the other blocks, the NIC and the peers.
        arch::release_to_nic();
        if arrived.fetch_add(1) + 1 == self.call.net.blocks().into() {
            arrived.store(0);
            // All arrivals, and the count's reset, come before the word that lets the blocks go on.
            arch::order_system();
            barriers.store(passed + 1);
        }
        // A block that waits for a dead peer is to time out first, and so name it.
        let net = &self.call.net;
        let timeout = 2 * net.qp(net.rank(), 0)?.state().queue(Side::Send).layout().timeout;
        let (start, mut turns) = (net.clock(), 0u32);
        loop {
            // The clock is read first, so that a lane which was not running gets another look.
            let waited = net.clock().wrapping_sub(start);
            if barriers.load() != passed {
                // That word comes before the block's loads of what the others stored.
                arch::acquire_from_nic();
                return Ok(());
            }
            unpack(error.load())?;
            if waited > timeout {
                return Err(Error::on_qp(ErrorKind::Timeout(Wait::Blocks), net.rank(), 0));
            }
            turns = turns.saturating_add(1);
            net.thread.pause(turns);
        }
    }

    /// The word that `rank` signals in this half, or in the one that this half receives from.
    #[inline(always)]
    fn arrival(&self, rank: u64) -> Sym<u64> {
        let combining = matches!(self.half, Half::CombineSend | Half::CombineReceive);
        let word = u64::from(combining) * self.call.ranks() + rank;
        self.call.sym(self.call.part(Part::Arrivals).clip(8 * word, 8)).cast()
    }

    /// `rank`, on the queue pair that both ends use.
    #[inline(always)]
    fn peer(&self, rank: u64) -> Peer<'k, N> {
        let net = &self.call.net;
        net.nearest_peer(Rank(rank as u32), (net.rank().0 + rank as u32) % net.qps().max(1))
    }

    /// Sends every other rank what `staged` has for it, as where to and what, and a signal.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn send(&self, staged: impl Fn(u64) -> (Place, Place)) -> Result<()> {
        let (call, mut result) = (&self.call, Ok(()));
        for other in call.waves(call.ranks() - 1) {
            let rank = call.other(other);
            let (to, from) = staged(rank);
            let len = if call.memory_of(rank).is_empty() { from.len } else { 0 };
            if call.net.lane() == 0 {
                result = result.and(self.post(rank, to, from.clip(0, len)));
            }
        }
        self.agree(result)
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn post(&self, rank: u64, to: Place, from: Place) -> Result<()> {
        let (call, signal) = (&self.call, Signal::Set(self.round()));
        self.peer(rank).post_signal(call.sym(to), call.sym(from), self.arrival(call.me()), signal)
    }

    /// Waits, in every block, for what all other ranks send.
    #[inline(always)]
    pub fn receive(&self) -> Result<()> {
        self.agree(self.wait())
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn wait(&self) -> Result<()> {
        for other in Scope::Block.items(&self.call.net, self.call.ranks() - 1) {
            let rank = self.call.other(other);
            self.peer(rank).wait_until(self.arrival(rank), Compare::Ge(self.round()))?;
        }
        Ok(())
    }
}

impl<N: Nic> Call<'_, N> {
    /// The other ranks by number, from the next one on.
    #[inline(always)]
    fn other(&self, number: u64) -> u64 {
        let rank = self.me() + 1 + number;
        if rank < self.ranks() { rank } else { rank - self.ranks() }
    }

    /// Deals the numbers below `count` out to the waves of the launch.
    #[inline(always)]
    pub(super) fn waves(&self, count: u64) -> Items {
        let (net, width) = (&self.net, self.net.wave_width().max(1));
        let wave = arch::uniform(net.thread() / width) * net.blocks() + net.block();
        Items::new(wave, net.blocks() * net.threads().div_ceil(width), count)
    }

    /// Deals the numbers below `count` out to the threads of the launch.
    #[inline(always)]
    pub(super) fn threads(&self, count: u64) -> Items {
        let net = &self.net;
        Items::new(net.block() * net.threads() + net.thread(), net.blocks() * net.threads(), count)
    }
}
