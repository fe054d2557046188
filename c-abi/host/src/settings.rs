//! Settings, as `name=value` texts, so that there can be more of them within one ABI.

use crate::call::{Problem, Result};
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;
use wavebell::job::Options;
use wavebell::{Config, Family, Rank, TransportKind};

/// Null, or texts of the form "name=value" with a null pointer after the last.
pub type wavebell_settings = *const *const c_char;

type Parsed<T> = std::result::Result<T, String>;

fn parse<T: FromStr<Err: Display>>(text: &str) -> Parsed<T> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn seconds(text: &str) -> Parsed<Duration> {
    Duration::try_from_secs_f64(parse(text)?).map_err(|error| error.to_string())
}

fn one_of<T: Copy + Display>(all: &[T], text: &str) -> Parsed<T> {
    let names = || all.iter().map(T::to_string).collect::<Vec<_>>().join(", ");
    let found = all.iter().find(|choice| choice.to_string() == text);
    found.copied().ok_or_else(|| format!("it is none of {}", names()))
}

/// The defaults, with each setting applied by `set`.
///
/// # Safety
/// `settings` is as its type says.
unsafe fn read<T: Default>(
    mut settings: wavebell_settings,
    set: fn(&mut T, &str, &str) -> Parsed<()>,
) -> Result<T> {
    let mut all = T::default();
    // SAFETY: the caller's promise.
    unsafe {
        while let Some(&text) = settings.as_ref().filter(|text| !text.is_null()) {
            let text = CStr::from_ptr(text).to_string_lossy();
            let halves = text.split_once('=').ok_or_else(|| "it is not name=value".into());
            halves
                .and_then(|(name, value)| set(&mut all, name, value))
                .map_err(|why| Problem::refused(format!("setting {text:?}: {why}")))?;
            settings = settings.add(1);
        }
    }
    Ok(all)
}

/// # Safety
/// `settings` is as its type says.
pub(crate) unsafe fn of_job(settings: wavebell_settings) -> Result<Options> {
    let set = |options: &mut Options, name: &str, value: &str| {
        match name {
            "timeout" => options.timeout = seconds(value)?,
            "ranks" => options.ranks = Some(parse(value)?),
            "hosts" => options.hosts = Some(parse(value)?),
            _ => return Err("a job has no such setting".into()),
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { read(settings, set) }
}

/// # Safety
/// `settings` is as its type says.
pub(crate) unsafe fn of_fabric(settings: wavebell_settings) -> Result<Config> {
    const TRANSPORTS: &[TransportKind] =
        &[TransportKind::Soft, TransportKind::Proxy, TransportKind::Direct];
    let set = |config: &mut Config, name: &str, value: &str| {
        let list = value.split(',').filter(|item| !item.is_empty());
        match name {
            "transport" if value == "auto" => config.transport = None,
            "transport" => config.transport = Some(one_of(TRANSPORTS, value)?),
            "nic" => config.nic = one_of(Family::ALL, value)?,
            "queue-depth" => config.queue_depth = parse(value)?,
            "qps" => config.qps = parse(value)?,
            "nics" => config.nics = parse(value)?,
            "peers" => {
                config.peers = Some(list.map(|rank| parse(rank).map(Rank)).collect::<Parsed<_>>()?)
            }
            "peer-memory" => config.peer_memory = parse(value)?,
            "timeout" => config.timeout = seconds(value)?,
            "fault" => config.faults.push(parse(value)?),
            "device" => config.link.devices = list.map(String::from).collect(),
            "port" => config.link.port = Some(parse(value)?),
            "gid-index" => config.link.gid_index = Some(parse(value)?),
            "service-level" => config.link.service_level = Some(parse(value)?),
            "traffic-class" => config.link.traffic_class = Some(parse(value)?),
            _ => return Err("a fabric has no such setting".into()),
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { read(settings, set) }
}
