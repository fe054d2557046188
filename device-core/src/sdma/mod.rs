//! Copies by a GPU's SDMA engine, which kernels post as they post to a NIC.

pub(crate) mod packet;
pub(crate) mod ring;

use crate::arch::{self, Lanes};
use crate::{Net, Nic, Rank, Refusal, Region, Result};
use core::marker::PhantomData;
use core::ops::Range;
use packet::Entry;
use ring::Ring;

/// Bytes that this rank's copy engine can reach: its own, or a peer's in peer memory.
#[derive(Clone, Copy, Debug)]
pub struct Mapped<'k> {
    address: u64,
    len: u64,
    launch: PhantomData<&'k ()>,
}

type Checked = core::result::Result<(), Refusal>;

impl Mapped<'_> {
    /// The number of bytes.
    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// These bytes of it, or [`Refusal::OutOfBounds`].
    #[inline(always)]
    pub fn slice(&self, bytes: Range<u64>) -> Result<Self> {
        if bytes.start > bytes.end || bytes.end > self.len {
            return Err(Refusal::OutOfBounds.into());
        }
        Ok(Self { address: self.address + bytes.start, len: bytes.end - bytes.start, ..*self })
    }

    #[inline(always)]
    fn holds_word(&self, size: u64) -> Checked {
        if self.len < size {
            Err(Refusal::OutOfBounds)
        } else if !self.address.is_multiple_of(size) {
            Err(Refusal::Misaligned)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn takes(&self, from: &Self) -> Checked {
        if from.len > self.len {
            Err(Refusal::OutOfBounds)
        } else if from.len > Entry::MAX_COPY {
            Err(Refusal::TooLong)
        } else if self.address.abs_diff(from.address) < from.len {
            Err(Refusal::Overlap)
        } else {
            Ok(())
        }
    }
}

/// This rank's queue on a copy engine, from [`Net::sdma`].
///
/// Any lanes of any waves may call at once; the lanes of a wave reserve together and ring once.
/// Packets start in the order posted. An addition or a store lands after every copy whose post
/// returned before it. A timeout fails the queue: the error sticks, and the launch reports it.
#[derive(Clone, Copy)]
pub struct Sdma<'k, N> {
    net: Net<'k, N>,
    ring: Ring<'k>,
}

#[allow(unsafe_code)]
impl<'k, N: Nic> Net<'k, N> {
    /// The SDMA queue, if the host has opened one.
    #[inline(always)]
    pub fn sdma(&self) -> Result<Sdma<'k, N>> {
        match self.record.sdma {
            0 => Err(Refusal::NoSdma.into()),
            // SAFETY: the host made the record, and keeps it through the launch.
            record => Ok(Sdma { net: *self, ring: unsafe { Ring::at(record, self.thread) } }),
        }
    }

    /// The queue for copies to `rank`, which is the same in all active lanes.
    #[inline(always)]
    pub(crate) fn sdma_to(&self, rank: Rank) -> Result<Sdma<'k, N>> {
        let sdma = self.sdma()?;
        let links = sdma.ring.layout().links;
        if (links == 0) | (rank.0 >= self.ranks()) {
            return Ok(sdma);
        }
        // SAFETY: the host keeps a word for each rank, and the records that they name, through the launch.
        unsafe {
            let record = crate::handle::constant(links + 8 * u64::from(rank.0));
            Ok(Sdma { ring: Ring::at(record, self.thread), ..sdma })
        }
    }
}

impl<'k, N: Nic> Sdma<'k, N> {
    /// The bytes of `region` at `rank`: this rank, or one whose memory is mapped here.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn buffer(&self, region: Region, rank: Rank) -> Result<Mapped<'k>> {
        if rank.0 >= self.net.ranks() {
            return Err(Refusal::NotMapped.into());
        }
        // SAFETY: the rank exists, and every rank has a first NIC.
        let record = unsafe { self.net.region(region, rank, 0) }?;
        match if rank == self.net.rank() { record.address.0 } else { record.mapped } {
            0 => Err(Refusal::NotMapped.into()),
            address => Ok(Mapped { address, len: record.len, launch: PhantomData }),
        }
    }

    #[inline(always)]
    fn post<const K: usize, F: Fn(usize, u64) -> Entry>(
        &self,
        valid: Checked,
        entry: F,
    ) -> Result<()> {
        let lanes = Lanes::active::<F>(self.ring.thread).group(valid.is_ok());
        let posted = self.ring.post::<K>(lanes, entry);
        valid?;
        posted.map(drop)
    }

    /// Posts a copy of all of `from`, up to 1 GiB, to the start of `to`. They must not overlap, and
    /// both are in use until a [`Self::quiet`].
    #[inline(always)]
    pub fn copy(&self, to: Mapped<'k>, from: Mapped<'k>) -> Result<()> {
        self.post::<1, _>(
            to.takes(&from),
            #[inline(always)]
            |_, _| Entry::copy(to.address, from.address, from.len as u32),
        )
    }

    /// Posts an addition to the 64-bit word at the start of `word`.
    #[inline(always)]
    pub fn add(&self, word: Mapped<'k>, addend: u64) -> Result<()> {
        self.post::<1, _>(
            word.holds_word(8),
            #[inline(always)]
            |_, _| Entry::add(word.address, addend),
        )
    }

    /// Posts a store of the 32-bit word at the start of `word`.
    #[inline(always)]
    pub fn store(&self, word: Mapped<'k>, value: u32) -> Result<()> {
        self.post::<1, _>(
            word.holds_word(4),
            #[inline(always)]
            |_, _| Entry::fence(word.address, value),
        )
    }

    /// [`Self::copy`] and then [`Self::add`], under one doorbell. The addition arrives even if
    /// `from` is empty.
    #[inline(always)]
    pub fn copy_and_add(
        &self,
        to: Mapped<'k>,
        from: Mapped<'k>,
        word: Mapped<'k>,
        addend: u64,
    ) -> Result<()> {
        self.post::<2, _>(
            to.takes(&from).and(word.holds_word(8)),
            #[inline(always)]
            |index, _| match index {
                0 => Entry::copy(to.address, from.address, from.len as u32),
                _ => Entry::add(word.address, addend),
            },
        )
    }

    /// Waits until every packet whose post has returned is done, and makes what they wrote visible.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        let lanes = Lanes::active::<Self>(self.ring.thread).group(true);
        let done = self.ring.layout().done;
        let end = self.ring.post::<1>(
            lanes.filter(lanes.leads()),
            #[inline(always)]
            |_, position| Entry::fence(done, (position + 1) as u32),
        )?;
        self.ring.wait_for_fence(lanes, end)?;
        // The fence comes before the caller's loads of what the copies wrote.
        arch::acquire_from_nic();
        Ok(())
    }
}
