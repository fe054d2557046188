//! The flags that describe a layer and its input, which `run moe` and `bench moe` share.

use super::file::RoutingFile;
use crate::cli::demand::Demand;
use crate::cli::launch_size::LaunchSize;
use crate::cli::options::{JobOptions, ReduceFlag, bytes, number};
use crate::cli::problem::{Problem, Result};
use crate::cli::ranks::Context;
use clap::{Args, ValueEnum};
use std::path::PathBuf;
use wavebell::moe::{BufferOptions, DROPPED, Fp8, Layout, Payload, Placement, ScaleFormat};
use wavebell::{Connections, Fabric, MoeShape};

/// Defines the values of a flag, each with the value of the library's that it stands for.
macro_rules! choices {
    ($($name:ident: $type:ty { $($(#[$doc:meta])* $variant:ident = $value:expr,)* })*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
        enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            fn value(self) -> $type {
                match self {
                    $(Self::$variant => $value,)*
                }
            }
        }
    )*};
}

choices! {
    LayoutFlag: Layout {
        /// A row for each choice, grouped by expert
        Packed = Layout::Packed,
        /// [local experts, ranks x tokens, hidden], as in DeepEP's low-latency mode
        Padded = Layout::Padded,
        /// A row for each token and rank, as in DeepEP's normal mode and MORI
        Rank = Layout::Rank,
    }
    PlacementFlag: Placement {
        /// Each rank in turn takes the quotient rounded up
        RoundUp = Placement::RoundUp,
        /// The first ranks take one more than the rest, as in vLLM
        Balanced = Placement::Balanced,
    }
    FormatFlag: Fp8 {
        E4m3fn = Fp8::E4m3Fn,
        E4m3fnuz = Fp8::E4m3Fnuz,
    }
    ScalesFlag: ScaleFormat {
        F32 = ScaleFormat::F32,
        PowerOfTwo = ScaleFormat::PowerOfTwo,
        Ue8m0 = ScaleFormat::Ue8m0,
    }
    ForwardFlag: Option<bool> {
        Auto = None,
        Always = Some(true),
        Never = Some(false),
    }
    IdsFlag: u32 {
        I32 = 1,
        I64 = 2,
    }
}

fn name_of(flag: impl ValueEnum) -> String {
    flag.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

const DEFAULT_TOKENS: u32 = 32;
const DEFAULT_TOP_K: u32 = 4;

#[derive(Args)]
pub struct Flags {
    /// The tokens of a rank, unless a routing file gives them [default: 32]
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    tokens: Option<u32>,
    /// The values in a token
    #[arg(long, value_name = "N", default_value = "512", value_parser = number::<u32>)]
    hidden: u32,
    /// The experts of all ranks
    #[arg(long, value_name = "N", default_value = "32", value_parser = number::<u32>)]
    experts: u32,
    /// The experts that a token chooses, unless a routing file gives them [default: 4]
    #[arg(long, alias = "topk", value_name = "N", value_parser = number::<u32>)]
    top_k: Option<u32>,
    /// How tokens choose: `uniform`, at random; `one-expert`, all the same one; `uneven`, at random with
    /// no tokens on every other rank; or as in a .npy file of [tokens, top_k] or [rounds, tokens, top_k]
    #[arg(long, value_name = "NAME|FILE", default_value = "uniform")]
    routing: PathBuf,
    /// The share of the choices that are dropped (expert -1)
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = number::<u32>)]
    drop: u32,
    /// How dispatch arranges the rows
    #[arg(long, default_value = "packed")]
    layout: LayoutFlag,
    /// In the packed layout, start each expert's rows on a multiple of this
    #[arg(long, value_name = "ROWS", default_value = "1", value_parser = number::<u32>)]
    alignment: u32,
    /// Where combine adds a token's rows [default: ordered, or early in the rank layout]
    #[arg(long)]
    reduce: Option<ReduceFlag>,
    /// Which experts a rank has, if they do not divide by the ranks
    #[arg(long, default_value = "round-up")]
    placement: PlacementFlag,
    /// Dispatch fp8 tokens with a scale for each 128 values, instead of bf16
    #[arg(long)]
    fp8: bool,
    /// Have dispatch turn bf16 tokens into this fp8 format
    #[arg(long, value_name = "FORMAT", conflicts_with = "fp8")]
    quantize: Option<FormatFlag>,
    /// The scales that it makes [default: f32]
    #[arg(long, value_name = "FORMAT", requires = "quantize")]
    scales: Option<ScalesFlag>,
    /// Store the rows' scales column by column
    #[arg(long)]
    pub scales_in_columns: bool,
    /// The type of the expert ids
    #[arg(long, value_name = "TYPE", default_value = "i32")]
    ids: IdsFlag,
    /// Let peers read the tokens and the experts' outputs in place, with no staged copy
    #[arg(long)]
    pub zero_copy: bool,
    /// Whether rows cross the network once for each host, and are forwarded there
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    forward: ForwardFlag,
    /// Connect a rank only to its own host, and to the rank with its number on each other host
    #[arg(long)]
    rails_only: bool,
    /// The most rows that a rank's experts take [default: enough for any routing]
    #[arg(long, value_name = "ROWS", value_parser = number::<u32>)]
    capacity: Option<u32>,
    /// The library's memory, through which a larger call streams [default: up to 1 GB]
    #[arg(long, value_name = "BYTES", value_parser = bytes)]
    pub buffer_bytes: Option<u64>,
    #[command(flatten)]
    pub launch: LaunchSize,
}

enum Routing {
    Uniform,
    OneExpert,
    Uneven,
    File(RoutingFile),
}

/// The flags for a job of some size, with the routing file read.
pub struct Workload<'a> {
    pub flags: &'a Flags,
    pub shape: MoeShape,
    pub options: BufferOptions,
    ranks: u32,
    routing: Routing,
}

