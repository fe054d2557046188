//! Kernels, and their entry points on each GPU.

use crate::arch::Thread;
use crate::launch::LaunchRecord;
use crate::net::NetRecord;
use crate::{Net, Nic, Result};
use bytemuck::Pod;
use core::ops::Range;

/// A kernel that the host can launch. [`kernel!`](crate::kernel!) implements it.
pub trait Kernel: Copy + Send + Sync + 'static {
    /// Its symbols in a GPU's code are this name with `_mlx5`, `_bnxt` or `_ionic`.
    const NAME: &'static str;
    /// What a launch passes to every thread: at most 448 bytes.
    type Args: Pod + Send + Sync;
    /// The most threads in a block, from 1 to 1,024. A launch with more is refused.
    #[doc(alias = "__launch_bounds__")]
    const MAX_THREADS: u32 = 1024;
    /// The name of `Args` in the source, if [`kernel!`](crate::kernel!) has defined the kernel.
    #[doc(hidden)]
    const ARGS_TYPE: &'static str = "";

    /// The work of one thread.
    fn run<N: Nic>(net: Net<'_, N>, args: Self::Args) -> Result<()>;
}

macro_rules! release_symbol {
    () => {
        concat!(
            "wavebell_release_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR"),
            "_",
            env!("CARGO_PKG_VERSION_PATCH")
        )
    };
}

/// A symbol in all GPU code, by which the host checks that the code is from its own release.
pub const RELEASE_SYMBOL: &str = release_symbol!();

#[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
#[allow(unsafe_code)]
#[unsafe(export_name = release_symbol!())]
static RELEASE: u8 = 0;

/// The parameters of every entry point: a [`NetRecord`], the kernel's arguments and a
/// [`LaunchRecord`]. They are separate words because Rust would pass a struct to an AMD kernel as a pointer.
#[derive(Clone, Copy, Debug)]
pub struct Parameters(pub [u64; 66]);

impl Parameters {
    const ARGS: usize = size_of::<NetRecord>();
    /// The most bytes of a kernel's arguments.
    pub const MAX_ARGS: usize = 448;
    const LAUNCH: usize = Self::ARGS + Self::MAX_ARGS;

    /// Where arguments of type `A` lie.
    const fn args<A>() -> Range<usize> {
        const {
            assert!(size_of::<A>() <= Self::MAX_ARGS, "a kernel's arguments take at most 448 bytes")
        };
        Self::ARGS..Self::ARGS + size_of::<A>()
    }

    /// The parameters for a launch of one dimension, whose status is a single word.
    pub fn new<A: Pod>(record: &NetRecord, args: &A) -> Self {
        let mut words = [0; 66];
        let bytes = bytemuck::bytes_of_mut(&mut words);
        bytes[..Self::ARGS].copy_from_slice(bytemuck::bytes_of(record));
        bytes[Self::args::<A>()].copy_from_slice(bytemuck::bytes_of(args));
        let launch = LaunchRecord::new([record.blocks, 1, 1], [record.threads, 1, 1], 0);
        Self(words).with_launch(launch)
    }

    /// The same for any launch.
    pub fn with_launch(mut self, launch: LaunchRecord) -> Self {
        bytemuck::bytes_of_mut(&mut self.0)[Self::LAUNCH..]
            .copy_from_slice(bytemuck::bytes_of(&launch));
        self
    }
}

/// Runs one thread of a launch, and keeps the first error of any thread for the host.
///
/// # Safety
/// The record is what the host library made for this launch, for queues of family `N`.
#[allow(unsafe_code)]
#[inline(always)]
pub unsafe fn enter<K: Kernel, N: Nic>(parameters: &Parameters, thread: Thread<'_>) {
    let start = parameters.0.as_ptr();
    let offset = const { Parameters::args::<K::Args>().start };
    // SAFETY: all three lie within the words, and any bytes are valid for them. Plain reads at fixed
    // offsets leave no copy of the words in a GPU's scratch memory.
    let (record, args, launch) = unsafe {
        (
            start.cast::<NetRecord>().read(),
            start.byte_add(offset).cast::<K::Args>().read_unaligned(),
            start.byte_add(Parameters::LAUNCH).cast::<LaunchRecord>().read(),
        )
    };
    // SAFETY: the caller guarantees that the record was made for this launch and this family.
    let net = unsafe { Net::<N>::new(record, launch, thread) };
    if let Err(error) = K::run(net, args) {
        net.report(error);
    }
}

impl<N: Nic> Net<'_, N> {
    /// This value and the kernel's arguments, read anew from the launch's parameters.
    ///
    /// An AMD GPU keeps each of them, and all that the compiler can work out from them, in scalar
    /// registers until the last use, and spills when a long kernel has many. Reading them again where
    /// they are needed costs less.
    ///
    /// # Safety
    /// The running kernel was defined by [`kernel!`](crate::kernel!), and `args` is what it was given.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub unsafe fn reload<A: Pod>(&self, args: &A) -> (Self, A) {
        cfg_select! {
            target_arch = "amdgpu" => {
                const { assert!(align_of::<A>() <= 16, "parameters are aligned to 16 bytes") };
                let (start, offset) = (crate::arch::arguments(), const { Parameters::args::<A>().start });
                let _ = args;
                // SAFETY: the caller guarantees that the launch's parameters are `Parameters`, whose
                // record this value was made from.
                unsafe {
                    let net = Self::new(start.cast::<NetRecord>().read(), self.launch, self.thread);
                    (net, start.add(offset).cast::<A>().read())
                }
            }
            _ => (*self, *args),
        }
    }
}

