//! Scalar arithmetic and program control: the SOP1, SOP2, SOPK, SOPC and SOPP encodings.

use super::operand::Type::{B32, B64, I64};
use super::operand::{LITERAL, Operand, RegisterSet, Type};
use super::{Decoded, Op, Word, unknown};
use crate::exec::print::{FIRST_TRAP, Part};

/// The `vmcnt` that waits for nothing, and the most instructions that can be outstanding.
pub(crate) const MAX_VMCNT: usize = 63;

/// Computes a result from two sources, and may read and set SCC. A 32-bit source arrives
/// zero-extended, and a 32-bit result is cut down by the caller.
type Compute = fn(u64, u64, &mut bool) -> u64;

pub(crate) struct Salu {
    pub sources: [(Operand, Type); 2],
    pub result: Option<(u8, Type)>,
    pub compute: Compute,
}

/// A table entry: mnemonic, the type of the result, the types of the sources, and the function.
type Entry = (&'static str, Type, [Type; 2], Compute);

const NARROW: [Type; 2] = [B32, B32];
const WIDE: [Type; 2] = [B64, B64];

pub(super) fn decode(word: Word, uses: &mut RegisterSet) -> (u64, Decoded) {
    let literal_in = |fields: &[u32]| 4 + 4 * u64::from(fields.contains(&LITERAL));
    let (first, second) = (word.bits(7, 0), word.bits(15, 8));
    match word.bits(29, 23) {
        0b111_1111 => (4, control(word, uses)),
        0b111_1110 => (literal_in(&[first, second]), compare(word, uses)),
        0b111_1101 => (literal_in(&[first]), unary(word, uses)),
        // s_setreg_imm32_b32 is the one SOPK instruction with a second word.
        0b111_0100 => (8, immediate(word, uses)),
        0b110_0000.. => (4, immediate(word, uses)),
        _ => (literal_in(&[first, second]), binary(word, uses)),
    }
}

fn source(word: Word, code: u32, ty: Type, uses: &mut RegisterSet) -> Result<Operand, String> {
    Operand::decode(code, ty, Some(word.literal()), uses)
}

fn build(word: Word, entry: Entry, codes: [u32; 2], uses: &mut RegisterSet) -> Decoded {
    let (name, result, [a, b], compute) = entry;
    let sources = [(source(word, codes[0], a, uses)?, a), (source(word, codes[1], b, uses)?, b)];
    let result = Some((uses.sgprs(word.bits(22, 16), result.registers())?, result));
    Ok((name.into(), Op::Scalar(Salu { sources, result, compute })))
}

fn flag(scc: &mut bool, set: bool, value: u64) -> u64 {
    *scc = set;
    value
}

fn nonzero(scc: &mut bool, value: u64) -> u64 {
    flag(scc, value != 0, value)
}

fn nonzero32(scc: &mut bool, value: u64) -> u64 {
    nonzero(scc, value & 0xffff_ffff)
}

fn carry(scc: &mut bool, value: u64) -> u64 {
    flag(scc, value >> 32 != 0, value)
}

fn overflow(scc: &mut bool, value: i64) -> u64 {
    flag(scc, i32::try_from(value).is_err(), value as u64)
}

fn choose(scc: &mut bool, first: bool, a: u64, b: u64) -> u64 {
    flag(scc, first, if first { a } else { b })
}

fn signed(value: u64) -> i64 {
    (value as i32).into()
}

/// The `width` bits of `value` from `offset` up, sign-extended if `signed`.
pub(super) fn bit_field(value: i128, offset: u64, width: u64, signed: bool) -> u64 {
    let width = width.min(64);
    let field = (value >> offset) & ((1 << width) - 1);
    let negative = signed && width > 0 && field >> (width - 1) != 0;
    (field - (i128::from(negative) << width)) as u64
}

/// The count of zeros that a bit search passed, or -1 if it ran through all `width` bits.
pub(super) fn found(zeros: u32, width: u32) -> u32 {
    if zeros == width { u32::MAX } else { zeros }
}

#[rustfmt::skip]
fn binary(word: Word, uses: &mut RegisterSet) -> Decoded {
    let entry: Entry = match word.bits(29, 23) {
        0 => ("s_add_u32", B32, NARROW, |a, b, scc| carry(scc, a + b)),
        1 => ("s_sub_u32", B32, NARROW, |a, b, scc| carry(scc, a.wrapping_sub(b))),
        2 => ("s_add_i32", B32, NARROW, |a, b, scc| overflow(scc, signed(a) + signed(b))),
        3 => ("s_sub_i32", B32, NARROW, |a, b, scc| overflow(scc, signed(a) - signed(b))),
        4 => ("s_addc_u32", B32, NARROW, |a, b, scc| carry(scc, a + b + u64::from(*scc))),
        5 => ("s_subb_u32", B32, NARROW, |a, b, scc| carry(scc, a.wrapping_sub(b + u64::from(*scc)))),
        6 => ("s_min_i32", B32, NARROW, |a, b, scc| choose(scc, signed(a) < signed(b), a, b)),
        7 => ("s_min_u32", B32, NARROW, |a, b, scc| choose(scc, a < b, a, b)),
        8 => ("s_max_i32", B32, NARROW, |a, b, scc| choose(scc, signed(a) >= signed(b), a, b)),
        9 => ("s_max_u32", B32, NARROW, |a, b, scc| choose(scc, a >= b, a, b)),
        10 => ("s_cselect_b32", B32, NARROW, |a, b, scc| if *scc { a } else { b }),
        11 => ("s_cselect_b64", B64, WIDE, |a, b, scc| if *scc { a } else { b }),
        12 => ("s_and_b32", B32, NARROW, |a, b, scc| nonzero(scc, a & b)),
        13 => ("s_and_b64", B64, WIDE, |a, b, scc| nonzero(scc, a & b)),
        14 => ("s_or_b32", B32, NARROW, |a, b, scc| nonzero(scc, a | b)),
        15 => ("s_or_b64", B64, WIDE, |a, b, scc| nonzero(scc, a | b)),
        16 => ("s_xor_b32", B32, NARROW, |a, b, scc| nonzero(scc, a ^ b)),
        17 => ("s_xor_b64", B64, WIDE, |a, b, scc| nonzero(scc, a ^ b)),
        18 => ("s_andn2_b32", B32, NARROW, |a, b, scc| nonzero(scc, a & !b)),
        19 => ("s_andn2_b64", B64, WIDE, |a, b, scc| nonzero(scc, a & !b)),
        20 => ("s_orn2_b32", B32, NARROW, |a, b, scc| nonzero32(scc, a | !b)),
        21 => ("s_orn2_b64", B64, WIDE, |a, b, scc| nonzero(scc, a | !b)),
        22 => ("s_nand_b32", B32, NARROW, |a, b, scc| nonzero32(scc, !(a & b))),
        23 => ("s_nand_b64", B64, WIDE, |a, b, scc| nonzero(scc, !(a & b))),
        24 => ("s_nor_b32", B32, NARROW, |a, b, scc| nonzero32(scc, !(a | b))),
        25 => ("s_nor_b64", B64, WIDE, |a, b, scc| nonzero(scc, !(a | b))),
        26 => ("s_xnor_b32", B32, NARROW, |a, b, scc| nonzero32(scc, !(a ^ b))),
        27 => ("s_xnor_b64", B64, WIDE, |a, b, scc| nonzero(scc, !(a ^ b))),
        28 => ("s_lshl_b32", B32, NARROW, |a, b, scc| nonzero32(scc, a << (b & 31))),
        29 => ("s_lshl_b64", B64, [B64, B32], |a, b, scc| nonzero(scc, a << (b & 63))),
        30 => ("s_lshr_b32", B32, NARROW, |a, b, scc| nonzero(scc, a >> (b & 31))),
        31 => ("s_lshr_b64", B64, [B64, B32], |a, b, scc| nonzero(scc, a >> (b & 63))),
        32 => ("s_ashr_i32", B32, NARROW, |a, b, scc| nonzero(scc, (signed(a) >> (b & 31)) as u64)),
        33 => ("s_ashr_i64", B64, [I64, B32], |a, b, scc| nonzero(scc, (a as i64 >> (b & 63)) as u64)),
        34 => ("s_bfm_b32", B32, NARROW, |a, b, _| ((1 << (a & 31)) - 1) << (b & 31)),
        35 => ("s_bfm_b64", B64, NARROW, |a, b, _| ((1 << (a & 63)) - 1) << (b & 63)),
        36 => ("s_mul_i32", B32, NARROW, |a, b, _| a * b),
        37 => ("s_bfe_u32", B32, NARROW, |a, b, scc| nonzero(scc, bit_field(a.into(), b & 31, b >> 16 & 127, false))),
        38 => ("s_bfe_i32", B32, NARROW, |a, b, scc| nonzero(scc, bit_field(signed(a).into(), b & 31, b >> 16 & 127, true))),
        39 => ("s_bfe_u64", B64, [B64, B32], |a, b, scc| nonzero(scc, bit_field(a.into(), b & 63, b >> 16 & 127, false))),
        40 => ("s_bfe_i64", B64, [I64, B32], |a, b, scc| nonzero(scc, bit_field((a as i64).into(), b & 63, b >> 16 & 127, true))),
        42 => ("s_absdiff_i32", B32, NARROW, |a, b, scc| nonzero(scc, signed(a.wrapping_sub(b)).unsigned_abs())),
        44 => ("s_mul_hi_u32", B32, NARROW, |a, b, _| (a * b) >> 32),
        45 => ("s_mul_hi_i32", B32, NARROW, |a, b, _| ((signed(a) * signed(b)) >> 32) as u64),
        46 => ("s_lshl1_add_u32", B32, NARROW, |a, b, scc| carry(scc, (a << 1) + b)),
        47 => ("s_lshl2_add_u32", B32, NARROW, |a, b, scc| carry(scc, (a << 2) + b)),
        48 => ("s_lshl3_add_u32", B32, NARROW, |a, b, scc| carry(scc, (a << 3) + b)),
        49 => ("s_lshl4_add_u32", B32, NARROW, |a, b, scc| carry(scc, (a << 4) + b)),
        50 => ("s_pack_ll_b32_b16", B32, NARROW, |a, b, _| a & 0xffff | b << 16),
        51 => ("s_pack_lh_b32_b16", B32, NARROW, |a, b, _| a & 0xffff | b & 0xffff_0000),
        52 => ("s_pack_hh_b32_b16", B32, NARROW, |a, b, _| a >> 16 | b & 0xffff_0000),
        other => return Err(unknown("SOP2", other)),
    };
    build(word, entry, [word.bits(7, 0), word.bits(15, 8)], uses)
}

/// SOP1. The second source of an entry is the destination's old value.
#[rustfmt::skip]
fn unary(word: Word, uses: &mut RegisterSet) -> Decoded {
    const REDUCE: [Type; 2] = [B64, B32];
    let entry: Entry = match word.bits(15, 8) {
        0 => ("s_mov_b32", B32, NARROW, |a, _, _| a),
        1 => ("s_mov_b64", B64, WIDE, |a, _, _| a),
        2 => ("s_cmov_b32", B32, NARROW, |a, old, scc| if *scc { a } else { old }),
        3 => ("s_cmov_b64", B64, WIDE, |a, old, scc| if *scc { a } else { old }),
        4 => ("s_not_b32", B32, NARROW, |a, _, scc| nonzero32(scc, !a)),
        5 => ("s_not_b64", B64, WIDE, |a, _, scc| nonzero(scc, !a)),
        8 => ("s_brev_b32", B32, NARROW, |a, _, _| a.reverse_bits() >> 32),
        9 => ("s_brev_b64", B64, WIDE, |a, _, _| a.reverse_bits()),
        10 => ("s_bcnt0_i32_b32", B32, NARROW, |a, _, scc| nonzero(scc, (a as u32).count_zeros().into())),
        11 => ("s_bcnt0_i32_b64", B32, REDUCE, |a, _, scc| nonzero(scc, a.count_zeros().into())),
        12 => ("s_bcnt1_i32_b32", B32, NARROW, |a, _, scc| nonzero(scc, a.count_ones().into())),
        13 => ("s_bcnt1_i32_b64", B32, REDUCE, |a, _, scc| nonzero(scc, a.count_ones().into())),
        14 => ("s_ff0_i32_b32", B32, NARROW, |a, _, _| found(a.trailing_ones(), 32).into()),
        15 => ("s_ff0_i32_b64", B32, REDUCE, |a, _, _| found(a.trailing_ones(), 64).into()),
        16 => ("s_ff1_i32_b32", B32, NARROW, |a, _, _| found(a.trailing_zeros(), 64).into()),
        17 => ("s_ff1_i32_b64", B32, REDUCE, |a, _, _| found(a.trailing_zeros(), 64).into()),
        18 => ("s_flbit_i32_b32", B32, NARROW, |a, _, _| found((a as u32).leading_zeros(), 32).into()),
        19 => ("s_flbit_i32_b64", B32, REDUCE, |a, _, _| found(a.leading_zeros(), 64).into()),
        20 => ("s_flbit_i32", B32, NARROW, |a, _, _| found((a as i32 ^ a as i32 >> 31).leading_zeros(), 32).into()),
        21 => ("s_flbit_i32_i64", B32, [I64, B32], |a, _, _| found((a as i64 ^ a as i64 >> 63).leading_zeros(), 64).into()),
        22 => ("s_sext_i32_i8", B32, NARROW, |a, _, _| a as i8 as u64),
        23 => ("s_sext_i32_i16", B32, NARROW, |a, _, _| a as i16 as u64),
        24 => ("s_bitset0_b32", B32, NARROW, |a, old, _| old & !(1 << (a & 31))),
        25 => ("s_bitset0_b64", B64, [B32, B64], |a, old, _| old & !(1 << (a & 63))),
        26 => ("s_bitset1_b32", B32, NARROW, |a, old, _| old | 1 << (a & 31)),
        27 => ("s_bitset1_b64", B64, [B32, B64], |a, old, _| old | 1 << (a & 63)),
        28..=30 => return jump(word, uses),
        48 => ("s_abs_i32", B32, NARROW, |a, _, scc| nonzero(scc, signed(a).unsigned_abs())),
        _ => return save_exec(word, uses),
    };
    build(word, entry, [word.bits(7, 0), word.bits(22, 16)], uses)
}

fn jump(word: Word, uses: &mut RegisterSet) -> Decoded {
    let (name, links, jumps) = match word.bits(15, 8) {
        28 => ("s_getpc_b64", true, false),
        29 => ("s_setpc_b64", false, true),
        _ => ("s_swappc_b64", true, true),
    };
    let link = links.then(|| uses.sgprs(word.bits(22, 16), 2)).transpose()?;
    let target = jumps.then(|| uses.sgprs(word.bits(7, 0), 2)).transpose()?;
    Ok((name.into(), Op::Jump { link, target }))
}

fn save_exec(word: Word, uses: &mut RegisterSet) -> Decoded {
    let (name, combine): (_, fn(u64, u64) -> u64) = match word.bits(15, 8) {
        32 => ("and", |source, exec| source & exec),
        33 => ("or", |source, exec| source | exec),
        34 => ("xor", |source, exec| source ^ exec),
        35 => ("andn2", |source, exec| source & !exec),
        36 => ("orn2", |source, exec| source | !exec),
        37 => ("nand", |source, exec| !(source & exec)),
        38 => ("nor", |source, exec| !(source | exec)),
        39 => ("xnor", |source, exec| !(source ^ exec)),
        51 => ("andn1", |source, exec| !source & exec),
        52 => ("orn1", |source, exec| !source | exec),
        other => return Err(unknown("SOP1", other)),
    };
    let source = source(word, word.bits(7, 0), B64, uses)?;
    let saved = uses.sgprs(word.bits(22, 16), 2)?;
    Ok((format!("s_{name}_saveexec_b64"), Op::SaveExec { saved, source, combine }))
}

/// The 32-bit comparisons, which SOPC and SOPK list in the same order.
const COMPARISONS: [(&str, Compute); 12] = [
    ("eq_i32", |a, b, scc| flag(scc, a == b, 0)),
    ("lg_i32", |a, b, scc| flag(scc, a != b, 0)),
    ("gt_i32", |a, b, scc| flag(scc, signed(a) > signed(b), 0)),
    ("ge_i32", |a, b, scc| flag(scc, signed(a) >= signed(b), 0)),
    ("lt_i32", |a, b, scc| flag(scc, signed(a) < signed(b), 0)),
    ("le_i32", |a, b, scc| flag(scc, signed(a) <= signed(b), 0)),
    ("eq_u32", |a, b, scc| flag(scc, a == b, 0)),
    ("lg_u32", |a, b, scc| flag(scc, a != b, 0)),
    ("gt_u32", |a, b, scc| flag(scc, a > b, 0)),
    ("ge_u32", |a, b, scc| flag(scc, a >= b, 0)),
    ("lt_u32", |a, b, scc| flag(scc, a < b, 0)),
    ("le_u32", |a, b, scc| flag(scc, a <= b, 0)),
];

#[rustfmt::skip]
fn compare(word: Word, uses: &mut RegisterSet) -> Decoded {
    let (name, [a, b], compute): (String, _, Compute) = match word.bits(22, 16) {
        opcode @ 0..=11 => {
            let (name, compute) = COMPARISONS[opcode as usize];
            (format!("s_cmp_{name}"), NARROW, compute)
        }
        12 => ("s_bitcmp0_b32".into(), NARROW, |a, b, scc| flag(scc, a >> (b & 31) & 1 == 0, 0)),
        13 => ("s_bitcmp1_b32".into(), NARROW, |a, b, scc| flag(scc, a >> (b & 31) & 1 == 1, 0)),
        14 => ("s_bitcmp0_b64".into(), [B64, B32], |a, b, scc| flag(scc, a >> (b & 63) & 1 == 0, 0)),
        15 => ("s_bitcmp1_b64".into(), [B64, B32], |a, b, scc| flag(scc, a >> (b & 63) & 1 == 1, 0)),
        17 => {
            let index = source(word, word.bits(7, 0), B32, uses)?;
            let mode = word.bits(11, 8) as u8;
            return Ok(("s_set_gpr_idx_on".into(), Op::IndexVgprs { index, mode }));
        }
        18 => ("s_cmp_eq_u64".into(), WIDE, |a, b, scc| flag(scc, a == b, 0)),
        19 => ("s_cmp_lg_u64".into(), WIDE, |a, b, scc| flag(scc, a != b, 0)),
        other => return Err(unknown("SOPC", other)),
    };
    let first = source(word, word.bits(7, 0), a, uses)?;
    let sources = [(first, a), (source(word, word.bits(15, 8), b, uses)?, b)];
    Ok((name, Op::Scalar(Salu { sources, result: None, compute })))
}

/// SOPK. The sources are the register and the 16-bit constant.
fn immediate(word: Word, uses: &mut RegisterSet) -> Decoded {
    let opcode = word.bits(27, 23);
    let (name, compute): (String, Compute) = match opcode {
        0 => ("s_movk_i32".into(), |_, k, _| k),
        1 => ("s_cmovk_i32".into(), |old, k, scc| if *scc { k } else { old }),
        2..=13 => {
            let (name, compute) = COMPARISONS[opcode as usize - 2];
            (format!("s_cmpk_{name}"), compute)
        }
        14 => ("s_addk_i32".into(), |a, k, scc| overflow(scc, signed(a) + signed(k))),
        15 => ("s_mulk_i32".into(), |a, k, _| a * k),
        other => return Err(unknown("SOPK", other)),
    };
    let constant = match opcode {
        8..=13 => word.bits(15, 0).into(),
        _ => word.signed(15, 0) as u64,
    };
    let register = uses.sgprs(word.bits(22, 16), 1)?;
    let sources = [(Operand::Sgpr(register), B32), (Operand::Constant(constant), B32)];
    let result = (!(2..=13).contains(&opcode)).then_some((register, B32));
    Ok((name, Op::Scalar(Salu { sources, result, compute })))
}

fn control(word: Word, uses: &mut RegisterSet) -> Decoded {
    let branch = |when| Op::Branch { when, distance: word.signed(15, 0) * 4 };
    let (name, op) = match word.bits(22, 16) {
        0 => ("s_nop", Op::Nop),
        1 => ("s_endpgm", Op::End),
        2 => ("s_branch", branch(None)),
        4 => ("s_cbranch_scc0", branch(Some((Operand::Scc, false)))),
        5 => ("s_cbranch_scc1", branch(Some((Operand::Scc, true)))),
        6 => ("s_cbranch_vccz", branch(Some((Operand::VccZero, true)))),
        7 => ("s_cbranch_vccnz", branch(Some((Operand::VccZero, false)))),
        8 => ("s_cbranch_execz", branch(Some((Operand::ExecZero, true)))),
        9 => ("s_cbranch_execnz", branch(Some((Operand::ExecZero, false)))),
        10 => ("s_barrier", Op::Barrier),
        12 => {
            let vm = (word.bits(3, 0) | word.bits(15, 14) << 4) as usize;
            ("s_waitcnt", Op::Wait { vm, lgkm: word.bits(11, 8) as usize })
        }
        14 => ("s_sleep", Op::Sleep),
        15 => ("s_setprio", Op::Nop),
        18 => match Part::ALL.get(word.bits(15, 0).wrapping_sub(FIRST_TRAP) as usize) {
            Some(&part) => {
                uses.vgprs(0, 2);
                ("s_trap", Op::Print(part))
            }
            None => ("s_trap", Op::Trap),
        },
        28 => ("s_set_gpr_idx_off", Op::IndexVgprs { index: Operand::Constant(0), mode: 0 }),
        other => return Err(unknown("SOPP", other)),
    };
    Ok((name.into(), op))
}