impl Flags {
    fn routing(&self) -> Result<Routing> {
        Ok(match self.routing.to_str() {
            Some("uniform") => Routing::Uniform,
            Some("one-expert") => Routing::OneExpert,
            Some("uneven") => Routing::Uneven,
            _ => {
                Routing::File(RoutingFile::read(&self.routing, self.experts).map_err(|cause| {
                    let names = if self.routing.exists() {
                        ""
                    } else {
                        "; the names are uniform, one-expert and uneven"
                    };
                    Problem::usage(format_args!(
                        "--routing: {}: {cause}{names}",
                        self.routing.display()
                    ))
                })?)
            }
        })
    }

    /// The tokens of a rank and top-k, which must agree with `file`.
    fn sizes_of(&self, file: &RoutingFile, ranks: u32) -> Result<(u32, u32)> {
        let (name, RoutingFile { tokens, top_k, .. }) = (self.routing.display(), file);
        if let Some(given) = self.top_k.filter(|given| given != top_k) {
            return Err(Problem::usage(format_args!(
                "--top-k: it is {given}, but {name} has {top_k}"
            )));
        }
        if let Some(given) = self.tokens.filter(|&given| given > tokens / ranks) {
            let problem = format_args!(
                "--tokens: {name} has {tokens}, too few for {given} on each of {ranks} ranks"
            );
            return Err(Problem::usage(problem));
        }
        Ok((self.tokens.unwrap_or(tokens.div_ceil(ranks)), *top_k))
    }

    /// Refuses what a job of `ranks` ranks cannot have. `splits` says that calls are split into phases.
    pub fn workload(&self, ranks: u32, splits: bool) -> Result<Workload<'_>> {
        if self.drop > 100 {
            return Err(Problem::usage("--drop: must be from 0 to 100"));
        }
        if (self.layout, self.reduce) == (LayoutFlag::Rank, Some(ReduceFlag::Ordered)) {
            return Err(Problem::usage("--reduce: the rank layout always sums early"));
        }
        if self.scales_in_columns && !self.fp8 && self.quantize.is_none() {
            return Err(Problem::usage(
                "--scales-in-columns: there are scales only with --fp8 or --quantize",
            ));
        }
        let routing = self.routing()?;
        let (tokens, top_k) = match &routing {
            Routing::File(file) => self.sizes_of(file, ranks)?,
            _ => (self.tokens.unwrap_or(DEFAULT_TOKENS), self.top_k.unwrap_or(DEFAULT_TOP_K)),
        };
        let mut shape = MoeShape::new(tokens, self.hidden, self.experts, top_k);
        (shape.fp8, shape.capacity, shape.alignment) = (self.fp8, self.capacity, self.alignment);
        (shape.layout, shape.placement) = (self.layout.value(), self.placement.value());
        (shape.reduce, shape.forward) = (self.reduce().value(), self.forward.value());
        if let Some(format) = self.quantize {
            shape.payload =
                Payload::Quantize(format.value(), self.scales.unwrap_or(ScalesFlag::F32).value());
        }
        shape.check(ranks)?;
        let mut options = BufferOptions::default();
        // A second call is in flight only while one streams, which a large one may.
        options.in_flight =
            if splits || tokens <= 256 && self.buffer_bytes.is_none() { 1 } else { 2 };
        options.whole_calls = splits;
        Ok(Workload { flags: self, shape, options, ranks, routing })
    }

    fn reduce(&self) -> ReduceFlag {
        let default =
            if self.layout == LayoutFlag::Rank { ReduceFlag::Early } else { ReduceFlag::Ordered };
        self.reduce.unwrap_or(default)
    }

    /// The names of the payload, the layout and the sum.
    pub fn names(&self) -> [String; 3] {
        let format = self.quantize.map_or(if self.fp8 { "fp8" } else { "bf16" }.into(), name_of);
        [format, name_of(self.layout), name_of(self.reduce())]
    }

    /// The 32-bit words of an id.
    pub fn id_words(&self) -> u32 {
        self.ids.value()
    }

    /// Connects the rank, with no queue pair that the layer does not use.
    pub fn connect(&self, rank: &Context<'_>) -> Result<Fabric> {
        let mut config = rank.config.clone();
        config.connections = if self.rails_only { Connections::Rail } else { Connections::Remote };
        let fabric = Fabric::connect(rank.job.clone(), rank.gpu, &config)?;
        let is_full = fabric.context().config().connections == Connections::Full;
        let placement = rank.job.placement();
        if self.rails_only && is_full && (2..rank.job.size()).contains(&placement.host_count()) {
            return Err(Problem::usage(
                "--rails-only: it needs --peer-memory, and hosts of equal size",
            ));
        }
        Ok(fabric)
    }
}

