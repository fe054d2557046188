//! A dispatch or a combine as a run of steps, and how the steps of all calls share a buffer.
//!
//! Every step's receive waits for a flag that each rank has set in that step's send, either itself
//! or through the rank that forwards for it. With `f` calls in flight, a rank sends step `n` only
//! after it has received step `n - f`. All ranks have then sent that step, and so have received step
//! `n - 2f`. A buffer of `2f` slots therefore needs no acknowledgements.

use super::memory::Bounded;
use super::places::{BARRIER, FAILURE, MAX_SLOTS, MISMATCH, PENDING, TICKETS};
use super::plan::{Mode, Plan};
use super::step::{Load, NUMBER_SHIFT, Step};
use super::table::notices;
use crate::{Error, Net, Nic, Refusal, Result, Sym, View};

/// Which phases of a dispatch or a combine to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phases {
    /// Sends, and leaves the rows to travel while the caller does other work. It waits for no other
    /// rank, except that a combine which forwards waits for the ranks of its own host.
    Send,
    /// Waits for all ranks, and finishes what [`Phases::Send`] began with the same arguments.
    Receive,
    /// Does both.
    Both,
}

/// The arguments of a dispatch or a combine, and what it does in a step.
pub(super) trait Operation<'k>: Sized {
    /// The word of the route at which the send leaves its step's number.
    const STEP_WORD: u64;
    fn parts(&self) -> (Plan, View<'k, u32>);
    /// Refuses arguments that do not fit the plan. Returns this rank's tokens and the call's fingerprint.
    fn check<N: Nic>(&self, net: &Net<'k, N>, phases: Phases) -> Result<(u32, u32)>;
    /// It returns only errors that the whole block gets.
    fn send<N: Nic>(load: &impl Load<'k, N, Self>) -> Result<()>;
    /// The same. It returns the number of entries that it has added to the route.
    fn receive<N: Nic>(load: &impl Load<'k, N, Self>) -> Result<u32>;
}

/// Runs `work` between two grid barriers of the buffer of `plan`. An error that any thread gets from
/// it fails the buffer, and all threads return it.
#[inline(always)]
pub(super) fn between_barriers<N: Nic>(
    net: &Net<'_, N>,
    plan: &Plan,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let barrier = net.view(plan.memory)?.place().of().skip(BARRIER).view(2);
    net.sync_grid(barrier, Ok(()))?;
    net.sync_grid(barrier, work())
}

/// What a fingerprint takes in of an array that peers read in place.
#[inline(always)]
pub(super) fn fingerprint_of(array: Sym<u8>) -> u32 {
    let place = (array.byte_range().start as u32 ^ (array.region().0 as u32) << 20).wrapping_add(1);
    place.wrapping_mul(0x9e37_79b1) >> 16 | 1
}

/// Runs `phases` of a call, with no barrier before or after them. Each thread returns what has kept
/// the call from starting. Any later error fails the buffer and goes to the host.
#[inline(always)]
pub(super) fn run<'k, N: Nic, O: Operation<'k>>(
    phases: Phases,
    arguments: impl Fn() -> (Net<'k, N>, O),
) -> Result<()> {
    let (net, call) = arguments();
    let plan = call.parts().0;
    if (plan.ranks.value != net.ranks()) | (plan.steps > 1) & (phases != Phases::Both) {
        return Err(Refusal::BadArgument.into());
    }
    let memory = net.view(plan.memory)?.cast::<u128>()?.place();
    let (tokens, fingerprint) = call.check(&net, phases)?;
    let mut step = Step { net, plan, memory, index: 0, number: 0, fingerprint, tokens, entries: 0 };
    loop {
        let (now, call) = reloaded(&step, &arguments);
        if step.index > 0 {
            // No flag of this step is set before every block has received the steps that are due.
            now.sync_grid()?;
        }
        if phases == Phases::Receive {
            let [low, high] =
                call.parts().1.place().of::<u32>().skip(O::STEP_WORD).of::<[u32; 2]>().read(0);
            step.number = now.net.wave().uniform(u64::from(low) | u64::from(high) << 32);
            begin(&now, false)?;
        } else if step.index < now.plan.steps {
            step.number = begin(&now, true)?;
            if (phases == Phases::Send) & now.is_first_thread() {
                let words = [step.number as u32, (step.number >> 32) as u32];
                arguments().1.parts().1.place().of::<u32>().skip(O::STEP_WORD).of().write(0, words);
            }
            O::send(&loader(step, &arguments))?;
        }
        let behind = lag(&arguments().1.parts().0);
        if (phases != Phases::Send) & (step.index >= behind) {
            let due = Step {
                index: step.index - behind,
                number: step.number.wrapping_sub(behind.into()),
                ..step
            };
            step.entries = step.entries.wrapping_add(O::receive(&loader(due, &arguments))?);
            end(&reloaded(&due, &arguments).0);
        }
        (step.index, step.number) = (step.index + 1, step.number.wrapping_add(1));
        let plan = arguments().1.parts().0;
        if step.index >= plan.steps.saturating_add(lag(&plan)) {
            return Ok(());
        }
    }
}

/// How many steps the receive runs behind the send: one, if a call streams and the buffer allows it.
#[inline(always)]
fn lag(plan: &Plan) -> u32 {
    (plan.has(Mode::TWO_IN_FLIGHT) & (plan.steps > 1)).into()
}

#[inline(always)]
fn reloaded<'k, N: Nic, O: Operation<'k>>(
    step: &Step<'k, N>,
    arguments: &impl Fn() -> (Net<'k, N>, O),
) -> (Step<'k, N>, O) {
    let (net, call) = arguments();
    // The compiler moves no use of a value above the call that declares it uniform.
    let (memory, number) = (step.memory.uniform(net.wave()), net.wave().uniform(step.number));
    let (index, tokens) = (net.wave().uniform(step.index), net.wave().uniform(step.tokens));
    (Step { net, plan: call.parts().0, memory, index, number, tokens, ..*step }, call)
}

#[inline(always)]
fn loader<'k, N: Nic, O: Operation<'k>>(
    step: Step<'k, N>,
    arguments: &impl Fn() -> (Net<'k, N>, O),
) -> impl Load<'k, N, O> {
    core::convert::identity(
        #[inline(always)]
        move || reloaded(&step, arguments),
    )
}

/// Gives the whole block the buffer's failure, or else the number of the step that it `sends`.
#[inline(always)]
fn begin<N: Nic>(step: &Step<'_, N>, sends: bool) -> Result<u64> {
    let (net, notices) = (&step.net, notices(&step.net));
    if net.thread() == 0 {
        let (number, failure) =
            take_ticket(step, sends).unwrap_or_else(|error| (0, error.to_bits()));
        notices.store(0, number)?;
        notices.store(1, failure)?;
    }
    // The first thread's stores come before the others' loads.
    net.sync_block();
    let read = |index| net.wave().uniform(notices.load(index).unwrap_or(0));
    Error::from_bits(read(1)).map_or(Ok(read(0)), Err)
}

/// The step's number and the bits of the buffer's failure.
#[inline(always)]
fn take_ticket<N: Nic>(step: &Step<'_, N>, sends: bool) -> Result<(u64, u64)> {
    let (net, control) = (&step.net, step.memory.of::<u64>().view(MISMATCH as u32 + 1));
    let (pending, tickets) = (control.atomic(PENDING)?, control.atomic(TICKETS)?);
    let failure = control.atomic(FAILURE)?.load();
    if !sends {
        return Ok((0, failure));
    }
    // The blocks' shares carry into the step's number only with the last of them, so each block
    // reads the same number, whatever the shape of the launch.
    let share =
        if net.block() == 0 { (1 << NUMBER_SHIFT) + 1 - u64::from(net.blocks()) } else { 1 };
    let (waiting, number) = (pending.load(), tickets.fetch_add(share) >> NUMBER_SHIFT);
    // A call that streams needs the buffer to itself.
    let is_alone = (step.plan.in_flight() == 1) | (step.plan.steps > 1) & (step.index == 0);
    let earlier = |steps| pending_bit(number.wrapping_sub(steps));
    if (failure == 0) & (waiting & (earlier(2) | earlier(2 - u64::from(is_alone))) != 0) {
        step.fail(Refusal::OutOfOrder.into());
        return Err(Refusal::OutOfOrder.into());
    }
    if net.block() == 0 {
        pending.fetch_or(pending_bit(number));
    }
    // A block that starts after another has found that the shapes differ still sends its share.
    // Otherwise the peer would wait out its timeout for that, and not learn the cause.
    let is_late = failure != 0 && control.atomic(MISMATCH)?.load() == number + 1;
    Ok((number, if is_late { 0 } else { failure }))
}

/// Marks the step as received.
#[inline(always)]
fn end<N: Nic>(step: &Step<'_, N>) {
    let bit = pending_bit(step.number);
    if step.is_first_thread()
        && step.word(PENDING).is_ok_and(|word| word.fetch_and(!bit) & bit == 0)
    {
        step.fail(Refusal::OutOfOrder.into());
    }
}

#[inline(always)]
fn pending_bit(number: u64) -> u64 {
    1 << (number % u64::from(MAX_SLOTS))
}
