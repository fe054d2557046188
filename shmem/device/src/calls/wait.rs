//! Waits and tests on this PE's words.

use super::{StateAt, bad_argument};
use crate::{Comparison, Until};
use core::cmp::Ordering::{self, Equal, Greater, Less};
use wavebell_core::layout::Element;
use wavebell_core::raw::{Wanted, Words};
use wavebell_core::{Nic, View};

/// How two numbers of type `element` compare, given their bits.
#[inline(always)]
fn order(element: Element, a: u64, b: u64) -> Option<Ordering> {
    let unused = 64 - 8 * element.size() as u32;
    match element {
        Element::F32 => f32::from_bits(a as u32).partial_cmp(&f32::from_bits(b as u32)),
        Element::F64 => f64::from_bits(a).partial_cmp(&f64::from_bits(b)),
        Element::I8 | Element::I16 | Element::I32 | Element::I64 => {
            Some(((a << unused) as i64).cmp(&((b << unused) as i64)))
        }
        _ => Some((a << unused).cmp(&(b << unused))),
    }
}

#[inline(always)]
fn is_met(comparison: Comparison, order: Option<Ordering>) -> bool {
    match comparison {
        Comparison::EQ => order == Some(Equal),
        Comparison::NE => order != Some(Equal),
        Comparison::GT => order == Some(Greater),
        Comparison::GE => matches!(order, Some(Greater | Equal)),
        Comparison::LT => order == Some(Less),
        _ => matches!(order, Some(Less | Equal)),
    }
}

/// Compares `count` words with `value`, or each with its own of `values`. It leaves out those whose
/// `status` is not 0. Any of the last three pointers may be null.
///
/// Where no word meets the condition, an index is `u64::MAX`.
#[cold]
#[inline(never)]
pub fn wait<N: Nic>(
    state: StateAt,
    words: u64,
    count: u64,
    element: u32,
    comparison: Comparison,
    value: u64,
    until: Until,
    blocks: bool,
    values: *const u8,
    status: *const i32,
    indices: *mut u64,
) -> u64 {
    state.call::<N>(
        #[inline(always)]
        |this| {
            let Some(element) = Element::numbered(element as u8).filter(|_| comparison.0 <= 5)
            else {
                return bad_argument();
            };
            let size = element.size();
            // SAFETY: the caller has `count` items in each array that it gives.
            let (bytes, is_left_out, value_of) = unsafe {
                (
                    View::from_address(words, count.wrapping_mul(size)),
                    |index: u64| !status.is_null() && *status.add(index as usize) != 0,
                    |index: u64| {
                        let byte = |at| u64::from(*values.add((index * size + at) as usize));
                        (0..size).fold(0, |bits, at| bits | byte(at) << (8 * at))
                    },
                )
            };
            let (wanted, mut result) = match until {
                Until::ALL => (Wanted::All, 0),
                Until::SOME => (Wanted::Some, 0),
                _ => (Wanted::Any, u64::MAX),
            };
            // A wait for none of the words ends at once.
            let blocks = blocks && !(0..count).all(is_left_out);
            let is_done = this.net.poll_words(
                Words::new(bytes, size)?,
                (wanted, blocks),
                #[inline(always)]
                |index, word| {
                    if is_left_out(index) {
                        return wanted == Wanted::All;
                    }
                    let value = if values.is_null() { value } else { value_of(index) };
                    is_met(comparison, order(element, word, value))
                },
                #[inline(always)]
                |index, word| match until {
                    Until::VALUE => result = word,
                    Until::SOME if !indices.is_null() => {
                        // SAFETY: the caller has room for `count` indices, and each is found once.
                        unsafe { indices.add(result as usize).write(index) };
                        result += 1;
                    }
                    Until::SOME => result += 1,
                    _ => result = index,
                },
            )?;
            Ok(if wanted == Wanted::All { is_done.into() } else { result })
        },
    )
}
