//! A rank's seeded input for one round, and what the layer must make of it.

use super::{Routing, Workload};
use wavebell_core::moe::{DROPPED, SCALE_GROUP, bf16};

/// The choices of a rank's tokens. Other ranks work them out too, to check their counts.
pub fn choices(workload: &Workload, rank: u32, round: u32) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(u64::from(rank) << 32 | u64::from(round));
    let tokens = match workload.routing {
        Routing::Uneven if (rank + round) % 2 == 1 => 0,
        Routing::Uneven => random.u32(0..=workload.tokens),
        Routing::Uniform | Routing::OneExpert => workload.tokens,
    };
    let mut deck: Vec<i32> = (0..workload.experts as i32).collect();
    let mut choices = Vec::new();
    for _ in 0..tokens {
        for k in 0..workload.top_k as usize {
            let drawn = random.usize(k..deck.len());
            deck.swap(k, drawn);
            choices.push(match workload.routing {
                _ if random.u32(0..100) < workload.drop => DROPPED,
                Routing::OneExpert if k == 0 => (round % workload.experts) as i32,
                Routing::OneExpert => DROPPED,
                Routing::Uniform | Routing::Uneven => deck[k],
            });
        }
    }
    choices
}

pub struct Batch {
    pub experts: Vec<i32>,
    pub weights: Vec<f32>,
    /// The tokens as they are sent.
    pub bytes: Vec<u8>,
    pub scales: Vec<f32>,
    /// What those stand for.
    values: Vec<f32>,
}

/// E4M3: a sign, four bits of exponent with a bias of 7, and three of fraction.
fn fp8(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
    let size = match exponent {
        0 => fraction * 2f32.powi(-6),
        _ => (1.0 + fraction) * 2f32.powi(exponent - 7),
    };
    if byte < 128 { size } else { -size }
}

impl Batch {
    pub fn new(workload: &Workload, rank: u32, round: u32) -> Self {
        let mut random = fastrand::Rng::with_seed(!(u64::from(rank) << 32 | u64::from(round)));
        let experts = choices(workload, rank, round);
        let weights = experts.iter().map(|_| random.f32()).collect();
        let tokens = experts.len() / workload.top_k as usize;
        let mut batch =
            Self { experts, weights, bytes: Vec::new(), scales: Vec::new(), values: Vec::new() };
        let mut scale = 1.0;
        for column in (0..tokens).flat_map(|_| 0..workload.hidden) {
            if workload.fp8 {
                if column % SCALE_GROUP == 0 {
                    scale = (0.5 + random.f32()) / 64.0;
                    batch.scales.push(scale);
                }
                // With all seven bits set it would be NaN.
                let byte = random.u8(0..0x7f) | random.u8(0..2) << 7;
                batch.bytes.push(byte);
                batch.values.push(fp8(byte) * scale);
            } else {
                let value = bf16::from_f32(8.0 * random.f32() - 4.0);
                batch.bytes.extend(value.to_ne_bytes());
                batch.values.push(value.to_f32());
            }
        }
        batch
    }

    /// The layer's output, computed in one place.
    pub fn expected(&self, workload: &Workload) -> Vec<bf16> {
        let (hidden, top_k) = (workload.hidden as usize, workload.top_k as usize);
        let routes = self.experts.chunks(top_k).zip(self.weights.chunks(top_k));
        let mut all = Vec::new();
        for (token, (experts, weights)) in self.values.chunks(hidden).zip(routes) {
            let mut sums = vec![0f32; hidden];
            for (&expert, weight) in experts.iter().zip(weights).filter(|(e, _)| **e != DROPPED) {
                let (gain, bias) = ((8 + expert % 16) as f32 / 8.0, (expert / 16) as f32 / 4.0);
                for (sum, value) in sums.iter_mut().zip(token) {
                    *sum += weight * bf16::from_f32(value * gain + bias).to_f32();
                }
            }
            all.extend(sums.into_iter().map(bf16::from_f32));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fp8_has_the_range_of_e4m3() {
        assert_eq!([0x01, 0x08, 0x38, 0x7e, 0xc0].map(fp8), [1. / 512., 1. / 64., 1., 448., -2.]);
    }
}
