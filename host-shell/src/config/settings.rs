//! Settings as text. The command's flags, the C ABI's `name=value` strings and the `WAVEBELL_*`
//! variables are all parsed here. Only [`Config::set`] is a stable interface.

use super::{Config, Connections, NicHandler, TransportKind, fault};
use crate::{Error, Family, Rank, Result};
use std::fmt::Display;
use std::time::Duration;

/// The result of parsing a value. An error says what is wrong with it.
pub type Parsed<T> = Result<T, String>;

/// One field of a [`Config`], as text names it.
pub struct Setting {
    /// Its name. The command's flag for it, if there is one, is this after two dashes.
    pub name: &'static str,
    /// What stands for the value in the flag's help. It is empty for a switch.
    pub value_name: &'static str,
    /// The flag's help. It is empty if the command has no such flag.
    pub help: &'static str,
    store: fn(&mut Config, &str) -> Parsed<()>,
}

macro_rules! settings {
    ($($name:literal $value_name:literal $help:literal $($field:ident).+ = $parse:expr;)*) => {
        /// Every setting.
        pub const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            value_name: $value_name,
            help: $help,
            store: |config, text| $parse(text).map(|value| config.$($field).+ = value.into()),
        }),*];
    };
}

settings! {
    "nic" "NIC" "The NIC family [default: that of this machine's NICs, or else mlx5]"
        nic = family;
    "transport" "TRANSPORT"
        "How requests travel: `auto` takes direct, else proxy, else soft [default: auto]"
        transport = transport;
    "queue-depth" "N" "Entries in a send queue, rounded up to what the NIC needs [default: 256]"
        queue_depth = number::<u32>;
    "receive-depth" "N" ""
        receive_depth = number::<u32>;
    "qps" "N" "Queue pairs to each peer [default: one for each NIC]"
        qps = number::<u32>;
    "nics" "N" "NICs for each rank, each with its own keys [default: 1]"
        nics = number::<u32>;
    "peers" "RANK,..." ""
        peers = |text| list(text, ',', |rank| number(rank).map(Rank));
    "peer-memory" ""
        "Between the ranks of a host, load and store each other's memory instead of using the queues"
        peer_memory = boolean;
    "connections" "WHICH" ""
        connections = connections;
    "timeout" "SECONDS" "How long a wait may pass without progress [default: 10]"
        timeout = seconds;
    "abort-on-rank-failure" "" ""
        abort_on_rank_failure = boolean;
    "max-buffers" "N" ""
        max_buffers = number::<u32>;
    "start-index" "N" "Start the soft NIC's queues as if N requests had completed [default: 0]"
        start_index = number::<u64>;
    "fault" "SPEC"
        "Make the soft NIC misbehave: status=NAME,rank=R,after=N; stall,rank=R,after=N; \
         kill,rank=R,after=N; or jitter,seed=S"
        faults = |text| list(text, ';', fault::parse);
    "device" "NAME,..." "The real NICs among which each GPU gets the best [default: all]"
        link.devices = |text| list(text, ',', |name| Ok(String::from(name)));
    "port" "N" "Their port [default: the first that is active]"
        link.port = number::<u8>;
    "gid-index" "N" "The GID to send from [default: the one that `wavebell devices` marks]"
        link.gid_index = number::<u8>;
    "pkey" "KEY" "The InfiniBand partition's key [default: the port's first]"
        link.pkey = number::<u16>;
    "service-level" "N" "The packets' service level [default: 0]"
        link.service_level = number::<u8>;
    "traffic-class" "N" "The packets' traffic class [default: 0]"
        link.traffic_class = number::<u8>;
    "nic-handler" "WHO" "Who rings direct queues' doorbells: `auto` takes gpu, else cpu [default: auto]"
        link.nic_handler = nic_handler;
    "trace" "FILE" ""
        trace = |text: &str| Parsed::Ok(std::path::PathBuf::from(text));
    "trace-events" "N" "How many of each rank's newest events the timeline has [default: 65536]"
        trace_events = number::<u32>;
}

/// The values that `transport` takes.
pub const TRANSPORTS: [&str; 4] = ["auto", "soft", "proxy", "direct"];

