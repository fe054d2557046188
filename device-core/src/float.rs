//! The number formats of machine learning, and the square root.
//!
//! Each function uses the GPU's own instruction where there is one, and gives the same bits on every
//! GPU and on the CPU, apart from the payload and the sign of a NaN.
//!
//! | Conversion | One instruction on |
//! |---|---|
//! | to bf16 | gfx950, and NVIDIA from sm_80 on |
//! | to and from [`Fp8::E4m3Fn`] | gfx950, gfx12, and NVIDIA from sm_89 on |
//! | to and from [`Fp8::E4m3Fnuz`] | gfx942 |

use crate::arch;
pub use half::bf16;

/// The square root, correctly rounded.
#[inline(always)]
pub fn sqrt(value: f32) -> f32 {
    arch::sqrt(value)
}

/// The square root of an `f64`, correctly rounded.
#[inline(always)]
pub fn sqrt_f64(value: f64) -> f64 {
    arch::sqrt_f64(value)
}

/// Rounds two values to the nearest bf16, with ties to even. The first is in the low half.
#[inline(always)]
pub fn to_bf16x2([low, high]: [f32; 2]) -> u32 {
    let round = |value: f32| {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        (if value.is_nan() { bits | 1 << 22 } else { rounded }) >> 16
    };
    match arch::to_bf16x2(low, high) {
        Some(pair) => pair,
        None => round(low) | round(high) << 16,
    }
}

/// The two bf16 values of `pair`, the low half first.
#[inline(always)]
pub fn from_bf16x2(pair: u32) -> [f32; 2] {
    [f32::from_bits(pair << 16), f32::from_bits(pair & 0xffff_0000)]
}

/// Rounds two values to the nearest f16, with ties to even and with no branch.
#[inline(always)]
pub(crate) fn to_f16x2([low, high]: [f32; 2]) -> u32 {
    let round = |value: f32| {
        let (size, sign) = (value.abs().to_bits(), value.to_bits() >> 16 & 0x8000);
        let normal = (size + 0xfff + (size >> 13 & 1)).wrapping_sub((127 - 15) << 23) >> 13;
        // The last place of 0.5 is worth the least subnormal f16.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let finite = if size < (127 - 14) << 23 { subnormal } else { normal.min(0x7c00) };
        sign | if value.is_nan() { 0x7e00 } else { finite }
    };
    round(low) | round(high) << 16
}

/// The two f16 values of `pair`, the low half first.
#[inline(always)]
pub(crate) fn from_f16x2(pair: u32) -> [f32; 2] {
    let widen = |half: u32| {
        let size = (half & 0x7fff) << 13;
        let finite = f32::from_bits(size) * f32::from_bits((127 + 127 - 15) << 23);
        let bits = if half & 0x7c00 == 0x7c00 { size | 0xff << 23 } else { finite.to_bits() };
        f32::from_bits(bits | (half & 0x8000) << 16)
    };
    [widen(pair), widen(pair >> 16)]
}

/// An 8-bit format with a sign, four bits of exponent and three of mantissa. Neither has infinities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fp8 {
    /// The OCP's format, PyTorch's `float8_e4m3fn`. Its greatest value is 448.
    E4m3Fn,
    /// The format of AMD's MI300, PyTorch's `float8_e4m3fnuz`. Its greatest value is 240, and the
    /// bits of -0 mean NaN.
    E4m3Fnuz,
}

impl Fp8 {
    /// The greatest finite value.
    #[inline(always)]
    pub fn max(self) -> f32 {
        if self == Self::E4m3Fn { 448.0 } else { 240.0 }
    }

    /// The exponent bias of an `f32` less that of this format.
    #[inline(always)]
    fn rebias(self) -> u32 {
        if self == Self::E4m3Fn { 127 - 7 } else { 127 - 8 }
    }

    /// The `f32` whose last place is worth the format's least subnormal value. Adding it to a small
    /// value rounds that, and leaves its bits in the low places of the sum.
    #[inline(always)]
    fn subnormal_carrier(self) -> f32 {
        f32::from_bits((self.rebias() + 21) << 23)
    }

    /// Rounds two values to the nearest of this format, with ties to even. The first is in the low
    /// byte. Values beyond [`Self::max`] become that, infinities too.
    #[inline(always)]
    pub fn encode(self, [low, high]: [f32; 2]) -> u16 {
        match arch::to_fp8x2(self, low, high) {
            Some(pair) => pair,
            None => (self.encode_one(low) | self.encode_one(high) << 8) as u16,
        }
    }

