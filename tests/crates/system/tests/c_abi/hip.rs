//! HIP kernels that clang compiles and links with the bitcode, on the interpreter.

use crate::{build, example, greet, has, header, source};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use wavebell_sim_tests::toolchain::{Toolchain, headers_or_skip};
use wavebell_test_support::{built, full, stand_in, succeed};

/// A compiler, with its flags.
const CLANG: &[&str] = &[Toolchain::CLANG];
const BITCODE: &str = "wavebell-gfx942.bc";
const FOR_GFX942: [&str; 3] = ["--offload-arch=gfx942", "-O2", "-nogpulib"];
const DEVICE_ONLY: [&str; 3] =
    ["--offload-device-only", "--no-gpu-bundle-output", "-okernels.hsaco"];
/// What ROCm's headers would give a kernel.
const WITHOUT_ROCM: [&str; 2] = ["-nogpuinc", "-D__global__=__attribute__((global))"];

/// A folder with the libraries, in which programs are built.
struct Bench {
    folder: TempDir,
    hip_headers: PathBuf,
}

impl Bench {
    fn new(options: &[&str]) -> Option<Self> {
        Toolchain::find_or_skip()?;
        let hip_headers = headers_or_skip("WAVEBELL_HIP_INCLUDE")?;
        let folder = build(&[&["--arch", "gfx942", "--c-library"], options].concat());
        std::os::unix::fs::symlink(stand_in(), folder.path().join("libamdhip64.so")).unwrap();
        Some(Self { folder, hip_headers })
    }

    fn mlx5() -> Option<Self> {
        Self::new(&["--nic", "mlx5"])
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder);
        command
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn hip(&self, clang: &[&str]) -> Command {
        let mut command = self.command(clang[0]);
        command.args(&clang[1..]);
        command.args(["-x", "hip", "-I.", "-Wall", "-Werror"]);
        command.args(FOR_GFX942).args(WITHOUT_ROCM);
        command
    }

    /// Writes `kernels.hsaco`.
    fn kernels(&self, clang: &[&str], source: &Path) {
        let mut clang = self.hip(clang);
        clang.args(DEVICE_ONLY);
        clang.args(["-mllvm", "-disable-machine-cse"]);
        succeed(clang.args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang", BITCODE]).arg(source));
    }

    /// A program on the shared library: that of the folder if it has one, or else the workspace's.
    fn program(&self, source: &Path) -> PathBuf {
        let is_c = source.extension().is_some_and(|extension| extension == "c");
        let mut compiler = self.command(if is_c { "gcc" } else { "g++" });
        compiler.arg(if is_c { "-std=c11" } else { "-std=c++17" }).arg(source);
        compiler.args([
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            "-pthread",
            "-oprogram",
            "-I.",
        ]);
        compiler.args(["-D__HIP_PLATFORM_AMD__", "-isystem"]).arg(&self.hip_headers);
        for folder in [self.folder.path(), built()] {
            compiler.arg("-L").arg(folder).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(folder);
        }
        // Cargo's library path must not come before those folders.
        succeed(compiler.args(["-Wl,--disable-new-dtags", "-lwavebell_c", "-lamdhip64"]));
        self.folder.path().join("program")
    }

    fn run_example(&self, clang: &[&str], settings: &[&str]) {
        self.kernels(clang, &example("kernel.cu"));
        let program = self.program(&example("hip.c"));
        for setting in settings {
            greet(3, &program, &["kernels.hsaco", "timeout=60", setting]);
        }
    }

    fn run_every_call(&self, clang: &[&str], settings: &[[&str; 2]]) {
        self.kernels(clang, &source("calls.hip"));
        let program = self.program(&source("calls.cpp"));
        for settings in settings {
            let common = ["kernels.hsaco", "qps=2", "timeout=120"];
            succeed(self.command(&program).args(common).args(settings));
        }
    }
}

#[test]
fn the_example_completes_a_put_with_signal() {
    let Some(bench) = Bench::mlx5() else { return };
    bench.run_example(CLANG, &["nic=mlx5", "fault=jitter,seed=5"]);
}

#[test]
fn the_linker_takes_the_bitcode_for_relocatable_device_code() {
    let Some(bench) = has("clang-offload-bundler-22").then(Bench::mlx5).flatten() else { return };
    let mut compile = bench.hip(CLANG);
    compile.args(["-fgpu-rdc", "-c", "-include"]).args([source("launch.h"), example("kernel.cu")]);
    succeed(&mut compile);
    let mut link = bench.command(Toolchain::CLANG);
    link.args(FOR_GFX942).args([
        "-fgpu-rdc",
        "--hip-link",
        "kernel.o",
        "-Xoffload-linker",
        BITCODE,
    ]);
    succeed(link.args(DEVICE_ONLY));
    greet(2, &bench.program(&example("hip.c")), &["kernels.hsaco", "timeout=60"]);
}

#[test]
fn misuse_gets_a_status_and_a_text() {
    let Some(bench) = Bench::mlx5() else { return };
    bench.kernels(CLANG, &source("guards.hip"));
    succeed(bench.command(bench.program(&source("guards.cpp"))).arg("kernels.hsaco"));
}

/// A panic would be a call of the handler, or its trap.
#[test]
fn the_library_defines_the_header_s_calls_and_has_no_panic_path() {
    let Some(bench) = Bench::mlx5() else { return };
    let text = bench.read("wavebell-gfx942.ll");
    let names = |kind: &str| {
        let is_public = |line: &&str| !line.starts_with("define internal ");
        let lines = text.lines().filter(|line| line.starts_with(kind)).filter(is_public);
        let mut names: Vec<_> =
            lines.filter_map(|line| line.split_once('@')?.1.split('(').next()).collect();
        names.sort();
        names
    };
    assert_eq!(names("define "), header::functions(true));
    for name in names("declare ") {
        assert!(name.starts_with("llvm.") && !name.contains("trap"), "{name}");
    }
}

#[test]
fn every_call_works_on_the_family_that_the_fabric_has() {
    let Some(bench) = full().then(|| Bench::new(&[])).flatten() else { return };
    let jitter = "fault=jitter,seed=11";
    let settings = [
        ["nic=mlx5", jitter],
        ["nic=bnxt", jitter],
        ["nic=ionic", jitter],
        ["nic=mlx5", "peer-memory=true"],
    ];
    bench.run_every_call(CLANG, &settings);

    // The names of inlined functions stay in the metadata.
    let families = |bench: &Bench| {
        let text = bench.read("wavebell-gfx942.ll");
        ["Mlx5", "Bnxt", "Ionic"].map(|family| text.contains(family))
    };
    assert_eq!(families(&bench), [true; 3]);
    assert_eq!(families(&Bench::mlx5().unwrap()), [true, false, false]);
}

#[test]
fn clang_19_takes_the_text() {
    let Some(bench) = (full() && has("clang-19")).then(Bench::mlx5).flatten() else { return };
    let mut assemble = bench.command("clang-19");
    assemble.args(["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-c", "-emit-llvm"]);
    succeed(assemble.args(["wavebell-gfx942.ll", "-o", BITCODE]));
    bench.run_every_call(&["clang-19"], &[["nic=mlx5", "fault=jitter,seed=19"]]);
}

#[test]
fn the_command_builds_the_shared_library_from_the_source_that_it_carries() {
    let options = ["--nic", "mlx5", "--c-host"];
    let Some(bench) = full().then(|| Bench::new(&options)).flatten() else { return };
    assert!(bench.folder.path().join("libwavebell_c.so").is_file());
    bench.run_example(CLANG, &["nic=mlx5"]);
}
