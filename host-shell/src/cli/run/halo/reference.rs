//! The whole lattice in one process, with no halo and no layouts: what the ranks must arrive at.

use wavebell_kernels::halo::{diagonal_weight, weight};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A lattice, with one `u32` for each word of each site.
pub struct Whole {
    pub extents: Vec<usize>,
    pub periodic: Vec<bool>,
    pub words: usize,
    /// The bytes of a word, of which only these count.
    pub word_bytes: usize,
    pub width: usize,
    pub corners: bool,
}

/// What word `index` of the whole lattice starts as.
pub fn initial(index: usize) -> u32 {
    xxh3_64_with_seed(&index.to_le_bytes(), 7) as u32
}

impl Whole {
    /// The words after `steps` steps.
    pub fn after(&self, steps: u64) -> Vec<u32> {
        let len = self.extents.iter().product::<usize>() * self.words;
        (0..steps).fold((0..len).map(initial).collect(), |field: Vec<u32>, _| self.step(&field))
    }

    fn step(&self, field: &[u32]) -> Vec<u32> {
        let mut next = field.to_vec();
        for (axis, &extent) in self.extents.iter().enumerate() {
            let slab = self.extents[axis + 1..].iter().product::<usize>() * self.words;
            for (number, sums) in next.chunks_mut(slab).enumerate() {
                let at = number % extent;
                for (side, distance) in (1..=self.width).flat_map(|far| [(0, far), (1, far)]) {
                    let there = at as isize + [-1, 1][side] * distance as isize;
                    let wrapped = there.rem_euclid(extent as isize);
                    if wrapped == there || self.periodic[axis] {
                        let weight = weight((2 * axis + side) as u32, distance as u32);
                        let others = &field[(number - at + wrapped as usize) * slab..];
                        for (sum, other) in sums.iter_mut().zip(others) {
                            *sum = sum.wrapping_add(other.wrapping_mul(weight));
                        }
                    }
                }
            }
        }
        if self.corners {
            self.add_diagonals(field, &mut next);
        }
        next
    }

    fn add_diagonals(&self, field: &[u32], next: &mut [u32]) {
        let axes = self.extents.len();
        for offsets in 0..3usize.pow(axes as u32) {
            let step =
                |axis: usize| (offsets / 3usize.pow((axes - 1 - axis) as u32) % 3) as isize - 1;
            if (0..axes).filter(|&axis| step(axis) != 0).count() < 2 {
                continue;
            }
            let neighbour = |site: usize| {
                let (mut other, mut stride) = (0, 1);
                for (axis, &extent) in self.extents.iter().enumerate().rev() {
                    let there = (site / stride % extent) as isize + step(axis);
                    let wrapped = there.rem_euclid(extent as isize);
                    other += (wrapped == there || self.periodic[axis]).then_some(wrapped)? as usize
                        * stride;
                    stride *= extent;
                }
                Some(&field[other * self.words..])
            };
            for (site, sums) in next.chunks_mut(self.words).enumerate() {
                for (sum, other) in sums.iter_mut().zip(neighbour(site).unwrap_or_default()) {
                    *sum = sum.wrapping_add(other.wrapping_mul(diagonal_weight(offsets as u32)));
                }
            }
        }
    }

    /// The bytes of the block of `local` sites at these grid `coordinates`, in row-major order.
    pub fn block(
        &self,
        local: &[u32],
        coordinates: &[u32],
        word: impl Fn(usize) -> u32,
    ) -> Vec<u8> {
        let mut sites = vec![0];
        for ((&whole, &extent), &at) in self.extents.iter().zip(local).zip(coordinates) {
            let range = at as usize * extent as usize..(at as usize + 1) * extent as usize;
            sites = sites
                .iter()
                .flat_map(|site| range.clone().map(move |at| site * whole + at))
                .collect();
        }
        let words = sites.iter().flat_map(|site| site * self.words..(site + 1) * self.words);
        words
            .flat_map(|index| word(index).to_le_bytes().into_iter().take(self.word_bytes))
            .collect()
    }
}
