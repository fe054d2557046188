//! A stencil on a lattice that is spread over the ranks, with its halo exchanged in each step.
//!
//! A site is a row of words, each of which becomes itself plus a weighted sum of the same word of
//! the sites around it, wrapping. The weights are odd, so no wrong word is multiplied away.

use bytemuck::{Pod, Zeroable};
use wavebell_core::halo::Halo;
use wavebell_core::{Memory, Net, Nic, Region, Result, Scope, Sym, kernel};

/// The arguments of [`Stencil`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Args {
    /// The plan.
    pub halo: Halo,
    /// The field before the step, with room for its halo. It has fewer than 2^31 words.
    pub from: Region,
    /// The field after the step.
    pub to: Region,
    /// The number of the step.
    pub step: u64,
    /// The extents of this rank's sites, 16 bits each, with the last axis lowest.
    pub extents: [u64; 2],
    /// The number of axes.
    pub dimensions: u32,
    /// The width of the halo.
    pub width: u32,
    /// The words of a site.
    pub words: u32,
    /// The words of all this rank's sites.
    pub all_words: u32,
    /// The bytes of a word: 1 or 4.
    pub word_bytes: u16,
    /// Not 0 if the stencil also takes the nearest sites along the diagonals.
    pub corners: u16,
    /// 0 to exchange the halo and compute the interior meanwhile; then 1 for the other sites.
    pub phase: u32,
}

/// The weight of the site at `distance` in the direction with this index: `0-`, `0+`, `1-` and so on.
#[inline(always)]
pub fn weight(direction: u32, distance: u32) -> u32 {
    (2 * direction + 3).wrapping_add(distance.wrapping_mul(32))
}

/// The weight of the site along a diagonal. Each axis has a digit of `offsets` in base 3, with the last
/// axis lowest: 0 for a step back, 1 for none and 2 for a step on.
#[inline(always)]
pub fn diagonal_weight(offsets: u32) -> u32 {
    2 * offsets + 101
}

impl Args {
    /// [`Self::extents`] for up to six extents.
    pub fn pack_extents(extents: &[u16]) -> [u64; 2] {
        let bits = extents.iter().fold(0, |bits: u128, &extent| bits << 16 | u128::from(extent));
        [bits as u64, (bits >> 64) as u64]
    }

    /// Calls `visit` with each axis from the last, its extent, and its stride in words.
    #[inline(always)]
    fn each_axis(&self, mut visit: impl FnMut(u32, u32, u32) -> Result<()>) -> Result<()> {
        let ([mut low, mut high], mut stride) = (self.extents, self.words);
        for axis in (0..self.dimensions).rev() {
            let extent = u32::from(low as u16).max(1);
            visit(axis, extent, stride)?;
            stride *= extent + 2 * self.width;
            (low, high) = (low >> 16 | high << 48, high >> 16);
        }
        Ok(())
    }

    #[inline(always)]
    fn load(&self, field: &Memory<'_>, word: u32) -> Result<u32> {
        match self.word_bytes {
            4 => field.load(4 * u64::from(word)),
            _ => field.load::<u8>(word.into()).map(u32::from),
        }
    }

    /// Computes word `number` of this rank's sites, if it belongs to this phase.
    #[inline(always)]
    fn update(&self, from: &Memory<'_>, to: &Memory<'_>, number: u32) -> Result<()> {
        let words = self.words.max(1);
        let (mut site, mut word, mut needs_halo) = (number / words, number % words, false);
        self.each_axis(
            #[inline(always)]
            |_, extent, stride| {
                let at = site % extent;
                needs_halo |= at < self.width || at + self.width >= extent;
                (site, word) = (site / extent, word + (at + self.width) * stride);
                Ok(())
            },
        )?;
        if needs_halo != (self.phase == 1) {
            return Ok(());
        }
        let mut sum = self.load(from, word)?;
        self.each_axis(
            #[inline(always)]
            |axis, _, stride| {
                for distance in 1..self.width + 1 {
                    let before = self.load(from, word - distance * stride)?;
                    let after = self.load(from, word + distance * stride)?;
                    sum = sum
                        .wrapping_add(before.wrapping_mul(weight(2 * axis, distance)))
                        .wrapping_add(after.wrapping_mul(weight(2 * axis + 1, distance)));
                }
                Ok(())
            },
        )?;
        let diagonals = if self.corners == 0 { 0 } else { 3u32.wrapping_pow(self.dimensions) };
        for offsets in 0..diagonals {
            let (mut digits, mut other, mut moves) = (offsets, word, 0);
            self.each_axis(
                #[inline(always)]
                |_, _, stride| {
                    other = (other + digits % 3 * stride).wrapping_sub(stride);
                    (moves, digits) = (moves + u32::from(digits % 3 != 1), digits / 3);
                    Ok(())
                },
            )?;
            if moves > 1 {
                sum = sum
                    .wrapping_add(self.load(from, other)?.wrapping_mul(diagonal_weight(offsets)));
            }
        }
        match self.word_bytes {
            4 => to.store(4 * u64::from(word), sum),
            _ => to.store(word.into(), sum as u8),
        }
    }
}

#[inline(always)]
fn stencil<N: Nic>(net: Net<'_, N>, args: Args) -> Result<()> {
    let (from, to) = (net.memory(args.from)?, net.memory(args.to)?);
    let field = Sym::<u8>::new(args.from, 0, from.len());
    if args.phase == 0 {
        args.halo.send_nbi(&net, field, args.step)?;
    }
    let each = args.all_words.div_ceil(net.blocks().max(1));
    let first = (net.block() * each).min(args.all_words);
    for item in Scope::Block.items(&net, each.min(args.all_words - first).into()) {
        args.update(&from, &to, first + item as u32)?;
    }
    if args.phase == 0 {
        args.halo.receive(&net, field, args.step)?;
    }
    Ok(())
}

kernel!(pub Stencil = stencil(Args), max_threads = 512);
