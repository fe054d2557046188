//! Whose turn it is. A thread that waits must order nothing by doing so, which rules out loom's
//! locks and parking: it yields instead, at points that loom is told not to explore.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The newest value of a word, which no thread need have seen yet.
pub type Newest = Rc<Cell<u64>>;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    /// Until a word that it has looked at holds something else.
    Waiting,
    /// Until all others wait, or have stepped aside later.
    Aside(u32),
    Ended,
}

#[derive(Default)]
struct Player {
    state: State,
    /// The words of its last look, with the first value found in each.
    seen: Vec<(Newest, u64)>,
}

impl Player {
    fn can_run(&self) -> bool {
        match self.state {
            State::Running | State::Aside(_) => true,
            State::Waiting => self.seen.iter().any(|(word, value)| word.get() != *value),
            State::Ended => false,
        }
    }
}

/// The threads of one execution.
pub struct Turns {
    players: RefCell<Vec<Player>>,
    current: Cell<usize>,
    exploring: Cell<bool>,
    asides: Cell<u32>,
}

impl Turns {
    pub fn new(threads: usize) -> Self {
        Self {
            players: RefCell::new((0..threads).map(|_| Player::default()).collect()),
            current: Cell::new(0),
            exploring: Cell::new(true),
            asides: Cell::new(0),
        }
    }

    fn me<T>(&self, use_it: impl FnOnce(&mut Player) -> T) -> T {
        use_it(&mut self.players.borrow_mut()[self.current.get()])
    }

    fn explore(&self, exploring: bool) {
        match (self.exploring.replace(exploring), exploring) {
            (false, true) => loom::explore(),
            (true, false) => loom::stop_exploring(),
            _ => {}
        }
    }

    /// Makes a call of loom's in which other threads may run, with or without trying alternatives.
    pub fn step<T>(&self, exploring: bool, call: impl FnOnce() -> T) -> T {
        let me = self.current.get();
        self.explore(exploring);
        let result = call();
        self.current.set(me);
        result
    }

    /// Runs all of thread `index`.
    pub fn play(&self, index: usize, work: impl FnOnce()) {
        self.current.set(index);
        work();
        self.me(|me| me.state = State::Ended);
        self.explore(true);
    }

    pub fn look(&self) {
        self.me(|me| me.seen.clear());
    }

    pub fn saw(&self, word: &Newest, value: u64) {
        self.me(|me| {
            if !me.seen.iter().any(|(seen, _)| Rc::ptr_eq(seen, word)) {
                me.seen.push((word.clone(), value));
            }
        });
    }

    /// Waits until a word of the last look has changed. Returns `false` if no thread can run.
    pub fn wait(&self) -> bool {
        self.me(|me| me.state = State::Waiting);
        while !self.me(|me| me.can_run()) {
            if !self.players.borrow().iter().any(Player::can_run) {
                return false;
            }
            self.step(false, loom::thread::yield_now);
        }
        self.me(|me| me.state = State::Running);
        true
    }

    /// Lets every other thread go as far as it can. It does not count as a preemption.
    pub fn step_aside(&self) {
        let ticket = self.asides.replace(self.asides.get() + 1);
        self.me(|me| me.state = State::Aside(ticket));
        let goes_first = |player: &Player| match player.state {
            State::Aside(theirs) => theirs < ticket,
            _ => player.can_run(),
        };
        while self.players.borrow().iter().any(goes_first) {
            self.step(false, loom::thread::yield_now);
        }
        self.me(|me| me.state = State::Running);
    }

    /// Whether all threads but the caller have ended.
    pub fn is_last(&self) -> bool {
        self.players.borrow().iter().filter(|player| player.state != State::Ended).count() == 1
    }
}
