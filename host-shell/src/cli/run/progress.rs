//! A progress bar on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::time::{Duration, Instant};

/// Short runs show nothing.
const QUIET_FOR: Duration = Duration::from_millis(300);

pub struct Progress {
    bar: ProgressBar,
    /// When to start drawing, on the one rank that does.
    shows_from: Option<Instant>,
}

impl Progress {
    pub fn new(shown: bool) -> Self {
        let style = ProgressStyle::with_template("{msg:10} {wide_bar} {percent:>3}%");
        let bar = ProgressBar::hidden().with_style(style.unwrap_or(ProgressStyle::default_bar()));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            shows_from: shown.then(|| Instant::now() + QUIET_FOR),
        }
    }

    pub fn begin(&mut self, step: &'static str, total: u64) {
        self.bar.set_position(0);
        self.bar.set_length(total);
        self.bar.set_message(step);
    }

    pub fn reach(&mut self, done: u64) {
        if self.shows_from.take_if(|from| Instant::now() >= *from).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(done);
    }
}
