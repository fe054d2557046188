//! How the vendors' runtimes differ, and what the environment chooses.

use super::{Cause, Result, fail};
use std::ops::RangeInclusive;

/// Where the vendors' runtimes differ.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Whether loading a module, and the first look-up of each kernel, wait for running kernels.
    pub loading_waits: bool,
    /// Whether the vendor's manual lets an allocation keep kernels from running side by side.
    pub allocation_may_serialise: bool,
    /// Whether opening an IPC handle again gives the same mapping, and is counted.
    pub counts_ipc_opens: bool,
    /// The variable that sets how many hardware queues the streams share, with its default. With
    /// none, each stream has its own.
    pub hardware_queues: Option<(&'static str, u64)>,
    /// Whether the host can use a device's addresses.
    pub has_large_bar: bool,
    /// How many GPUs there are, unless the environment says.
    pub devices: u8,
}

/// What the environment chooses. `docs/simulators.md` lists the variables.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The seed of the simulator's choices.
    pub seed: u64,
    /// How many GPUs there are.
    pub devices: u8,
    /// The CUs or SMs in each of a GPU's eight groups.
    pub units_per_chiplet: usize,
    /// Whether GPUs can map each other's memory.
    pub peers: bool,
    /// Whether their atomics reach it, as over NVLink.
    pub peer_atomics: bool,
    /// Whether a kernel waits for those that were launched before the last allocation.
    pub allocation_serialises: bool,
    /// How many hardware queues the streams of a device share.
    pub hardware_queues: Option<u8>,
}

fn number(name: &str, default: u64, range: RangeInclusive<u64>) -> Result<u64> {
    let Some(text) = std::env::var_os(name) else { return Ok(default) };
    match text.to_str().and_then(|text| text.trim().parse().ok()) {
        Some(value) if range.contains(&value) => Ok(value),
        _ => {
            let (least, most) = range.into_inner();
            let reason = format!("{name} is {text:?}, not a number from {least} to {most}");
            fail(Cause::InvalidValue, reason)
        }
    }
}

impl Settings {
    pub(super) fn from_environment(rules: &Rules) -> Result<Self> {
        let devices = number("WAVEBELL_STANDIN_DEVICES", rules.devices.into(), 0..=32)? as u8;
        if devices == 0 {
            return fail(Cause::NoDevice, "WAVEBELL_STANDIN_DEVICES is 0");
        }
        let switch = |name, default| number(name, default, 0..=1).map(|value| value == 1);
        let queues = |(name, default)| number(name, default, 1..=32).map(|count| count as u8);
        Ok(Self {
            seed: number("WAVEBELL_STANDIN_SEED", 0, 0..=u64::MAX)?,
            devices,
            units_per_chiplet: number("WAVEBELL_STANDIN_UNITS", 16, 8..=512)?.div_ceil(8) as usize,
            peers: switch("WAVEBELL_STANDIN_PEERS", 1)?,
            peer_atomics: switch("WAVEBELL_STANDIN_PEER_ATOMICS", 1)?,
            allocation_serialises: switch("WAVEBELL_STANDIN_SERIALISE", 0)?
                && rules.allocation_may_serialise,
            hardware_queues: rules.hardware_queues.map(queues).transpose()?,
        })
    }
}
