//! The options that `run` and `bench` share.

use super::problem::{Problem, Result, note};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use std::path::PathBuf;
use std::sync::Once;
use std::time::Duration;
use wavebell::build::Source;
use wavebell::discover::local_family;
use wavebell::inspect::NO_VERBS;
pub use wavebell::inspect::settings::number;
use wavebell::inspect::settings::{self, SETTINGS, Setting, TRANSPORTS};
use wavebell::limits::MAX_TIMEOUT;
use wavebell::{Code, Config, Family, GpuKind, TransportKind};

fn family_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Family::ALL.iter().map(|family| family.name()))
}

pub fn family() -> impl TypedValueParser<Value = Family> {
    family_names().try_map(|name| settings::family(&name))
}

/// A number from 1 to `MOST`.
pub fn count<const MOST: u32>(text: &str) -> Result<u32, String> {
    Some(number(text)?)
        .filter(|count| (1..=MOST).contains(count))
        .ok_or_else(|| format!("must be from 1 to {MOST}"))
}

/// A number of bytes, which may end in K, M or G, or KiB, MiB or GiB.
pub fn bytes(text: &str) -> Result<u64, String> {
    let unit = [('K', 10), ('M', 20), ('G', 30)].into_iter().find_map(|(letter, shift)| {
        let digits = text.strip_suffix("iB").unwrap_or(text);
        Some((digits.strip_suffix([letter, letter.to_ascii_lowercase()])?, shift))
    });
    let (digits, shift) = unit.unwrap_or((text, 0));
    number::<u64>(digits)?.checked_mul(1 << shift).ok_or_else(|| "too large".into())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let time = Some(settings::seconds(text)?).filter(|time| *time <= MAX_TIMEOUT);
    time.ok_or_else(|| format!("not from 0 to {} seconds", MAX_TIMEOUT.as_secs()))
}

/// The values of `--reduce`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ReduceFlag {
    /// In one fixed order, with the same bits however the ranks are spread over hosts
    Ordered,
    /// Within each host first, so that fewer bytes travel
    Early,
}

impl ReduceFlag {
    pub fn value(self) -> wavebell::Reduce {
        if self == Self::Early { wavebell::Reduce::Early } else { wavebell::Reduce::Ordered }
    }
}

/// A flag for each of the library's settings that has help for one. The library parses the values.
#[derive(Clone)]
struct Settings {
    config: Config,
    given: Vec<&'static str>,
}

