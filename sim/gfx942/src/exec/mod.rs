//! One wave: 64 lanes in lock-step under EXEC.

mod access;
mod path;
pub(crate) mod print;
pub(crate) mod registers;
mod vector;
mod waits;

use crate::Fault;
use crate::code::CodeObject;
use crate::counts::{Counts, Work};
use crate::isa::operand::{EXEC, Type};
use crate::isa::vector::Lanes;
use crate::isa::{Instruction, LANES, Op};
use crate::memory::hierarchy::Hierarchy;
use crate::memory::queue::Queue;
use registers::{Registers, lanes_in};
use std::ops::Range;
use waits::Waits;

/// All that a wave reaches besides its own state.
pub(crate) struct Surroundings<'a> {
    pub code: &'a CodeObject,
    /// Where the code object lies in device memory.
    pub code_base: u64,
    pub arguments: Range<u64>,
    pub cu: usize,
    pub queue: &'a mut Queue,
    pub memory: &'a mut Hierarchy,
    pub lds: &'a mut [u8],
    pub lanes: &'a mut Lanes,
    pub rng: &'a mut fastrand::Rng,
    /// The 100 MHz clock.
    pub now: &'a mut dyn FnMut() -> u64,
    /// Set by a store or an atomic to global memory.
    pub wrote: &'a mut bool,
}

/// Why a wave's turn is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    Preempted,
    Sleep,
    Barrier,
    End,
}

pub(crate) struct Wave {
    /// The next instruction's address in the code object; after a fault, the one that faulted.
    pub pc: u64,
    pub registers: Registers,
    pub counts: Counts,
    pub path: path::Path,
    waits: Waits,
    /// Each lane's scratch memory, one after the other.
    scratch: Vec<u8>,
    late_stores: Vec<access::LateStore>,
    messages: print::Messages,
}

impl Wave {
    pub fn new(pc: u64, registers: Registers, scratch: Vec<u8>) -> Self {
        Self {
            pc,
            registers,
            scratch,
            counts: Counts::default(),
            path: path::Path::default(),
            waits: Waits::default(),
            late_stores: Vec::new(),
            messages: print::Messages::default(),
        }
    }

    /// Runs up to `budget` instructions.
    pub fn run(&mut self, budget: u32, around: &mut Surroundings) -> Result<Pause, Fault> {
        let code = around.code;
        for _ in 0..budget {
            let instruction = code.instruction_at(self.pc).ok_or(Fault::NoInstruction(self.pc))?;
            while let Some(register) = self.waits.conflict(instruction) {
                let left = self.waits.vector_count().checked_sub(1).filter(|_| code.interlocked);
                self.wait_vector(left.ok_or(Fault::NotWaitedFor(register))?, around);
            }
            // Requests complete one by one, and other waves may run between them.
            let left = match instruction.op {
                Op::Wait { vm, .. } => vm,
                Op::End => 0,
                _ => usize::MAX,
            };
            while self.waits.vector_count() > left && !self.wait_vector(left, around) {
                if around.rng.bool() {
                    return Ok(Pause::Preempted);
                }
            }
            self.counts.instructions += 1;
            if matches!(instruction.op, Op::Barrier | Op::End) {
                let end = if matches!(instruction.op, Op::End) { 0 } else { self.pc };
                self.path.end_interval(end, self.work());
            }
            if let Some(pause) = self.execute(instruction, around)? {
                return Ok(pause);
            }
        }
        Ok(Pause::Preempted)
    }

    fn work(&self) -> Work {
        Work { round_trips: self.waits.trips.vector, instructions: self.counts.instructions }
    }

    /// Lets everything that the wave has issued take effect, when its launch has failed.
    pub fn abandon(&mut self, queue: &mut Queue, memory: &mut Hierarchy) {
        self.waits.tickets(0).for_each(|ticket| queue.perform(ticket, memory));
        self.waits.retire_vector(0, queue, &mut self.registers);
    }

