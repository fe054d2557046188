//! The lanes of one wave, as coroutines on one thread.
//!
//! A lane runs until it needs others. Lanes that have reached the same kind of call when none can
//! run on become its active lanes. A lane that waits lets the diverged lanes of its wave run.

use super::block::Block;
use crate::gpu::Dispatch;
use crate::os::back_off;
use crate::{Error, Result};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;
use wavebell_core::raw::{CpuThread, Scheduler, Thread};

pub(super) const LANE_STACK: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub block: u32,
    pub wave: u32,
    pub width: u32,
    pub epoch: Instant,
}

/// Why a lane is not running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// It goes on with this answer.
    Ready(u64),
    Active(&'static str),
    Ballot {
        lanes: u64,
        vote: bool,
    },
    Broadcast {
        lanes: u64,
        value: u32,
        from: u32,
    },
    Barrier,
    Paused {
        turns: u32,
    },
    Ended,
}

impl Stop {
    /// For a lane in a wait, how often that has gone round.
    pub fn turns(self) -> Option<u32> {
        if let Self::Paused { turns } = self { Some(turns) } else { None }
    }
}

/// A lane's way to the others on its thread, or, with no others, straight to its block.
pub(super) struct Lane<'a> {
    /// When the lane stops, the cell takes the address of its last frame.
    pub wave: Option<(&'a Yielder<u64, Stop>, &'a Cell<usize>)>,
    pub block: &'a Block,
    pub epoch: Instant,
}

impl Lane<'_> {
    #[inline(never)]
    fn stop(&self, stop: Stop) -> u64 {
        match (self.wave, stop) {
            (Some((wave, frame)), _) => {
                frame.set(std::hint::black_box(&raw const wave).addr());
                return wave.suspend(stop);
            }
            (None, Stop::Barrier) => self.block.sync(),
            (None, Stop::Paused { turns }) => back_off(turns),
            // A wave of one lane answers the rest by itself.
            (None, _) => {}
        }
        1
    }

    pub fn run(&self, dispatch: &Dispatch, place: Place, lane: u32) {
        let thread = place.wave * place.width + lane;
        let thread =
            CpuThread { scheduler: self, block: place.block, thread, wave_width: place.width };
        // SAFETY: the fabric made the parameters for this entry, and keeps its tables until the
        // launch has ended.
        unsafe { (dispatch.entry)(&dispatch.parameters, Thread(&thread)) }
    }
}

impl Scheduler for Lane<'_> {
    fn active(&self, site: &'static str) -> u64 {
        self.stop(Stop::Active(site))
    }

    fn ballot(&self, lanes: u64, vote: bool) -> u64 {
        self.stop(Stop::Ballot { lanes, vote })
    }

    fn broadcast(&self, lanes: u64, value: u32, from: u32) -> u32 {
        self.stop(Stop::Broadcast { lanes, value, from }) as u32
    }

    fn shared(&self, id: u32, bytes: usize) -> &[AtomicU64] {
        self.block.shared.get(id, bytes)
    }

    fn last_out_of_bounds(&self) -> [u64; 2] {
        super::bounds::last()
    }

    fn sync_block(&self) {
        self.stop(Stop::Barrier);
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn pause(&self, turns: u32) {
        self.stop(Stop::Paused { turns });
    }
}

