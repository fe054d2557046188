//! A layer of a mixture of experts: dispatch, a different function for each expert, and combine.

use bytemuck::{Pod, Zeroable};
use wavebell_core::moe::{Exchange, Grouped, SCALE_GROUP, Tokens, bf16};
use wavebell_core::{Net, Nic, Result, Scope, Sym, View, kernel};

/// The steps of a round: dispatch's two halves, the experts, and combine's two halves.
pub const STEPS: u32 = 5;
/// The step in which the experts compute.
pub const EXPERTS_STEP: u32 = 2;

/// The arguments of [`Moe`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Args {
    /// The handle of dispatch and combine.
    pub exchange: Exchange,
    /// This rank's tokens.
    pub tokens: Tokens,
    /// The experts that they choose.
    pub experts: Sym<i32>,
    /// The weight of each choice.
    pub weights: Sym<f32>,
    /// What this rank's experts take.
    pub grouped: Grouped,
    /// What they give.
    pub outputs: Sym<bf16>,
    /// The result for each token.
    pub combined: Sym<bf16>,
    /// For each step, the clock's ticks in it are added to a word here.
    pub ticks: Sym<u64>,
    /// A bit for each step that is run.
    pub steps: u64,
}

/// The value of an fp8 number in the E4M3 format, other than NaN.
#[inline(always)]
fn e4m3(byte: u8) -> f32 {
    let bits = u32::from(byte & 0x7f);
    let size = if bits < 8 { bits as f32 / 512.0 } else { f32::from_bits((bits + 120 * 8) << 20) };
    if byte & 0x80 == 0 { size } else { -size }
}

/// Expert `e` multiplies by `1 + (e % 16) / 8`, and adds `(e / 16) / 4`.
#[inline(always)]
fn compute<N: Nic>(net: &Net<'_, N>, args: &Args) -> Result<()> {
    let (exchange, rows) = (&args.exchange, args.grouped.rows);
    let (hidden, groups) = (u64::from(exchange.hidden()), u64::from(exchange.scales()));
    let (offsets, outputs) = (net.view(args.grouped.offsets)?, net.view(args.outputs)?);
    let (bytes, scales) = (net.view(rows.values)?, net.view(rows.scales)?);
    let values = bytes.cast::<bf16>()?;
    for local in 0..exchange.local_experts() {
        let expert = net.rank().0 * exchange.local_experts() + local;
        let (gain, bias) = (1.0 + (expert % 16) as f32 / 8.0, (expert / 16) as f32 / 4.0);
        let mut row =
            u64::from(offsets.load(local.into())? + (net.block() + local) % net.blocks().max(1));
        while row < offsets.load(u64::from(local) + 1)?.into() {
            for column in Scope::Block.items(net, hidden) {
                let at = row * hidden + column;
                let value = match groups {
                    0 => values.load(at)?.to_f32(),
                    _ => {
                        let scale = scales.load(row * groups + column / u64::from(SCALE_GROUP))?;
                        e4m3(bytes.load(at)?) * scale
                    }
                };
                outputs.store(at, bf16::from_f32(value * gain + bias))?;
            }
            row += u64::from(net.blocks());
        }
    }
    Ok(())
}

/// Adds the time since `start` to that of `step`, if `ticks` has a word for it.
#[inline(always)]
fn clock_in<N: Nic>(net: &Net<'_, N>, ticks: View<'_, u64>, step: u32, start: u64) {
    if net.block() + net.thread() == 0 {
        let before = ticks.load(step.into()).unwrap_or(0);
        let _ = ticks.store(step.into(), before + net.clock().wrapping_sub(start));
    }
}

/// One round. The host repeats the launch, since a loop here would run a GPU out of registers.
#[inline(always)]
fn moe<N: Nic>(net: Net<'_, N>, args: Args) -> Result<()> {
    let (ticks, net, exchange) = (net.view(args.ticks)?, &net, &args.exchange);
    macro_rules! steps {
        ($($number:expr => $work:expr,)*) => {$(
            if args.steps >> $number & 1 != 0 {
                let start = net.clock();
                $work?;
                clock_in(net, ticks, $number, start);
            }
        )*};
    }
    steps! {
        0 => exchange.dispatch_send(net, args.tokens, args.experts),
        1 => exchange.dispatch_receive(net, args.grouped),
        EXPERTS_STEP => Scope::Block.agree(net, compute(net, &args)),
        3 => exchange.combine_send(net, args.outputs),
        4 => exchange.combine_receive(net, args.combined, args.weights),
    }
    Ok(())
}
kernel!(pub Moe = moe(Args));
