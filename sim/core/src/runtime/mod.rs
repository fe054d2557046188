//! What HIP's runtime and the CUDA driver have in common, for the GPUs of one process.
//!
//! A stand-in puts its vendor's names, numbers and current device on top of this. It is strict: a
//! bad handle, a pointer of the wrong kind or a flag that is not modelled fails the call. Work on a
//! stream happens after its call has returned, even where a real runtime might do it at once.

mod alias;
mod allocation;
mod device;
mod event;
mod failure;
pub mod ffi;
mod graph;
mod handles;
mod ipc;
mod memory;
mod module;
mod queue;
mod settings;
mod stream;
mod virtual_memory;

pub use failure::{Cause, Failure, Result, check_flags, fail, require};
pub use graph::{CaptureMode, CaptureStatus};
pub use handles::Handle;
pub use memory::{AllocationInfo, DEVICE_BYTES};
pub use queue::End;
pub use settings::{Rules, Settings};
pub use virtual_memory::GRANULARITY;

use crate::{Clock, Config, Machine};
use device::Device;
use handles::Objects;
use memory::Registration;
use parking_lot::Mutex;
use std::ffi::c_int;

/// The number of a device that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ordinal(u8);

impl Ordinal {
    /// The first device, which every runtime has.
    pub const FIRST: Self = Self(0);

    /// The number, as the C interfaces have it.
    pub fn number(self) -> c_int {
        self.0.into()
    }
}

/// The simulated GPUs of a process, and all that has been made on them.
///
/// Its locks are taken in the order of its fields.
pub struct Runtime<M: Machine> {
    rules: Rules,
    settings: Settings,
    objects: Mutex<Objects<M::Code>>,
    registrations: Mutex<Vec<Registration>>,
    /// Each device that may use the memory of another, with that other. Only a holder of this lock
    /// takes those of two devices.
    peers: Mutex<Vec<(Ordinal, Ordinal)>>,
    devices: Vec<Device<M>>,
}

impl<M: Machine> Runtime<M> {
    /// A runtime with the [`Settings`] of the environment.
    pub fn new(rules: Rules) -> Result<Self> {
        let settings = Settings::from_environment(&rules)?;
        let device = |device: u8| {
            let seeded = Config::seeded(settings.seed ^ u64::from(device) << 56);
            let units_per_chiplet = settings.units_per_chiplet;
            Device::new(Config {
                clock: Clock::Wall,
                instruction_limit: None,
                device,
                units_per_chiplet,
                ..seeded
            })
        };
        Ok(Self {
            objects: Mutex::default(),
            registrations: Mutex::default(),
            peers: Mutex::default(),
            devices: (0..settings.devices).map(device).collect(),
            rules,
            settings,
        })
    }

    /// What the environment has chosen.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Every device.
    pub fn ordinals(&self) -> impl ExactSizeIterator<Item = Ordinal> + use<M> {
        (0..self.settings.devices).map(Ordinal)
    }

    /// The device of this number.
    pub fn ordinal(&self, number: c_int) -> Result<Ordinal> {
        let found = self.ordinals().find(|ordinal| ordinal.number() == number);
        found.map_or_else(|| fail(Cause::InvalidDevice, format!("there is no device {number}")), Ok)
    }

    /// A device's shape.
    pub fn config(&self, device: Ordinal) -> &Config {
        &self.device(device).config
    }

    fn device(&self, ordinal: Ordinal) -> &Device<M> {
        &self.devices[usize::from(ordinal.0)]
    }

    /// Waits for a device's work, and destroys all that was made on it. A fault is forgotten.
    pub fn reset(&self, device: Ordinal) {
        drop(self.device(device).lock_drained());
        self.objects.lock().destroy_all_on(device);
        for registration in self.registrations.lock().iter_mut() {
            registration.mappings.retain(|&(mapped, ..)| mapped != device);
        }
        let mut peers = self.peers.lock();
        peers.retain(|&(user, owner)| user != device && owner != device);
        for allocation in self.device(device).reset() {
            self.devices.iter().for_each(|other| other.lock().gpu.free(&allocation.buffer));
        }
    }
}
