//! What the user says about real NICs.

use crate::{Error, Result};
use std::ops::RangeInclusive;

/// Which real NICs to use, and how to address their packets. What is not set here is taken from the
/// environment, and what is not set there is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkOptions {
    /// The devices to choose among, as in `mlx5_0`. `WAVEBELL_DEVICE` separates them by commas.
    pub devices: Vec<String>,
    /// From 1; `WAVEBELL_DEVICE_PORT`. By default it is the first that is active.
    pub port: Option<u8>,
    /// `WAVEBELL_GID_INDEX`. On InfiniBand, setting it adds a global route header to packets.
    pub gid_index: Option<u8>,
    /// From 0 to 15; `WAVEBELL_SERVICE_LEVEL`. The default is 0.
    pub service_level: Option<u8>,
    /// The IP header's byte of DSCP and ECN; `WAVEBELL_TRAFFIC_CLASS`. The default is 0.
    pub traffic_class: Option<u8>,
}

/// A variable of the environment, unless it is empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn setting(
    given: Option<u8>,
    [flag, name]: [&'static str; 2],
    range: RangeInclusive<u8>,
) -> Result<Option<u8>> {
    let (source, text) = match (given, variable(name)) {
        (Some(given), _) => (flag, given.to_string()),
        (None, Some(text)) => (name, text),
        (None, None) => return Ok(None),
    };
    let parsed = text.strip_prefix("0x").map_or(text.parse(), |hex| u8::from_str_radix(hex, 16));
    let (least, most) = (range.start(), range.end());
    let refusal = || Error::setting(source, format!("must be from {least} to {most}, not {text}"));
    parsed.ok().filter(|value| range.contains(value)).map(Some).ok_or_else(refusal)
}

impl LinkOptions {
    /// These options with the environment's filled in, all checked.
    pub(crate) fn resolved(&self) -> Result<Self> {
        let named = variable("WAVEBELL_DEVICE").filter(|_| self.devices.is_empty());
        let split = |list: String| list.split(',').map(|name| name.trim().into()).collect();
        Ok(Self {
            devices: named.map_or_else(|| self.devices.clone(), split),
            port: setting(self.port, ["port", "WAVEBELL_DEVICE_PORT"], 1..=255)?,
            gid_index: setting(self.gid_index, ["gid-index", "WAVEBELL_GID_INDEX"], 0..=255)?,
            service_level: setting(
                self.service_level,
                ["service-level", "WAVEBELL_SERVICE_LEVEL"],
                0..=15,
            )?,
            traffic_class: setting(
                self.traffic_class,
                ["traffic-class", "WAVEBELL_TRAFFIC_CLASS"],
                0..=255,
            )?,
        })
    }
}
