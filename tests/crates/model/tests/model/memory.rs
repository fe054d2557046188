//! Addresses as loom's words.

use crate::turns::{Newest, Turns};
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{self, Relaxed};

/// Which accesses to a word may race. loom reports any other race.
#[derive(Clone, Copy, PartialEq)]
pub enum Races {
    None,
    /// A load with a store, but no store with another.
    Loads,
    Any,
}

struct Atomic {
    value: AtomicU64,
    /// loom remembers only the last access to a word, so a thread that loads and then stores
    /// would never be tried ahead of another's load. Every access first contends for this.
    gate: AtomicU64,
}

struct Word {
    newest: Newest,
    atomic: Option<Atomic>,
    exclusive: Option<UnsafeCell<()>>,
}

/// The memory of one execution.
pub struct Memory {
    pub turns: Turns,
    words: BTreeMap<u64, Word>,
    /// How many more loads may return a value that is not the newest.
    stale_loads: Cell<u32>,
}

/// Reads the newest value and stores nothing.
fn read_newest(word: &AtomicU64, order: Ordering) -> u64 {
    const NEVER: u64 = 0x6e65_7665_7220_6974;
    word.compare_exchange(NEVER, NEVER, order, order).expect_err("no word holds this")
}

impl Memory {
    pub fn new(threads: usize, stale_loads: u32) -> Self {
        Self { turns: Turns::new(threads), words: BTreeMap::new(), stale_loads: stale_loads.into() }
    }

    pub fn add(&mut self, address: u64, value: u64, races: Races) {
        let atomic = || Atomic { value: AtomicU64::new(value), gate: AtomicU64::new(0) };
        let word = Word {
            newest: Newest::new(value.into()),
            atomic: (races != Races::None).then(atomic),
            exclusive: (races != Races::Any).then(|| UnsafeCell::new(())),
        };
        self.words.insert(address, word);
    }

    fn word(&self, address: u64) -> &Word {
        self.words.get(&address).unwrap_or_else(|| panic!("an access to {address:#x}, unmapped"))
    }

    /// The newest value, for a check. It is no access.
    pub fn peek(&self, address: u64) -> u64 {
        self.word(address).newest.get()
    }

    fn enter<'a>(&self, atomic: &'a Atomic) -> &'a AtomicU64 {
        self.turns.step(true, || read_newest(&atomic.gate, Relaxed));
        &atomic.value
    }

    pub fn load(&self, address: u64, order: Ordering) -> u64 {
        let word = self.word(address);
        let Some(atomic) = &word.atomic else {
            word.exclusive.iter().for_each(|cell| cell.with(|_| ()));
            return word.newest.get();
        };
        let atomic = self.enter(atomic);
        let value = match self.stale_loads.get() {
            0 => self.turns.step(false, || read_newest(atomic, order)),
            _ => self.turns.step(true, || atomic.load(order)),
        };
        if value != word.newest.get() {
            self.stale_loads.update(|left| left.saturating_sub(1));
        }
        self.turns.saw(&word.newest, value);
        value
    }

    pub fn store(&self, address: u64, value: u64, order: Ordering) {
        let word = self.word(address);
        if let Some(atomic) = &word.atomic {
            let atomic = self.enter(atomic);
            self.turns.step(false, || atomic.store(value, order));
        }
        word.exclusive.iter().for_each(|cell| cell.with_mut(|_| ()));
        word.newest.set(value);
    }

    pub fn update(&self, address: u64, change: &dyn Fn(u64) -> Option<u64>) -> u64 {
        let word = self.word(address);
        let atomic = self.enter(word.atomic.as_ref().expect("an atomic on a plain word"));
        let old = word.newest.get();
        let new = change(old);
        let found = self.turns.step(false, || match new {
            Some(new) => atomic.swap(new, Relaxed),
            None => read_newest(atomic, Relaxed),
        });
        assert_eq!(found, old, "a store to {address:#x} races with an atomic");
        word.newest.set(new.unwrap_or(old));
        self.turns.saw(&word.newest, old);
        old
    }
}
