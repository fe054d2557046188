//! `wavebell cc`.

mod flags;
mod packages;
mod prefix;

use super::options::family;
use super::problem::{Problem, Result, print};
use clap::{Args, FromArgMatches, ValueEnum};
use flags::Flags;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use wavebell::build::Arch;
use wavebell::{Family, GpuKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Platform {
    /// hipcc
    Amd,
    /// nvcc
    Nvidia,
    /// clang 22, for the simulated gfx942
    SimAmd,
}

#[derive(Args)]
#[command(after_help = "All other flags go to the compiler, which WAVEBELL_CXX may name.\n\n\
    Example:\n  wavebell cc --gpu sim-amd ring.cpp -o ring && wavebell launch -n 2 -- ./ring")]
pub struct Arguments {
    /// Where the program's kernels run [default: this machine's GPU, or else sim-amd]
    #[arg(long)]
    gpu: Option<Platform>,
    /// The GPU [default: that of --offload-arch or -arch, or else gfx942 or sm_90]
    #[arg(long)]
    arch: Option<Arch>,
    /// Build for this NIC family alone, which compiles faster [default: for all]
    #[arg(long, value_parser = family())]
    nic: Option<Family>,
    /// Keep the headers, the libraries and the packages for CMake and pkg-config here [default: in the cache]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Leave out the flags of MPICC or mpicc
    #[arg(long)]
    no_mpi: bool,
    /// Print the compiler's command instead of running it
    #[arg(long)]
    show: bool,
    /// The compiler's files and flags. With none, it writes the prefix and prints its path
    #[arg(value_name = "ARGUMENT", trailing_var_arg = true, allow_hyphen_values = true)]
    rest: Vec<OsString>,
}

/// What a program is built for.
struct Target {
    platform: Platform,
    arch: Arch,
    nic: Option<Family>,
}

impl Arguments {
    /// Takes out of the compiler's arguments those of our flags that came after the first of them.
    fn with_later_flags(self) -> Result<Self> {
        let command = Self::augment_args(clap::Command::new("wavebell cc").no_binary_name(true));
        let (mut words, mut ours, mut rest) = (self.rest.into_iter(), Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            let long = word.to_str().and_then(|word| word.strip_prefix("--")).unwrap_or_default();
            let name = long.split('=').next();
            match command.get_arguments().find(|flag| flag.get_long() == name) {
                Some(flag) => {
                    let has_more = flag.get_action().takes_values() && !long.contains('=');
                    ours.extend([word].into_iter().chain(words.by_ref().take(has_more.into())));
                }
                None if flags::takes_a_value(&word) => {
                    rest.extend([word].into_iter().chain(words.next()))
                }
                None => rest.push(word),
            }
        }
        let later =
            Self::from_arg_matches(&command.get_matches_from(ours)).map_err(Problem::usage)?;
        Ok(Self {
            gpu: later.gpu.or(self.gpu),
            arch: later.arch.or(self.arch),
            nic: later.nic.or(self.nic),
            prefix: later.prefix.or(self.prefix),
            no_mpi: later.no_mpi || self.no_mpi,
            show: later.show || self.show,
            rest,
        })
    }

    fn target(&self) -> Result<Target> {
        let platform = self.gpu.unwrap_or_else(|| match GpuKind::detect() {
            GpuKind::Amd => Platform::Amd,
            GpuKind::Nvidia => Platform::Nvidia,
            _ => Platform::SimAmd,
        });
        let words = self.rest.iter().filter_map(|word| word.to_str());
        let named =
            words.flat_map(|word| ["--offload-arch=", "-arch="].map(|it| word.strip_prefix(it)));
        let usual = if platform == Platform::Nvidia { "sm_90" } else { "gfx942" };
        let named = named.flatten().next().and_then(|name| name.split(':').next());
        let arch = self.arch.clone().map_or_else(|| named.unwrap_or(usual).parse(), Ok)?;
        let fits = match platform {
            Platform::SimAmd => arch.to_string() == usual,
            _ => arch.to_string().starts_with(&usual[..2]),
        };
        if !fits {
            return Err(Problem::usage(format_args!(
                "--arch: {arch} is no GPU of this --gpu, which has {usual} for one"
            )));
        }
        Ok(Target { platform, arch, nic: self.nic })
    }
}

fn is_on_path(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(name).is_file())
}

impl Platform {
    fn compiler(self) -> OsString {
        let usual = match self {
            Self::Amd => "hipcc",
            Self::Nvidia => "nvcc",
            Self::SimAmd if is_on_path("clang++-22") => "clang++-22",
            Self::SimAmd => "clang++",
        };
        env::var_os("WAVEBELL_CXX").filter(|name| !name.is_empty()).unwrap_or(usual.into())
    }

    fn cannot_run(self, why: std::io::Error) -> Problem {
        let compiler = self.compiler();
        let compiler = Path::new(&compiler).display();
        Problem::failed(format_args!("cannot run {compiler}: {why}; WAVEBELL_CXX may name another"))
    }
}

/// The words as a shell would read them back.
fn quoted<'a>(words: impl IntoIterator<Item = &'a OsStr>) -> Result<String> {
    let words: Vec<_> = words.into_iter().map(OsStr::to_string_lossy).collect();
    shlex::try_join(words.iter().map(AsRef::as_ref)).map_err(Problem::usage)
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let arguments = arguments.with_later_flags()?;
    let target = arguments.target()?;
    let prefix = prefix::prepare(&target, arguments.prefix.as_deref())?;
    if arguments.rest.is_empty() && !arguments.show {
        return print(prefix.display()).map(|()| ExitCode::SUCCESS);
    }
    let mut flags = Flags::new(&target, &prefix);
    if !arguments.no_mpi {
        flags.add_mpi();
    }
    let mut command = Command::new(target.platform.compiler());
    command.args(flags.around(target.platform, &arguments.rest));
    if arguments.show {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        return print(quoted(words)?).map(|()| ExitCode::SUCCESS);
    }
    Err(target.platform.cannot_run(command.exec()))
}