impl Workload<'_> {
    /// The rounds of the routing file, if it has an axis for them.
    pub fn rounds(&self) -> Option<u32> {
        match &self.routing {
            Routing::File(file) if file.has_rounds => Some(file.rounds),
            _ => None,
        }
    }

    /// The choices of a rank's tokens. Other ranks work them out too, to check their rows.
    pub fn choices(&self, rank: u32, round: u32) -> Vec<i32> {
        let mut random = fastrand::Rng::with_seed(u64::from(rank) << 32 | u64::from(round));
        let (shape, drop) = (&self.shape, self.flags.drop);
        let tokens = match &self.routing {
            Routing::Uneven if (rank + round) % 2 == 1 => 0,
            Routing::Uneven => random.u32(0..=shape.tokens),
            Routing::Uniform | Routing::OneExpert => shape.tokens,
            Routing::File(file) => {
                // The first ranks take one more, as `numpy.array_split` deals them.
                let all = self.flags.tokens.map_or(file.tokens, |each| each * self.ranks);
                let first = |rank: u32| rank * (all / self.ranks) + rank.min(all % self.ranks);
                let ids = file.choices(round, first(rank), first(rank + 1) - first(rank));
                return ids
                    .iter()
                    .map(|&id| if random.u32(0..100) < drop { DROPPED } else { id })
                    .collect();
            }
        };
        let mut deck: Vec<i32> = (0..shape.experts as i32).collect();
        let mut choices = Vec::new();
        for k in (0..tokens).flat_map(|_| 0..shape.top_k as usize) {
            let drawn = random.usize(k..deck.len());
            deck.swap(k, drawn);
            choices.push(match self.routing {
                _ if random.u32(0..100) < drop => DROPPED,
                Routing::OneExpert if k == 0 => (round % shape.experts) as i32,
                Routing::OneExpert => DROPPED,
                _ => deck[k],
            });
        }
        choices
    }

    /// A rank's buffer, its tokens and their sums, and its rows before and after the experts.
    pub fn demand(&self, job: &JobOptions) -> Result<Demand> {
        let (shape, ranks) = (&self.shape, self.ranks);
        let host_ranks =
            if job.config().peer_memory { ranks / job.hosts.unwrap_or(1).max(1) } else { 1 };
        let buffer = self
            .flags
            .buffer_bytes
            .map_or_else(|| self.options.bytes_for(shape, ranks, host_ranks), Ok)?;
        let (tokens, hidden) = (u64::from(shape.tokens), u64::from(shape.hidden));
        let (pairs, capacity) = (tokens * u64::from(shape.top_k), u64::from(shape.check(ranks)?));
        let padded = u64::from(shape.experts.next_multiple_of(ranks)) * tokens;
        let rows = if shape.layout == Layout::Padded { padded } else { capacity };
        let row =
            if shape.payload == Payload::Bf16 && !shape.fp8 { 4 * hidden } else { 3 * hidden };
        let arrays = rows * (row + 8) + 4 * tokens * hidden + 16 * (pairs + capacity);
        let (buffers, flags) = (
            buffer.min(1 << 50) + arrays,
            match shape.capacity {
                _ if self.flags.buffer_bytes > Some(arrays) => "--buffer-bytes",
                Some(_) => "--capacity, --hidden",
                None => "--tokens, --hidden",
            },
        );
        Ok(Demand { private: 12 * tokens * hidden + 12 * pairs, ..Demand::of(flags, buffers) })
    }
}
