//! The steps that kernels take in a collective, on hosts of eight ranks.

use wavebell_core::raw::{Schedule, Step};
use wavebell_core::{Collective, Rank, Reduce, Team};

/// One step of one rank.
pub struct Traffic {
    /// The step's number, and that of the step which it waits for.
    pub numbers: [u64; 2],
    /// How many other ranks it waits for.
    pub awaited: u32,
    /// Each other rank that it signals, with the bytes that it sends there.
    pub sent: Vec<(u32, u64)>,
}

/// The steps of rank `me` in a call whose arrays `to` and `from` have these bytes.
pub fn steps(
    ranks: u32,
    me: u32,
    reduce: Reduce,
    collective: Collective,
    [to, from]: [u64; 2],
) -> Vec<Traffic> {
    let team = Team::new(&(0..ranks).map(Rank).collect::<Vec<_>>(), Rank(me), 8, reduce);
    let schedule = Schedule::of(team, collective, to, from).expect("the arrays fit the call");
    let traffic = |step: Step| {
        let receivers = schedule.receivers(step);
        let bytes = |position| {
            (0..schedule.runs(step)).map(|run| schedule.transfer(step, position, run).1.len()).sum()
        };
        let others = (0..receivers.count).filter(|&position| position != receivers.own);
        Traffic {
            numbers: [step.number(), step.awaited_number()],
            awaited: schedule.senders(step).count.saturating_sub(1),
            sent: others.map(|position| (receivers.member(position), bytes(position))).collect(),
        }
    };
    std::iter::successors(Some(Step::default()), |&step| schedule.after(step))
        .map(traffic)
        .collect()
}