    fn execute(
        &mut self,
        instruction: &Instruction,
        around: &mut Surroundings,
    ) -> Result<Option<Pause>, Fault> {
        let (mut next, mut pause) = (self.pc + instruction.size, None);
        let registers = &mut self.registers;
        match &instruction.op {
            Op::Nop => {}
            Op::Unmodelled(what) => return Err(Fault::Unmodelled(what.clone())),
            Op::Trap => return Err(Fault::Trap),
            &Op::Print(part) => self.messages.send(part, registers),
            Op::Barrier => pause = Some(Pause::Barrier),
            Op::Sleep | Op::End => {
                self.land_lds_store(around.lds);
                pause =
                    Some(if matches!(instruction.op, Op::End) { Pause::End } else { Pause::Sleep });
            }
            &Op::Wait { lgkm, .. } => {
                if lgkm < self.waits.lds_count() {
                    self.land_lds_store(around.lds);
                }
                self.waits.retire_lgkm(lgkm);
            }
            &Op::Branch { when, distance } => {
                if when.is_none_or(|(flag, set)| (registers.scalar(flag, Type::B32) != 0) == set) {
                    next = next.wrapping_add_signed(distance);
                }
            }
            &Op::Jump { link, target } => {
                let target =
                    target.map(|first| registers.pair(first).wrapping_sub(around.code_base));
                link.inspect(|&first| registers.set_pair(first, around.code_base + next));
                next = target.unwrap_or(next);
            }
            Op::Scalar(salu) => {
                let [a, b] = salu.sources.map(|(operand, ty)| registers.scalar(operand, ty));
                let value = (salu.compute)(a, b, &mut registers.scc);
                match salu.result {
                    Some((first, ty)) if ty.is_wide() => registers.set_pair(first, value),
                    Some((register, _)) => registers.sgprs[usize::from(register)] = value as u32,
                    None => {}
                }
            }
            &Op::SaveExec { saved, source, combine } => {
                let old = registers.exec();
                let new = combine(registers.scalar(source, Type::B64), old);
                registers.set_pair(saved, old);
                registers.set_pair(EXEC, new);
                registers.scc = new != 0;
            }
            &Op::IndexVgprs { index, mode } => {
                let index = registers.scalar(index, Type::B32) as u16 & 0xff;
                registers.indexing =
                    std::array::from_fn(|slot| index * u16::from(mode >> slot & 1));
            }
            Op::Vector(valu) => registers.run_vector(valu, around.lanes)?,
            &Op::ReadLane { to, from, lane } => {
                let first_active = registers.exec().trailing_zeros().into();
                let lane = lane.map_or(first_active, |lane| registers.scalar(lane, Type::B32));
                registers.sgprs[usize::from(to)] = registers.vgpr(from)[lane as usize % LANES];
            }
            &Op::WriteLane { to, from, lane } => {
                let [value, lane] =
                    [from, lane].map(|operand| registers.scalar(operand, Type::B32));
                registers.vgpr_mut(to)[lane as usize % LANES] = value as u32;
            }
            &Op::Swap(a, b) => {
                let (old_a, old_b) = (*registers.vgpr(a), *registers.vgpr(b));
                for lane in lanes_in(registers.exec()) {
                    (registers.vgpr_mut(a)[lane], registers.vgpr_mut(b)[lane]) =
                        (old_b[lane], old_a[lane]);
                }
            }
            Op::Clock { to, fills } => {
                registers.set_pair(*to, (around.now)());
                self.waits.push_scalar(fills, false);
            }
            Op::ScalarLoad(load) => self.scalar_load(load, around)?,
            Op::InvalidateScalarCache => around.memory.invalidate_scalar(around.cu),
            Op::Memory(access) => self.vector_memory(access, around)?,
            &Op::WriteBack(scope) => self.write_back(scope, around),
            &Op::Invalidate(scope) => {
                self.counts.invalidates += 1;
                around.memory.invalidate(around.cu, scope);
            }
            Op::Lds(access) => self.lds(access, around.lds)?,
            Op::Shuffle(shuffle) => self.shuffle(shuffle, around.lds),
        }
        self.pc = next;
        Ok(pause)
    }
}
