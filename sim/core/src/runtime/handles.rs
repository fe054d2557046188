//! The opaque handles of streams, events, modules, kernels, graphs and mapped memory.

use super::event::Event;
use super::graph::Capture;
use super::queue::{Command, StreamId};
use super::virtual_memory::{Physical, Reservations};
use super::{Cause, Ordinal, Result, fail};
use crate::Module;
use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;

/// A number that callers see as a pointer. None is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(usize);

impl Handle {
    /// The null pointer, which as a stream is the current device's default stream.
    pub const NULL: Self = Self(0);

    /// The pointer that stands for it.
    pub fn pointer(self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.0)
    }
}

impl From<*mut c_void> for Handle {
    fn from(pointer: *mut c_void) -> Self {
        Self(pointer.addr())
    }
}

pub(super) struct Stream<C> {
    pub id: StreamId,
    pub capture: Option<Capture<C>>,
}

pub(super) struct LoadedModule<C> {
    pub module: Module<C>,
    /// The kernels that have been looked up.
    pub kernels: HashMap<String, Handle>,
}

pub(super) struct Kernel {
    pub module: Handle,
    pub name: String,
}

/// The live objects of one kind, each with its device.
pub(super) struct Table<T> {
    kind: &'static str,
    live: BTreeMap<Handle, (Ordinal, T)>,
}

impl<T> Table<T> {
    fn new(kind: &'static str) -> Self {
        Self { kind, live: BTreeMap::new() }
    }

    pub fn insert(&mut self, handle: Handle, device: Ordinal, object: T) -> Handle {
        self.live.insert(handle, (device, object));
        handle
    }

    fn missing<U>(kind: &str, handle: Handle) -> Result<U> {
        fail(Cause::InvalidHandle, format!("{:#x} is no live {kind}", handle.0))
    }

    pub fn get(&mut self, handle: Handle) -> Result<(Ordinal, &mut T)> {
        match self.live.get_mut(&handle) {
            Some((device, object)) => Ok((*device, object)),
            None => Self::missing(self.kind, handle),
        }
    }

    pub fn remove(&mut self, handle: Handle) -> Result<(Ordinal, T)> {
        self.live.remove(&handle).map_or_else(|| Self::missing(self.kind, handle), Ok)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut (Ordinal, T)> {
        self.live.values_mut()
    }

    fn destroy_all_on(&mut self, device: Ordinal) {
        self.live.retain(|_, (on, _)| *on != device);
    }
}

pub(super) struct Objects<C> {
    made: usize,
    pub streams: Table<Stream<C>>,
    pub events: Table<Event>,
    pub modules: Table<LoadedModule<C>>,
    pub kernels: Table<Kernel>,
    pub graphs: Table<Vec<Command<C>>>,
    pub executables: Table<Vec<Command<C>>>,
    pub memories: Table<Physical>,
    pub reservations: Reservations,
}

impl<C> Default for Objects<C> {
    fn default() -> Self {
        Self {
            made: 0,
            streams: Table::new("stream"),
            events: Table::new("event"),
            modules: Table::new("module"),
            kernels: Table::new("function"),
            graphs: Table::new("graph"),
            executables: Table::new("executable graph"),
            memories: Table::new("memory"),
            reservations: Reservations::default(),
        }
    }
}

impl<C> Objects<C> {
    pub fn new_handle(&mut self) -> Handle {
        self.made += 1;
        Handle(self.made * 16)
    }

    pub fn destroy_all_on(&mut self, device: Ordinal) {
        self.streams.destroy_all_on(device);
        self.events.destroy_all_on(device);
        self.modules.destroy_all_on(device);
        self.kernels.destroy_all_on(device);
        self.graphs.destroy_all_on(device);
        self.executables.destroy_all_on(device);
        self.memories.destroy_all_on(device);
    }
}