fn flags() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| !setting.help.is_empty())
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(flags().map(|&Setting { name, value_name, help, .. }| {
            let flag = Arg::new(name).long(name).value_name(value_name).help(help);
            match name {
                "nic" => flag.value_parser(family_names()),
                "transport" => flag.value_parser(TRANSPORTS),
                "fault" | "device" => flag.action(ArgAction::Append),
                "trace-events" => flag.requires("trace"),
                _ if value_name.is_empty() => {
                    flag.action(ArgAction::Set).num_args(0).default_missing_value("true")
                }
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut settings = Self { config: Config::default(), given: Vec::new() };
        settings.update_from_arg_matches(matches).map(|()| settings)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for name in flags().map(|setting| setting.name) {
            let Some(values) = matches.get_many::<String>(name) else { continue };
            let text =
                values.cloned().collect::<Vec<_>>().join(if name == "fault" { ";" } else { "," });
            self.config.set(name, &text).map_err(|error| {
                clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("--{error}"))
            })?;
            self.given.push(name);
        }
        if self.given.contains(&"device") && !self.given.contains(&"nic") {
            self.config.nic = local_family(&self.config.link).unwrap_or_default();
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum GpuChoice {
    Auto,
    Cpu,
    Amd,
    Nvidia,
    /// gfx942 machine code, on a simulator
    SimAmd,
    /// PTX for sm_90, on a simulator
    SimNvidia,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Job options", allow_negative_numbers = true)]
pub struct JobOptions {
    /// How many ranks to start [default: 2, or the launcher's]
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    pub ranks: Option<u32>,
    /// Where kernels run
    #[arg(long, default_value = "auto")]
    pub gpu: GpuChoice,
    /// Make this machine simulate N hosts
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    pub hosts: Option<u32>,
    /// Take GPU code from what `wavebell build` wrote here, instead of building it
    #[arg(long, value_name = "DIR", env = "WAVEBELL_CODE", hide_env_values = true)]
    pub code: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    /// Write posts, doorbells, completions and waits here, as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Print results as JSON, one object a line
    #[arg(long)]
    pub json: bool,
}

/// The default timeout on a simulated GPU, where a rank may take many seconds over its share of the work.
const SIMULATED_TIMEOUT: Duration = Duration::from_secs(120);

impl JobOptions {
    pub fn config(&self) -> Config {
        let mut config = self.settings.config.clone();
        config.qps = self.qps().unwrap_or(config.nics);
        if self.timeout().is_none() && matches!(self.gpu, GpuChoice::SimAmd | GpuChoice::SimNvidia)
        {
            config.timeout = SIMULATED_TIMEOUT;
        }
        config.trace.clone_from(&self.trace);
        config.abort_on_rank_failure = Some(true);
        config.announce = Some(|choice| {
            static SAID: Once = Once::new();
            SAID.call_once(|| note(choice));
        });
        config
    }

    /// The value of `--qps`, if that was given.
    pub fn qps(&self) -> Option<u32> {
        self.settings.given.contains(&"qps").then_some(self.settings.config.qps)
    }

    /// The value of `--timeout`, if that was given.
    pub fn timeout(&self) -> Option<Duration> {
        self.settings
            .given
            .contains(&"timeout")
            .then_some(self.settings.config.timeout.min(MAX_TIMEOUT))
    }

    pub fn code(&self) -> Code {
        let traced = || Source::shipped().only(self.config().nic).traced();
        let source = if self.trace.is_some() { traced() } else { Source::shipped() };
        self.code.clone().map_or(Code::Build(source), Code::Folder)
    }

    /// Refuses a transport that this build lacks.
    pub fn check_transport(&self) -> Result<()> {
        match self.config().transport {
            Some(real) if real != TransportKind::Soft && !cfg!(feature = "verbs") => {
                Err(Problem::failed(format_args!(
                    "--transport {real}: this build has no verbs: {NO_VERBS}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The kind of GPU and how many there are, and for `--gpu auto` why.
    pub fn choose_gpu(&self) -> Result<(GpuKind, u32, Option<String>)> {
        let count = |kind: GpuKind| match kind.count() {
            Ok(0) => Err(format!("no {kind} GPU was found")),
            counted => counted.map_err(|error| error.to_string()),
        };
        let named = match self.gpu {
            GpuChoice::Cpu => GpuKind::Cpu,
            GpuChoice::Amd => GpuKind::Amd,
            GpuChoice::Nvidia => GpuKind::Nvidia,
            GpuChoice::SimAmd => GpuKind::SimAmd,
            GpuChoice::SimNvidia => GpuKind::SimNvidia,
            GpuChoice::Auto => {
                let found = [GpuKind::Amd, GpuKind::Nvidia]
                    .into_iter()
                    .find_map(|kind| Some((kind, count(kind).ok()?)));
                return Ok(match found {
                    Some((kind, count)) => {
                        (kind, count, Some(format!("gpu: {kind}, of which {count} found")))
                    }
                    None => (
                        GpuKind::Cpu,
                        1,
                        Some("gpu: cpu, since neither HIP nor CUDA finds a GPU".into()),
                    ),
                });
            }
        };
        let count =
            count(named).map_err(|why| Problem::failed(format_args!("--gpu {named}: {why}")))?;
        Ok((named, count, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_and_do_not_overflow() {
        assert_eq!(
            ["257", "0x10", "4K", "2MiB", "1g"].map(bytes),
            [257, 16, 4096, 2 << 20, 1 << 30].map(Ok)
        );
        assert!(
            ["", "-1", "1.5", "4iB", "99999999999999G"].iter().all(|text| bytes(text).is_err())
        );
    }
}