impl Config {
    /// Sets a field from text. `name` is that of the command's flag without its dashes, or else the
    /// field's with `-` for `_`. Lists have `,` between their items. `fault` has `;` between them,
    /// and adds to the faults that there are.
    ///
    /// ```
    /// let mut config = wavebell::Config::default();
    /// config.set("queue-depth", "1024")?;
    /// config.set("peers", "0,3")?;
    /// assert_eq!(config.queue_depth, 1024);
    /// assert!(config.set("timeout", "soon").unwrap_err().is_usage());
    /// # Ok::<(), wavebell::Error>(())
    /// ```
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let unknown = || Error::setting("name", format!("there is no such setting as {name:?}"));
        let setting = SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(unknown)?;
        let earlier = if name == "fault" { self.faults.clone() } else { Vec::new() };
        (setting.store)(self, value).map_err(|problem| Error::setting(setting.name, problem))?;
        self.faults.splice(..0, earlier);
        Ok(())
    }

    /// These settings, with the environment's for those that are not set.
    pub(crate) fn with_environment(&self) -> Result<Self> {
        let (mut config, link) = (self.clone(), &self.link);
        link.check()?;
        for (variable, name, is_unset) in [
            ("WAVEBELL_TRANSPORT", "transport", self.transport.is_none()),
            ("WAVEBELL_FAULT", "fault", self.faults.is_empty()),
            ("WAVEBELL_DEVICE", "device", link.devices.is_empty()),
            ("WAVEBELL_DEVICE_PORT", "port", link.port.is_none()),
            ("WAVEBELL_GID_INDEX", "gid-index", link.gid_index.is_none()),
            ("WAVEBELL_PKEY", "pkey", link.pkey.is_none()),
            ("WAVEBELL_SERVICE_LEVEL", "service-level", link.service_level.is_none()),
            ("WAVEBELL_TRAFFIC_CLASS", "traffic-class", link.traffic_class.is_none()),
            ("WAVEBELL_NIC_HANDLER", "nic-handler", link.nic_handler.is_none()),
        ] {
            let value = std::env::var_os(variable).unwrap_or_default();
            let value = value.to_string_lossy();
            if is_unset && !value.trim().is_empty() {
                let stored = config.set(name, value.trim()).and_then(|()| config.link.check());
                if let Err(Error::Setting { problem, .. }) = stored {
                    return Err(Error::setting(variable, problem));
                }
            }
        }
        Ok(config)
    }
}

/// A whole number, in decimal or with `0x` in hexadecimal.
pub fn number<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let number = parsed.map_err(|_| format!("{text:?} is not a whole number from 0 up"))?;
    T::try_from(number).map_err(|_| format!("{text} is too large"))
}

/// A time in seconds, which may have a fraction.
pub fn seconds(text: &str) -> Parsed<Duration> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or_else(|| format!("{text:?} is negative, or not a number of seconds"))
}

/// A NIC family, by its name.
pub fn family(text: &str) -> Parsed<Family> {
    one_of(Family::ALL, text).map(|at| Family::ALL[at])
}

fn transport(text: &str) -> Parsed<Option<TransportKind>> {
    use TransportKind::{Direct, Proxy, Soft};
    one_of(&TRANSPORTS, text).map(|at| [None, Some(Soft), Some(Proxy), Some(Direct)][at])
}

fn connections(text: &str) -> Parsed<Connections> {
    use Connections::{Full, Rail, Remote};
    one_of(&["full", "remote", "rail"], text).map(|at| [Full, Remote, Rail][at])
}

fn nic_handler(text: &str) -> Parsed<Option<NicHandler>> {
    let handlers = [None, Some(NicHandler::Gpu), Some(NicHandler::Cpu)];
    one_of(&["auto", "gpu", "cpu"], text).map(|at| handlers[at])
}

fn boolean(text: &str) -> Parsed<bool> {
    one_of(&[false, true], text).map(|at| at == 1)
}

fn one_of(choices: &[impl Display], text: &str) -> Parsed<usize> {
    let names: Vec<_> = choices.iter().map(ToString::to_string).collect();
    let found = names.iter().position(|name| name == text);
    found.ok_or_else(|| format!("{text:?} is not one of {}", names.join(", ")))
}

fn list<T>(text: &str, separator: char, item: fn(&str) -> Parsed<T>) -> Parsed<Vec<T>> {
    text.split(separator).map(str::trim).filter(|text| !text.is_empty()).map(item).collect()
}
