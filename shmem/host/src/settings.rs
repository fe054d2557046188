//! The settings of a program, which has no flags for them.

use wavebell::inspect::settings::number;
use wavebell::job::Options;
use wavebell::{Config, Error, Result};

const VARIABLE: &str = "WAVEBELL_SETTINGS";

pub struct Settings {
    pub config: Config,
    pub options: Options,
    /// The bytes of the heap's first segment, and the least that it grows by.
    pub heap_size: u64,
}

impl Settings {
    /// Those that the program was `built` with, and then those of the environment.
    pub fn read(built: &str) -> Result<Self> {
        let mut this =
            Self { config: Config::default(), options: Options::default(), heap_size: 256 << 20 };
        this.config.peer_memory = true;
        let given = std::env::var_os(VARIABLE).unwrap_or_default();
        for setting in built.split_whitespace().chain(given.to_string_lossy().split_whitespace()) {
            this.set(setting)
                .map_err(|why| Error::setting(VARIABLE, format!("{setting}: {why}")))?;
        }
        Ok(this)
    }

    fn set(&mut self, setting: &str) -> std::result::Result<(), String> {
        match setting.split_once('=').ok_or("a setting is NAME=VALUE")? {
            ("heap-size", value) => number(value).map(|bytes| self.heap_size = bytes),
            ("hosts", value) => self.options.set("hosts", value).map_err(|why| why.to_string()),
            (name, value) => self.config.set(name, value).map_err(|why| why.to_string()),
        }
    }
}
