//! What a kernel tells the host for people to read: where its first error arose, and what it prints.
#![allow(unsafe_code)]

use crate::arch::{self, DeviceWord, unrolled};
use crate::{Error, Net, Nic, Rank, View};
use bytemuck::{Pod, Zeroable};
use core::mem::offset_of;

/// The start of a context's status memory. [`Self::LOG_WORDS`] words of printed lines follow it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Diagnostics {
    /// The bits of the first [`Error`], or 0.
    pub error: u64,
    /// The number of its kernel, or 0 if its thread is not known.
    pub kernel: u32,
    /// Its block.
    pub block: u32,
    /// Its thread.
    pub thread: u64,
    /// The CPU's number for the place in the source of an index that was out of bounds, or 0.
    pub place: u64,
    /// The length of that index's array.
    pub len: u64,
    /// The words that printed lines have asked for, which may be more than there are.
    pub printed: u64,
}

impl Diagnostics {
    /// The words of printed lines that are kept between two waits of the host.
    pub const LOG_WORDS: u64 = 32 << 10;
}

/// The first word of a printed line. Its values follow, and then its format, padded to whole words.
/// A header of zero ends the lines.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LineHeader {
    /// The words of the line, with this one.
    pub words: u16,
    /// The bytes of the format.
    pub format_len: u16,
    /// The kind of each [`Value`] in four bits, with the first lowest.
    pub kinds: u32,
}

/// A number to print: one of the kinds below, and its bits.
#[derive(Clone, Copy, Debug)]
pub struct Value(pub u32, pub u64);

#[allow(missing_docs)]
impl Value {
    pub const UNSIGNED: u32 = 1;
    pub const SIGNED: u32 = 2;
    pub const F32: u32 = 3;
    pub const F64: u32 = 4;
    pub const BOOL: u32 = 5;
}

/// What [`println!`](crate::println!) can print.
#[diagnostic::on_unimplemented(
    message = "a kernel prints integers, floats, `bool` and `Rank`, not `{Self}`"
)]
pub trait Printable {
    /// Its kind and its bits.
    fn value(self) -> Value;
}

macro_rules! printable {
    ($($kind:ident |$it:ident| $bits:expr => $($type:ty)*;)*) => {$($(
        impl Printable for $type {
            #[inline(always)]
            fn value(self) -> Value {
                let $it = self;
                Value(Value::$kind, $bits)
            }
        }
    )*)*};
}

printable! {
    UNSIGNED |it| it as u64 => u8 u16 u32 u64 usize;
    UNSIGNED |it| it.0.into() => crate::Rank;
    SIGNED |it| it as u64 => i8 i16 i32 i64 isize;
    F32 |it| it.to_bits().into() => f32;
    F64 |it| it.to_bits() => f64;
    BOOL |it| it.into() => bool;
}

/// Prints a line from a kernel, for debugging: `println!(net, "thread {} has {}", net.thread(), x)`.
///
/// The format has a plain `{}` for each of up to eight integers, floats, `bool`s or ranks. The host
/// writes the lines to standard output when it next waits for the kernel. It keeps 256 KiB of them
/// until then, and says so if there were more.
///
/// ```
/// use wavebell_core::{Net, Nic, println};
///
/// fn show<N: Nic>(net: &Net<N>, residual: f32) {
///     println!(net, "rank {} has a residual of {}", net.rank(), residual);
/// }
/// ```
#[doc(alias = "printf")]
#[macro_export]
macro_rules! println {
    ($net:expr, $format:literal $(, $value:expr)* $(,)?) => {{
        const {
            let values = <[&str]>::len(&[$(stringify!($value)),*]);
            assert!($crate::raw::LineHeader::takes($format, values), "give a plain `{{}}` for each of up to 8 values");
        }
        $net.print_line($format, [$($crate::raw::Printable::value($value)),*])
    }};
}

impl LineHeader {
    /// Whether `format` has a `{}` for each of `values` values, and no other brace.
    pub const fn takes(format: &str, values: usize) -> bool {
        let (mut rest, mut found) = (format.as_bytes(), 0);
        loop {
            rest = match rest {
                [] => return found == values && values <= 8 && format.len() <= u16::MAX as usize,
                [b'{', b'}', rest @ ..] => {
                    found += 1;
                    rest
                }
                [b'{' | b'}', ..] => return false,
                [_, rest @ ..] => rest,
            };
        }
    }
}

