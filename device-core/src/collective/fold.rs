//! Reducing the terms that have arrived. Every item is reduced in a fixed order, so the result does
//! not depend on which member computes it, on the number of threads, or on the order of arrival.
#![allow(unsafe_code)]

use super::schedule::Terms;
use crate::arch::{IS_GPU, global_ptr, unrolled};
use crate::float::{from_bf16x2, from_f16x2, to_bf16x2, to_f16x2};
use crate::layout::{Element, Op};
use crate::scope::Crew;
use crate::sym::size;
use crate::{Refusal, Result, View};
use bytemuck::{Pod, Zeroable, cast};
use core::marker::PhantomData;

/// How many terms a GPU's thread loads at once, to cover their latency.
const BATCH: usize = 8;
/// How many items a thread of the CPU takes at once, so that the compiler can use vectors.
const CPU_ITEMS: usize = 16;

/// The terms of a run as addresses, which have been checked for its whole length.
#[derive(Clone, Copy)]
pub(super) struct Run {
    terms: Terms,
    to: u64,
    own: u64,
    inbox: u64,
    len: u64,
    crew: Crew,
}

impl Run {
    /// The views are those of the arrays that `terms` names. A run that would leave one is empty.
    #[inline(always)]
    pub fn new(terms: Terms, [to, own, inbox]: [View<'_, u8>; 3], crew: Crew) -> Self {
        let last = u64::from(terms.groups.wrapping_sub(1)).saturating_mul(terms.group_stride);
        let last = last.saturating_add(
            u64::from(terms.terms.wrapping_sub(1)).saturating_mul(terms.term_stride),
        );
        let has_own = (terms.own_term >= terms.terms) | (own.len() >= to.len());
        let is_aligned =
            (inbox.address() | terms.group_stride | terms.term_stride).is_multiple_of(8);
        let fits = last.saturating_add(to.len().next_multiple_of(8)) <= inbox.len();
        let len = if has_own & is_aligned & fits { to.len() } else { 0 };
        Self { terms, to: to.address(), own: own.address(), inbox: inbox.address(), len, crew }
    }

    /// Reduces this thread's units from byte `start` on, and returns the end of the last whole one.
    #[inline(always)]
    fn reduce<R: Reducer>(&self, reducer: &R, start: u64) -> u64 {
        let (unit, len) = (size::<R::Unit>(), self.len - start);
        let units = if R::TAKES_PART_UNITS { len.div_ceil(unit) } else { len / unit };
        for index in self.crew.items(units) {
            let offset = start + index * unit;
            // SAFETY: `new` has checked the arrays for `len` bytes, and the inbox for whole words.
            unsafe {
                let mut own = R::Unit::zeroed();
                if self.terms.own_term < self.terms.terms {
                    own = R::load(self.own + offset, self.len - offset);
                }
                let result = self.reduce_unit(reducer, self.inbox + offset, own);
                R::store(self.to + offset, self.len - offset, result);
            }
        }
        start + units * unit
    }

    /// # Safety
    /// `first` is the address of a unit in the first term, which the other terms have too.
    #[inline(always)]
    unsafe fn reduce_unit<R: Reducer>(&self, reducer: &R, first: u64, own: R::Unit) -> R::Unit {
        let Terms { groups, group_stride, terms, term_stride, own_term, by_group, .. } = self.terms;
        let batch = const { if IS_GPU && size_of::<R::Unit>() <= 8 { BATCH as u32 } else { 1 } };
        let (mut total, mut sum) = (R::Sum::zeroed(), R::Sum::zeroed());
        for group in 0..groups {
            let (start, mut term) = (first + u64::from(group) * group_stride, 0);
            while term < terms {
                let (count, mut loaded) = (batch.min(terms - term), [own; BATCH]);
                unrolled::<BATCH>(
                    #[inline(always)]
                    |i| {
                        let number = term + i as u32;
                        if ((i as u32) < batch) & ((i as u32) < count) & (number != own_term) {
                            let address = start + u64::from(number) * term_stride;
                            // SAFETY: the caller guarantees that every term has this unit.
                            loaded[i] = unsafe { R::load_term(address) };
                        }
                    },
                );
                // The terms move up through the registers, so that the operation is compiled once.
                for _ in 0..count {
                    let is_first = (term == 0) & (by_group | (group == 0));
                    let value = reducer.widen(loaded[0]);
                    sum = if is_first { value } else { reducer.combine(sum, value) };
                    if batch > 1 {
                        let [_, b, c, d, e, f, g, h] = loaded;
                        loaded = [b, c, d, e, f, g, h, h];
                    }
                    term += 1;
                }
            }
            if by_group & (groups > 1) {
                sum = reducer.widen(reducer.narrow(sum));
                sum = if group == 0 { sum } else { reducer.combine(total, sum) };
                total = sum;
            }
        }
        reducer.narrow(sum)
    }
}

/// How terms are reduced, a unit of one or more items at a time.
trait Reducer {
    type Unit: Pod;
    /// What is carried from one term to the next.
    type Sum: Pod;
    /// Whether the last unit may be cut short.
    const TAKES_PART_UNITS: bool = false;

