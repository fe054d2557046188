//! The source lines of indices that are out of bounds. A kernel's status memory has a number for each.

use crate::os::lock;
use std::cell::Cell;
use std::panic::Location;
use std::sync::Mutex;

type Place = &'static Location<'static>;

static PLACES: Mutex<Vec<Place>> = Mutex::new(Vec::new());

thread_local! {
    static LAST: Cell<Option<(Place, u64)>> = const { Cell::new(None) };
}

pub(super) fn observe() {
    wavebell_core::raw::observe_bounds(|place, len| LAST.set(Some((place, len))));
}

/// The number of the place of this thread's last such index, and the length of its array.
pub(super) fn last() -> [u64; 2] {
    let (Some((place, len)), mut places) = (LAST.take(), lock(&PLACES)) else { return [0; 2] };
    let index = places.iter().position(|known| *known == place).unwrap_or(places.len());
    if index == places.len() {
        places.push(place);
    }
    [index as u64 + 1, len]
}

/// The place that has this number.
pub(crate) fn source_place(number: u64) -> Option<Place> {
    lock(&PLACES).get((number as usize).checked_sub(1)?).copied()
}