impl<N: Nic> Net<'_, N> {
    /// # Safety
    /// The launch has a kernel's number, and `offset` is that of a word of the [`Diagnostics`].
    #[inline(always)]
    unsafe fn diagnostic(&self, offset: usize) -> DeviceWord {
        // SAFETY: the caller guarantees that the status memory has this word.
        unsafe { DeviceWord::at(self.record.status + offset as u64) }
    }

    /// Keeps `error` for the host, as if the calling thread had returned it, and lets the thread go
    /// on. Only the first error of a launch is kept.
    #[inline(always)]
    pub fn report(&self, error: Error) {
        let (status, kernel) = (self.record.status, self.launch.kernel);
        // SAFETY: a `Net` has the status memory of its launch.
        if unsafe { keep_first(status, error, kernel, self.block(), self.thread()) } {
            #[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64", loom)))]
            if error.index().is_some() {
                // SAFETY: the launch has a kernel's number.
                let word = |offset| unsafe { self.diagnostic(offset) };
                let [place, len] = self.thread.0.scheduler.last_out_of_bounds();
                word(offset_of!(Diagnostics, place)).store(place);
                word(offset_of!(Diagnostics, len)).store(len);
            }
        }
    }

    /// [Reports](Self::report) `error`, and fails all of this rank's queue pairs. So every thread's
    /// waits end, and its later requests are refused.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn abort(&self, error: Error) {
        self.report(error);
        // The cause comes before the failures that follow from it.
        arch::order_device();
        for rank in 0..self.ranks() {
            for index in 0..self.qps() {
                self.nearest_peer(Rank(rank), index).qp().abort();
            }
        }
    }

    /// What [`println!`](crate::println!) calls.
    #[doc(hidden)]
    #[inline(always)]
    pub fn print_line<const K: usize>(&self, format: &'static str, values: [Value; K]) {
        if self.launch.kernel == 0 {
            return;
        }
        let words = (1 + K + format.len().div_ceil(8)) as u64;
        // SAFETY: the launch has a kernel's number, so the status memory has all of this.
        let line = unsafe {
            let start =
                self.diagnostic(offset_of!(Diagnostics, printed)).fetch_add(words).in_lane();
            let log = self.record.status + size_of::<Diagnostics>() as u64;
            View::<u64>::from_address(log, Diagnostics::LOG_WORDS).clip(start, words)
        };
        if line.len() < words {
            return line.set(0, 0);
        }
        let mut header =
            LineHeader { words: words as u16, format_len: format.len() as u16, kinds: 0 };
        unrolled::<K>(
            #[inline(always)]
            |i| {
                header.kinds |= values[i].0.wrapping_shl(4 * i as u32);
                line.set(1 + i as u64, values[i].1);
            },
        );
        line.set(0, bytemuck::cast(header));
        for (at, byte) in (8 * (1 + K as u64)..).zip(format.bytes()) {
            line.bytes().set(at, byte);
        }
    }
}

/// Keeps `error` if it is the first of its launch. Returns whether it has kept its place too.
///
/// # Safety
/// `status` is the address of the status word, which starts a [`Diagnostics`] unless `kernel` is 0.
#[cfg_attr(target_arch = "nvptx64", cold, inline(never))]
#[cfg_attr(not(target_arch = "nvptx64"), inline(always))]
unsafe fn keep_first(status: u64, error: Error, kernel: u32, block: u32, thread: u32) -> bool {
    // SAFETY: the caller guarantees the first word, and the others are used only with a kernel's number.
    let word = |offset: usize| unsafe { DeviceWord::at(status + offset as u64) };
    let has_place = (word(0).compare_swap(0, error.to_bits()).in_lane() == 0) & (kernel != 0);
    if has_place {
        word(offset_of!(Diagnostics, kernel)).store(bytemuck::cast([kernel, block]));
        word(offset_of!(Diagnostics, thread)).store(thread.into());
    }
    has_place
}

/// The error for `index` in an array of `len` items. On the CPU the host also learns the caller's line.
#[inline(always)]
#[track_caller]
pub(crate) fn out_of_bounds(index: u64, len: u64) -> Error {
    cfg_select! {
        any(target_arch = "amdgpu", target_arch = "nvptx64") => { _ = len; }
        _ => { observer::tell(core::panic::Location::caller(), len); }
    }
    Error::at_index(index)
}

#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
pub use observer::observe_bounds;

/// An array does not know its thread, and this crate has no thread-local storage. So the host has it.
#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
mod observer {
    use core::panic::Location;
    use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

    type Observer = fn(&'static Location<'static>, u64);

    static OBSERVER: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

    /// Has `observer` called with the caller's place and the array's length for each index that is out
    /// of bounds.
    pub fn observe_bounds(observer: Observer) {
        OBSERVER.store(observer as *mut (), Relaxed);
    }

    #[cold]
    pub(super) fn tell(place: &'static Location<'static>, len: u64) {
        // SAFETY: the pointer is null, or an `Observer` that `observe_bounds` has stored.
        let observer =
            unsafe { core::mem::transmute::<*mut (), Option<Observer>>(OBSERVER.load(Relaxed)) };
        observer.inspect(|observer| observer(place, len));
    }
}