    fn widen(&self, unit: Self::Unit) -> Self::Sum;
    fn combine(&self, sum: Self::Sum, term: Self::Sum) -> Self::Sum;
    fn narrow(&self, sum: Self::Sum) -> Self::Unit;

    /// # Safety
    /// `address` is that of a whole unit in an inbox.
    #[inline(always)]
    unsafe fn load_term(address: u64) -> Self::Unit {
        // SAFETY: the caller guarantees the unit, and places in an inbox are multiples of an item.
        unsafe { global_ptr::<Self::Unit>(address).read() }
    }

    /// # Safety
    /// `address` is that of an aligned item, and has `left` bytes.
    #[inline(always)]
    unsafe fn load(address: u64, _left: u64) -> Self::Unit {
        // SAFETY: a reducer that does not replace this method is given only whole units.
        unsafe { global_ptr::<Self::Unit>(address).read() }
    }

    /// # Safety
    /// As for [`Self::load`].
    #[inline(always)]
    unsafe fn store(address: u64, _left: u64, unit: Self::Unit) {
        // SAFETY: a reducer that does not replace this method is given only whole units.
        unsafe { global_ptr::<Self::Unit>(address).write(unit) }
    }
}

/// The operation of a call.
pub(super) trait Operation {
    /// The bytes of an item, and its alignment.
    fn item(&self) -> (u64, u64);
    fn reduce(&self, run: &Run);
}

/// A kernel's own operation on items of type `T`, which takes `K` of them at a time.
pub(super) struct Closure<'f, T, F, const K: usize = 1>(pub &'f F, pub PhantomData<T>);

impl<T: Pod, F: Fn(T, T) -> T, const K: usize> Reducer for Closure<'_, T, F, K> {
    type Unit = [T; K];
    type Sum = [T; K];

    #[inline(always)]
    fn widen(&self, unit: [T; K]) -> [T; K] {
        unit
    }

    #[inline(always)]
    fn combine(&self, mut sum: [T; K], term: [T; K]) -> [T; K] {
        for i in 0..K {
            sum[i] = self.0(sum[i], term[i]);
        }
        sum
    }

    #[inline(always)]
    fn narrow(&self, sum: [T; K]) -> [T; K] {
        sum
    }
}

impl<T: Pod, F: Fn(T, T) -> T> Operation for Closure<'_, T, F> {
    #[inline(always)]
    fn item(&self) -> (u64, u64) {
        (size::<T>(), align_of::<T>() as u64)
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn reduce(&self, run: &Run) {
        let mut done = 0;
        if const { !IS_GPU && size_of::<T>() <= 16 } {
            done = run.reduce(&Closure::<T, F, CPU_ITEMS>(self.0, PhantomData), 0);
        }
        run.reduce(self, done);
    }
}

/// An operation and a type that are chosen at run time. It takes eight bytes at a time.
#[derive(Clone, Copy)]
pub(super) struct Typed {
    op: Op,
    element: Element,
    /// Whether floats of 16 bits are rounded after each term, rather than once.
    rounds_each_term: bool,
}

impl Typed {
    /// For the calls that only move bytes, whose reductions have one term.
    pub const BYTES: Self = Self { op: Op::BitOr, element: Element::U8, rounds_each_term: false };

