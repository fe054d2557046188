//! The flags with which a compiler finds the headers and links the libraries.

use super::{Platform, Target};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Flags {
    pub compile: Vec<OsString>,
    pub link: Vec<OsString>,
}

/// Without this, LLVM may drop the instruction that a select needs. `docs/building.md` has the bug report.
const NO_MACHINE_CSE: &str = "-Xarch_device -mllvm=-disable-machine-cse";

/// Whether the word after this flag is its value, and so no source file.
pub fn takes_a_value(flag: &OsStr) -> bool {
    let flags = "-o -x -include -I -D -L -isystem -MF -MT -MQ -Xclang -Xlinker -Xcompiler";
    flags.split(' ').any(|known| known == flag)
}

fn is_source(word: &OsStr) -> bool {
    let endings = ["cpp", "cc", "cxx", "C", "cu", "hip"];
    Path::new(word).extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
}

fn joined(flag: &str, path: PathBuf) -> OsString {
    [flag.into(), path.into_os_string()].into_iter().collect()
}

fn words(text: &str) -> impl Iterator<Item = OsString> {
    text.split(' ').map(OsString::from)
}

/// HIP's headers, where they are not ROCm's own and so not found by themselves.
fn hip_headers() -> Option<PathBuf> {
    let named = env::var_os("WAVEBELL_HIP_INCLUDE").map(PathBuf::from);
    let roots =
        ["HIP_PATH", "ROCM_PATH"].into_iter().filter_map(env::var_os).chain(["/opt/rocm".into()]);
    let mut folders = named.into_iter().chain(roots.map(|root| Path::new(&root).join("include")));
    folders.find(|folder| folder.join("hip/hip_runtime.h").is_file())
}

impl Flags {
    /// The flags for a command line.
    pub fn new(target: &Target, prefix: &Path) -> Self {
        if target.platform != Platform::Nvidia {
            return Self::for_cmake(target, prefix);
        }
        let mut flags = Self::with_rpath(target, prefix, "-Xlinker=-rpath=");
        let both = ["-rdc=true".into(), format!("-arch={}", target.arch).into()];
        flags.compile.extend(both.clone());
        flags.link.extend(both);
        flags
    }

    /// CMake gives nvcc its own flags, and links a program with the host's compiler.
    pub fn for_cmake(target: &Target, prefix: &Path) -> Self {
        Self::with_rpath(target, prefix, "-Wl,-rpath,")
    }

    fn with_rpath(target: &Target, prefix: &Path, rpath: &'static str) -> Self {
        let Target { platform, arch, .. } = target;
        let at = |flag, path: &str| joined(flag, prefix.join(path));
        let mut compile = vec![at("-I", "include")];
        let mut link = vec![at("-L", "lib"), "-lwavebell_shmem".into(), at(rpath, "lib")];
        if *platform == Platform::Nvidia {
            link.push(at("", "lib/libwavebell_shmem_device.a"));
            return Self { compile, link };
        }
        compile.extend([at("-I", "include/rocshmem"), at("-I", "include/wavebell/cuda-on-hip")]);
        let bitcode = format!("lib/wavebell-shmem-{arch}.bc");
        // The host's side is given the bitcode too, takes nothing of it, and would warn of its target.
        compile.extend(words("-Wno-linker-warnings -Xclang=-mlink-builtin-bitcode"));
        compile.extend([at("-Xclang=", &bitcode), format!("--offload-arch={arch}").into()]);
        compile.extend(words(NO_MACHINE_CSE));
        if *platform == Platform::SimAmd {
            compile.extend(words("-nogpuinc -nogpulib -D__HIP_PLATFORM_AMD__"));
            // pkg-config splits the path of a plain `-isystem` or `-include` at spaces.
            compile.extend(hip_headers().map(|folder| joined("-Xclang=-isystem", folder)));
            compile.push("-includewavebell/sim_device.h".into());
            // The stand-in must come before a real runtime that the library path may have.
            link.extend(words("-no-hip-rt -lamdhip64 -Wl,--disable-new-dtags"));
        }
        Self { compile, link }
    }

    /// rocSHMEM's header includes MPI's, so its programs do not ask for it. Without MPI there is no flag.
    pub fn add_mpi(&mut self) {
        let shown =
            Command::new(env::var_os("MPICC").unwrap_or("mpicc".into())).arg("-show").output();
        let shown = shown.map(|shown| String::from_utf8_lossy(&shown.stdout).into_owned());
        for flag in shown.ok().and_then(|line| shlex::split(&line)).unwrap_or_default() {
            match flag.split_at_checked(2) {
                Some(("-I", _)) => self.compile.push(flag.into()),
                Some(("-l", _)) => self.link.push(flag.into()),
                Some(("-L", folder)) => {
                    let rpath = ["-Xlinker".into(), format!("-rpath={folder}").into()];
                    self.link.extend([flag.clone().into()].into_iter().chain(rpath));
                }
                _ => {}
            }
        }
    }

    /// The compiler's whole command line, with the user's own arguments where they override ours.
    pub fn around(self, platform: Platform, given: &[OsString]) -> Vec<OsString> {
        let has = |flags: &str| given.iter().any(|word| flags.split(' ').any(|flag| word == flag));
        let (mut all, mut compiles, mut is_hip) =
            (Vec::new(), given.is_empty() || has("-x"), false);
        for (index, word) in given.iter().enumerate() {
            let is_value = index > 0 && takes_a_value(&given[index - 1]);
            if !is_value && !word.as_encoded_bytes().starts_with(b"-") {
                compiles |= is_source(word);
                if is_hip != is_source(word) && platform != Platform::Nvidia && !has("-x") {
                    is_hip = !is_hip;
                    all.push(if is_hip { "-xhip" } else { "-xnone" }.into());
                }
            }
            all.push(word.clone());
        }
        let mut first: Vec<OsString> = Vec::new();
        if compiles {
            // hipcc and nvcc optimise kernels unless they are told not to.
            first.extend((platform == Platform::SimAmd).then(|| "-O3".into()));
            first.extend(self.compile);
        } else if platform != Platform::Nvidia && has("-fgpu-rdc") {
            let names_gpu =
                |flag: &OsString| flag.as_encoded_bytes().starts_with(b"--offload-arch");
            let is_for_linker = |flag: &OsString| names_gpu(flag) || flag == "-nogpulib";
            first.extend(self.compile.into_iter().filter(is_for_linker).chain(words("--hip-link")));
            // Relocatable device code is compiled when it is linked.
            first.extend(words(NO_MACHINE_CSE));
        }
        if !has("-c -S -E -M -MM -dc -ptx -fsyntax-only") {
            all.extend(self.link);
        }
        [first, all].concat()
    }
}
