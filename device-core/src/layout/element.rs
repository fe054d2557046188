//! The types of elements, and the operations that accumulate them.

use crate::error::numbered;
use half::{bf16, f16};

numbered! {
    /// The type of a layout's elements.
    Element {
        U8 = "u8",
        I8 = "i8",
        U16 = "u16",
        I16 = "i16",
        U32 = "u32",
        I32 = "i32",
        U64 = "u64",
        I64 = "i64",
        F16 = "f16",
        Bf16 = "bf16",
        F32 = "f32",
        F64 = "f64",
    }
}

numbered! {
    /// How an accumulation combines an element of its source with one of its target.
    ///
    /// Integers wrap. The logical operations give 0 or 1. Floats round to nearest, and their
    /// minimum and maximum keep the target's value unless the source's compares as less or greater.
    Op {
        Sum = "sum",
        Product = "product",
        Min = "min",
        Max = "max",
        LogicalAnd = "logical and",
        LogicalOr = "logical or",
        LogicalXor = "logical xor",
        BitAnd = "bitwise and",
        BitOr = "bitwise or",
        BitXor = "bitwise xor",
        Replace = "replace",
        NoOp = "no-op",
    }
}

impl Element {
    /// Every type.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..u8::MAX).map_while(Self::from_number)
    }

    /// The type with this number, `element as u8`.
    #[inline(always)]
    pub const fn numbered(number: u8) -> Option<Self> {
        Self::from_number(number)
    }

    /// The bytes of one element.
    #[inline(always)]
    pub const fn size(self) -> u64 {
        // Two bits of logarithm for each, since a `match` would become a table in memory.
        const LOGARITHMS: u32 = 0b11_10_01_01_11_11_10_10_01_01_00_00;
        1 << (LOGARITHMS >> (2 * self as u32) & 3)
    }

    /// Whether it is a floating-point type.
    #[inline(always)]
    pub const fn is_float(self) -> bool {
        self as u8 >= Self::F16 as u8
    }

    #[inline(always)]
    const fn is_signed_integer(self) -> bool {
        !self.is_float() && self as u8 & 1 == 1
    }
}

/// Defines an operation on one floating-point type.
macro_rules! float_op {
    ($name:ident: $float:ty) => {
        #[inline(always)]
        pub(crate) fn $name(self, target: $float, source: $float) -> $float {
            let arithmetic = if self == Self::Sum { target + source } else { target * source };
            let is_beyond =
                (self == Self::Min) & (source < target) | (self == Self::Max) & (source > target);
            let extreme = if is_beyond { source } else { target };
            if self as u8 <= Self::Product as u8 { arithmetic } else { extreme }
        }
    };
}

impl Op {
    /// Every operation.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..u8::MAX).map_while(Self::from_number)
    }

    /// The operation with this number, `op as u8`, which is how a kernel's arguments carry one.
    #[inline(always)]
    pub const fn numbered(number: u8) -> Option<Self> {
        Self::from_number(number)
    }

    /// Whether it works on `element`: all do, but the logical and bitwise ones on floats.
    #[inline(always)]
    pub const fn supports(self, element: Element) -> bool {
        !element.is_float() || self as u8 <= Self::Max as u8 || self as u8 >= Self::Replace as u8
    }

    float_op!(on_f32: f32);
    float_op!(on_f64: f64);

    /// Both values are shifted into the high bits, where sums and comparisons work for every width.
    #[inline(always)]
    pub(crate) fn on_integers(self, element: Element, target: u64, source: u64) -> u64 {
        let spare = 64 - 8 * element.size() as u32;
        let (high_target, high_source) = (target << spare, source << spare);
        let source_is_less = match element.is_signed_integer() {
            true => (high_source as i64) < high_target as i64,
            false => high_source < high_target,
        };
        match self {
            Self::Sum => target.wrapping_add(source),
            Self::Product => target.wrapping_mul(source),
            Self::Min | Self::Max if source_is_less == (self == Self::Min) => source,
            Self::LogicalAnd => u64::from((high_target != 0) & (high_source != 0)),
            Self::LogicalOr => u64::from((high_target != 0) | (high_source != 0)),
            Self::LogicalXor => u64::from((high_target != 0) ^ (high_source != 0)),
            Self::BitAnd => target & source,
            Self::BitOr => target | source,
            Self::BitXor => target ^ source,
            _ => target,
        }
    }

    /// Combines two elements, for any operation but `Replace`. They and the result are in the low
    /// bits, and the other bits are arbitrary.
    ///
    /// `f32` has more than twice the precision of the 16-bit types, so rounding to it first does
    /// not change a sum or a product.
    #[doc(hidden)]
    #[inline(always)]
    pub fn apply(self, element: Element, target: u64, source: u64) -> u64 {
        if !element.is_float() {
            return self.on_integers(element, target, source);
        }
        if element == Element::F64 {
            return self.on_f64(f64::from_bits(target), f64::from_bits(source)).to_bits();
        }
        // No `match` here: LLVM 22 for amdgcn loses the value of a default arm that has no code.
        if element.size() == 4 {
            let [target, source] = [f32::from_bits(target as u32), f32::from_bits(source as u32)];
            return self.on_f32(target, source).to_bits().into();
        }
        let (target, source) = (target as u16, source as u16);
        if element == Element::F16 {
            let [target, source] = [f16::from_bits(target), f16::from_bits(source)];
            let result = self.on_f32(target.to_f32_const(), source.to_f32_const());
            return f16::from_f32_const(result).to_bits().into();
        }
        let [target, source] = [bf16::from_bits(target), bf16::from_bits(source)];
        bf16::from_f32_const(self.on_f32(target.to_f32_const(), source.to_f32_const()))
            .to_bits()
            .into()
    }
}