pub(super) fn run(dispatch: &Arc<Dispatch>, place: Place, block: &Arc<Block>) -> Result<()> {
    let count = place.width.min(dispatch.shape.threads - place.wave * place.width);
    if place.width == 1 {
        Lane { wave: None, block, epoch: place.epoch }.run(dispatch, place, 0);
        return Ok(());
    }
    let mut lanes = Vec::new();
    for lane in 0..count {
        let stack = DefaultStack::new(LANE_STACK).map_err(Error::os("make a lane's stack"))?;
        let (dispatch, block) = (Arc::clone(dispatch), Arc::clone(block));
        lanes.push(Coroutine::with_stack(stack, move |wave, _| {
            Lane { wave: Some((wave, &Cell::new(0))), block: &block, epoch: place.epoch }
                .run(&dispatch, place, lane);
        }));
    }
    let mut stops = vec![Stop::Ready(0); lanes.len()];
    loop {
        for (lane, stop) in lanes.iter_mut().zip(&mut stops) {
            if let Stop::Ready(answer) = *stop {
                *stop = match lane.resume(answer) {
                    CoroutineResult::Yield(stop) => stop,
                    CoroutineResult::Return(()) => Stop::Ended,
                };
            }
        }
        if exchange(&mut stops) || gather(&mut stops) || wake(&mut stops) {
            continue;
        }
        if stops.iter().any(|stop| !matches!(stop, Stop::Barrier | Stop::Ended)) {
            return Err(Error::Gpu(
                "lanes of one wave wait for each other at different calls".into(),
            ));
        }
        if !stops.contains(&Stop::Barrier) {
            return Ok(());
        }
        block.sync();
        let waiting = mask(&stops, |stop| stop == Stop::Barrier);
        answer(&mut stops, waiting, 0);
    }
}

fn mask(stops: &[Stop], test: impl Fn(Stop) -> bool) -> u64 {
    stops.iter().rev().fold(0, |mask, &stop| mask << 1 | u64::from(test(stop)))
}

fn answer(stops: &mut [Stop], lanes: u64, answer: u64) {
    for (lane, stop) in stops.iter_mut().enumerate() {
        if lanes >> lane & 1 != 0 {
            *stop = Stop::Ready(answer);
        }
    }
}

/// Completes the ballots and broadcasts whose lanes have all arrived.
fn exchange(stops: &mut [Stop]) -> bool {
    let mut any = false;
    for lane in 0..stops.len() {
        let leads = |lanes: u64| lanes.trailing_zeros() as usize == lane;
        any |= match stops[lane] {
            Stop::Ballot { lanes, .. } if leads(lanes) => ballot(stops, lanes),
            Stop::Broadcast { lanes, .. } if leads(lanes) => broadcast(stops, lanes),
            _ => false,
        };
    }
    any
}

fn ballot(stops: &mut [Stop], lanes: u64) -> bool {
    let arrived = mask(stops, |stop| matches!(stop, Stop::Ballot { lanes: l, .. } if l == lanes));
    if arrived == lanes {
        answer(stops, lanes, mask(stops, |stop| stop == Stop::Ballot { lanes, vote: true }));
    }
    arrived == lanes
}

fn broadcast(stops: &mut [Stop], lanes: u64) -> bool {
    let (mut values, mut arrived) = ([0; 64], 0);
    for (lane, stop) in stops.iter().enumerate() {
        if let Stop::Broadcast { lanes: theirs, value, .. } = *stop
            && theirs == lanes
        {
            (values[lane], arrived) = (value, arrived | 1 << lane);
        }
    }
    if arrived != lanes {
        return false;
    }
    for stop in stops {
        if let Stop::Broadcast { lanes: theirs, from, .. } = *stop
            && theirs == lanes
        {
            *stop = Stop::Ready(values[from as usize % 64].into());
        }
    }
    true
}

/// Lets the lanes at each kind of call into it together.
fn gather(stops: &mut [Stop]) -> bool {
    let mut any = false;
    for lane in 0..stops.len() {
        if let site @ Stop::Active(_) = stops[lane] {
            let lanes = mask(stops, |stop| stop == site);
            answer(stops, lanes, lanes);
            any = true;
        }
    }
    any
}

/// With nothing else to run, gives up the core for as long as the least patient lane would.
fn wake(stops: &mut [Stop]) -> bool {
    let Some(turns) = stops.iter().filter_map(|stop| stop.turns()).min() else { return false };
    back_off(turns);
    answer(stops, mask(stops, |stop| matches!(stop, Stop::Paused { .. })), 0);
    true
}