/// Makes a function into a [`Kernel`], for every NIC family and every GPU.
///
/// `kernel!(pub Name = function(Args))` defines the unit struct `Name`, which the host passes to a
/// launch. `function` is `fn<N: Nic>(Net<N>, Args) -> Result<()>`, and `Args` is [`bytemuck::Pod`].
///
/// `kernel!(pub Name = function(Args), max_threads = 256)` also gives launch bounds, which are
/// otherwise 1,024. The compiler fits the kernel's registers to blocks of that size, and a launch with
/// larger ones is refused. A kernel that spills registers to scratch memory gains from a lower bound.
///
/// A launch is also refused if the GPU's code was built when `Args` had another name, size or
/// alignment, or the kernel other bounds. A change that keeps all of those is not noticed.
#[macro_export]
macro_rules! kernel {
    (
        $(#[$meta:meta])* $vis:vis $name:ident = $function:ident($args:ty)
        $(, max_threads = $max_threads:expr)? $(,)?
    ) => {
        #[doc = concat!("The kernel `", stringify!($function), "`, as a launch names it.")]
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        $vis struct $name;

        impl $crate::Kernel for $name {
            const NAME: &'static str = stringify!($function);
            type Args = $args;
            const ARGS_TYPE: &'static str = stringify!($args);
            $(const MAX_THREADS: u32 = $max_threads;)?

            #[inline(always)]
            fn run<N: $crate::Nic>(net: $crate::Net<'_, N>, args: $args) -> $crate::Result<()> {
                $function(net, args)
            }
        }

        $crate::for_built_nics!(entry_points!($name, $function:));

        #[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!("wavebell_signature_", stringify!($function)))]
            static WAVEBELL_SIGNATURE: [u8; $crate::raw::Signature::of::<$name>().encoded_len()] =
                $crate::raw::Signature::of::<$name>().encode();
        };

        const _: () = {
            assert!(matches!(<$name as $crate::Kernel>::MAX_THREADS, 1..=1024), "max_threads is from 1 to 1,024");
            // Rust cannot give a function launch bounds, so `wavebell build` does, where it finds this.
            #[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
            #[allow(unsafe_code)]
            #[unsafe(export_name = concat!("wavebell_max_threads_", stringify!($function)))]
            static WAVEBELL_BOUNDS: [u8; 4] = <$name as $crate::Kernel>::MAX_THREADS.to_le_bytes();
        };
    };
}

/// Defines `for_built_nics`, which calls a macro with each family that the build is for.
macro_rules! built_nics {
    ($d:tt $($nic:ident $suffix:literal),*) => {
        #[doc(hidden)]
        #[macro_export]
        macro_rules! for_built_nics {
            ($d name:ident!($d ($d first:tt)*)) => {
                $crate::$d name! { $d ($d first)* $($nic $suffix),* }
            };
        }
    };
}

cfg_select! {
    wavebell_nic = "mlx5" => { built_nics!($ Mlx5 "_mlx5"); }
    wavebell_nic = "bnxt" => { built_nics!($ Bnxt "_bnxt"); }
    wavebell_nic = "ionic" => { built_nics!($ Ionic "_ionic"); }
    _ => { built_nics!($ Mlx5 "_mlx5", Bnxt "_bnxt", Ionic "_ionic"); }
}

const _: () = assert!(crate::Family::ALL.len() == 3, "add the new family to the lists above");

#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
#[doc(hidden)]
#[macro_export]
macro_rules! entry_points {
    ($($unused:tt)*) => {};
}

#[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
#[doc(hidden)]
#[macro_export]
#[allow_internal_unstable(abi_gpu_kernel)]
macro_rules! entry_points {
    (@one $name:ident, $function:ident, $nic:ident $suffix:literal: $($word:ident)*) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = concat!(stringify!($function), $suffix))]
            unsafe extern "gpu-kernel" fn entry($($word: u64),*) {
                let parameters = $crate::raw::Parameters([$($word),*]);
                // SAFETY: the host library launches this symbol only for this NIC family.
                unsafe { $crate::raw::enter::<$name, $crate::$nic>(&parameters, Default::default()) }
            }
        };
    };
    ($name:ident, $function:ident: $($nic:ident $suffix:literal),*) => {$(
        $crate::entry_points!(@one $name, $function, $nic $suffix:
            w0 w1 w2 w3 w4 w5 w6 w7 w8 w9 w10 w11 w12 w13 w14 w15 w16 w17 w18 w19 w20 w21
            w22 w23 w24 w25 w26 w27 w28 w29 w30 w31 w32 w33 w34 w35 w36 w37 w38 w39 w40 w41
            w42 w43 w44 w45 w46 w47 w48 w49 w50 w51 w52 w53 w54 w55 w56 w57 w58 w59 w60 w61
            w62 w63 w64 w65
        );
    )*};
}