    #[inline(always)]
    pub fn new(op: Op, element: Element, rounds_each_term: bool) -> Result<Self> {
        if !op.supports(element) | (op as u8 >= Op::Replace as u8) {
            return Err(Refusal::NoSuchOp.into());
        }
        Ok(Self { op, element, rounds_each_term })
    }
}

impl Reducer for Typed {
    type Unit = u64;
    /// Four `f32` for a float of 16 bits. Any other type has its unit in the first word.
    type Sum = [u64; 2];
    const TAKES_PART_UNITS: bool = true;

    #[inline(always)]
    fn widen(&self, unit: u64) -> [u64; 2] {
        let [low, high] = cast::<u64, [u32; 2]>(unit);
        if self.element == Element::Bf16 {
            return [cast(from_bf16x2(low)), cast(from_bf16x2(high))];
        }
        if self.element == Element::F16 {
            return [cast(from_f16x2(low)), cast(from_f16x2(high))];
        }
        [unit, 0]
    }

    #[inline(always)]
    fn combine(&self, sum: [u64; 2], term: [u64; 2]) -> [u64; 2] {
        let Self { op, element, .. } = *self;
        if element.is_float() & (element != Element::F64) {
            let (mut sums, terms) = (cast::<_, [f32; 4]>(sum), cast::<_, [f32; 4]>(term));
            unrolled::<4>(
                #[inline(always)]
                |i| sums[i] = op.on_f32(sums[i], terms[i]),
            );
            let sum = cast(sums);
            return if self.rounds_each_term { self.widen(self.narrow(sum)) } else { sum };
        }
        if element == Element::F64 {
            return [cast(op.on_f64(cast(sum[0]), cast(term[0]))), 0];
        }
        let (bits, mut result, mut shift) = (8 * element.size() as u32, 0, 0);
        while shift < 64 {
            let value = op.on_integers(element, sum[0] >> shift, term[0] >> shift);
            result |= (value & u64::MAX >> (64 - bits)) << shift;
            shift += bits;
        }
        [result, 0]
    }

    #[inline(always)]
    fn narrow(&self, [low, high]: [u64; 2]) -> u64 {
        if self.element == Element::Bf16 {
            return cast([to_bf16x2(cast(low)), to_bf16x2(cast(high))]);
        }
        if self.element == Element::F16 {
            return cast([to_f16x2(cast(low)), to_f16x2(cast(high))]);
        }
        low
    }

    #[inline(always)]
    unsafe fn load(address: u64, left: u64) -> u64 {
        // SAFETY: the caller guarantees `left` bytes, and a word is loaded only where it is aligned.
        unsafe {
            if (left >= 8) & address.is_multiple_of(8) {
                return global_ptr::<u64>(address).read();
            }
            let byte = |at| u64::from(global_ptr::<u8>(address + at).read()) << (8 * at);
            (0..left.min(8)).fold(0, |unit, at| unit | byte(at))
        }
    }

    #[inline(always)]
    unsafe fn store(address: u64, left: u64, unit: u64) {
        // SAFETY: the caller guarantees `left` bytes, and a word is stored only where it is aligned.
        unsafe {
            if (left >= 8) & address.is_multiple_of(8) {
                return global_ptr::<u64>(address).write(unit);
            }
            for at in 0..left.min(8) {
                global_ptr::<u8>(address + at).write((unit >> (8 * at)) as u8);
            }
        }
    }
}

impl Operation for Typed {
    #[inline(always)]
    fn item(&self) -> (u64, u64) {
        (self.element.size(), self.element.size())
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn reduce(&self, run: &Run) {
        // The CPU has loops of their own for the commonest calls.
        match (self.op, self.element) {
            (Op::Sum, Element::F32) if !IS_GPU => {
                Closure(&|a: f32, b| a + b, PhantomData).reduce(run)
            }
            (Op::Sum, Element::F64) if !IS_GPU => {
                Closure(&|a: f64, b| a + b, PhantomData).reduce(run)
            }
            (Op::BitOr, Element::U8) if !IS_GPU => {
                Closure(&|a: u8, b| a | b, PhantomData).reduce(run)
            }
            _ => _ = run.reduce(self, 0),
        }
    }
}