    #[inline(always)]
    fn encode_one(self, value: f32) -> u32 {
        let (size, sign) = (value.abs().min(self.max()), value.to_bits() >> 24 & 0x80);
        let (bits, carrier) = (size.to_bits(), self.subnormal_carrier());
        let normal = ((bits + 0x7_ffff + (bits >> 20 & 1)) >> 20).wrapping_sub(self.rebias() << 3);
        let subnormal = (size + carrier).to_bits() - carrier.to_bits();
        let magnitude = if bits >> 23 > self.rebias() { normal } else { subnormal };
        let (nan, is_signed) =
            if self == Self::E4m3Fn { (0x7f, true) } else { (0x80, magnitude != 0) };
        let finite = if is_signed { magnitude | sign } else { magnitude };
        if value.is_nan() { nan } else { finite }
    }

    /// The two values of `pair`, the low byte first.
    #[inline(always)]
    pub fn decode(self, pair: u16) -> [f32; 2] {
        match arch::from_fp8x2(self, pair) {
            Some(values) => values,
            None => {
                [self.decode_one(u32::from(pair) & 0xff), self.decode_one(u32::from(pair) >> 8)]
            }
        }
    }

    #[inline(always)]
    fn decode_one(self, byte: u32) -> f32 {
        let (magnitude, carrier) = (byte & 0x7f, self.subnormal_carrier());
        let normal = (magnitude + (self.rebias() << 3)) << 20;
        let subnormal = (f32::from_bits(carrier.to_bits() + magnitude) - carrier).to_bits();
        let bits = if magnitude < 8 { subnormal } else { normal } | (byte & 0x80) << 24;
        let is_nan = if self == Self::E4m3Fn { magnitude == 0x7f } else { byte == 0x80 };
        if is_nan { f32::NAN } else { f32::from_bits(bits) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(format: Fp8, byte: u8) -> f32 {
        format.decode(byte.into())[0]
    }

    #[test]
    fn fp8_has_the_values_of_its_definition() {
        let of = |format| [0x01, 0x08, 0x38, 0x7e, 0xc0].map(|byte| value(format, byte));
        assert_eq!(of(Fp8::E4m3Fn), [1. / 512., 1. / 64., 1., 448., -2.]);
        assert_eq!(of(Fp8::E4m3Fnuz), [1. / 1024., 1. / 128., 0.5, 224., -1.]);
        assert_eq!(value(Fp8::E4m3Fnuz, 0x7f), 240.0);
        assert!(value(Fp8::E4m3Fn, 0xff).is_nan() && value(Fp8::E4m3Fnuz, 0x80).is_nan());
    }

    #[test]
    fn fp8_rounds_to_the_nearest_with_ties_to_even_and_saturates() {
        for (format, greatest, nan, least) in
            [(Fp8::E4m3Fn, 0x7e, 0x7f, 0x80), (Fp8::E4m3Fnuz, 0x7f, 0x80, 0)]
        {
            let byte_of = |value| format.encode([0.0, value]).to_le_bytes()[1];
            for byte in 0..greatest {
                let middle = (value(format, byte) + value(format, byte + 1)) / 2.0;
                let around = [middle.next_down(), middle, middle.next_up(), -middle.next_up()];
                let expected = [byte, byte + byte % 2, byte + 1, (byte + 1) | 0x80];
                assert_eq!(around.map(byte_of), expected, "{format:?}");
            }
            let extremes = [1e9, f32::NEG_INFINITY, f32::NAN, -1e-9].map(byte_of);
            assert_eq!(extremes, [greatest, greatest | 0x80, nan, least]);
        }
    }

    #[test]
    fn f16_converts_as_the_half_crate_does() {
        for bits in (0..=0xffff).filter(|&bits| !half::f16::from_bits(bits).is_nan()) {
            let value = half::f16::from_bits(bits).to_f32();
            assert_eq!(from_f16x2(u32::from(bits) << 16)[1].to_bits(), value.to_bits());
            let middle = value.midpoint(half::f16::from_bits(bits.wrapping_add(1)).to_f32());
            for value in [value, middle.next_down(), middle, middle.next_up(), 65520.0, 1e30] {
                let expected = half::f16::from_f32(value);
                assert!(
                    expected.is_nan() || to_f16x2([value, 0.0]) == u32::from(expected.to_bits())
                );
            }
        }
        assert!(from_f16x2(to_f16x2([f32::NAN; 2])).iter().all(|value| value.is_nan()));
    }

    #[test]
    fn bf16_rounds_as_the_half_crate_does() {
        for high in 0..=0xffff {
            for low in [0, 0x7fff, 0x8000, 0x8001] {
                let value = f32::from_bits(high << 16 | low);
                let expected = u32::from(bf16::from_f32(value).to_bits());
                assert_eq!(to_bf16x2([value, 1.0]), 0x3f80 << 16 | expected);
            }
        }
    }
}
