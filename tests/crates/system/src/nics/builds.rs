//! Programs with the `verbs` feature, and the stand-ins for their libraries.

use super::Fixture;
use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use wavebell_test_support::{
    built, cuda_stand_in, full, json_lines, root, skip, stand_in, succeed,
};

/// `ibverbs-sys` does not build with the newest libclang.
const OLD_LIBCLANG: &str = "/usr/lib/llvm-14/lib";

fn target() -> PathBuf {
    env::var_os("CARGO_TARGET_DIR").map_or(root().join("target"), PathBuf::from)
}

/// Cargo with the feature. It shares what has been compiled, and puts its programs apart, since
/// other tests use those without the feature.
fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).args(["--quiet", "-p", "wavebell", "--features", "wavebell/verbs"]);
    cargo.arg("--target-dir").arg(target().join("verbs")).env("CARGO_BUILD_BUILD_DIR", target());
    if env::var_os("LIBCLANG_PATH").is_none() && Path::new(OLD_LIBCLANG).exists() {
        cargo.env("LIBCLANG_PATH", OLD_LIBCLANG);
    }
    cargo.current_dir(root());
    cargo
}

/// The folder of `wavebell` and `nic-rank` with the feature, unless the test has to be skipped.
pub fn with_verbs() -> Option<&'static Path> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let has = |tool, argument| {
        Command::new(tool).arg(argument).output().is_ok_and(|it| it.status.success())
    };
    // A second build of the host shell takes minutes.
    if !full() {
        return None;
    }
    if !has("cmake", "--version") || !has("pkgconf", "libibverbs") {
        skip("the verbs feature needs the packages that docs/nics.md lists");
        return None;
    }
    Some(FOLDER.get_or_init(|| {
        succeed(&mut cargo(&[
            "build",
            "--bin=wavebell",
            "--bin=nic-rank",
            "-p",
            "wavebell-system-tests",
        ]));
        target().join("verbs/debug")
    }))
}

/// The program of the conformance package's `test`, with the feature.
pub fn suite_with_verbs(test: &str) -> PathBuf {
    let mut build = cargo(&["test", "--no-run", "-p", "wavebell-conformance", "--test", test]);
    let messages = json_lines(&succeed(build.arg("--message-format=json")));
    let suite = messages.iter().find(|message| message["target"]["name"] == test);
    suite.and_then(|suite| suite["executable"].as_str()).expect("the suite's program").into()
}

/// The folder with the vendors' headers, unless the test has to be skipped.
pub fn vendor_headers() -> Option<PathBuf> {
    let folder = env::var_os("WAVEBELL_MORI_INCLUDE").filter(|folder| !folder.is_empty());
    if folder.is_none() {
        skip("WAVEBELL_MORI_INCLUDE is not set");
    }
    folder.map(PathBuf::from)
}

/// Runs the C++ compiler on `source`, with the vendors' headers.
pub fn compile(headers: &Path, source: &str, flags: &[&str]) -> Output {
    let mut compiler = Command::new("c++");
    compiler
        .arg("-I")
        .arg(headers.join("mori/application/transport/rdma/providers"))
        .arg("-I")
        .arg(headers);
    compiler.args(["-std=c++20", "-w", "-x", "c++", "-", "-x", "none"]).args(flags);
    let mut running =
        compiler.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("c++ runs");
    running.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    running.wait_with_output().unwrap()
}

/// One library that answers to the names of all.
fn stand_ins(headers: &Path) -> PathBuf {
    let (folder, sources) =
        (target().join("verbs/stand-ins"), root().join("tests/crates/nic-standin/libraries"));
    std::fs::create_dir_all(&folder).unwrap();
    let include = |name| format!("#include \"{}/{name}.cpp\"\n", sources.display());
    let source = ["nic", "verbs", "mlx5", "bnxt", "ionic"].map(include).concat();
    let (library, formats) = (folder.join("all.so"), built().join("libwavebell_nic_standin.so"));
    let flags = ["-shared", "-fPIC", "-o", library.to_str().unwrap(), formats.to_str().unwrap()];
    let output = compile(headers, &source, &flags);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for name in ["libibverbs.so.1", "libmlx5.so.1", "libbnxt_re.so", "libionic.so.1"] {
        let _ = std::fs::remove_file(folder.join(name));
        std::os::unix::fs::symlink("all.so", folder.join(name)).unwrap();
    }
    folder
}

/// `program`, with the feature, on the NICs of `machine` and the interpreter's GPU.
pub fn on_stand_ins(machine: &Fixture, program: impl AsRef<Path>) -> Option<Command> {
    beside(stand_in(), machine, program.as_ref())
}

/// [`on_stand_ins`] with the simulated NVIDIA GPU.
pub fn on_stand_ins_for_cuda(machine: &Fixture, program: impl AsRef<Path>) -> Option<Command> {
    beside(cuda_stand_in(), machine, program.as_ref())
}

fn beside(gpu_runtime: PathBuf, machine: &Fixture, program: &Path) -> Option<Command> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let (headers, programs) = (vendor_headers()?, with_verbs()?);
    let folder = FOLDER.get_or_init(|| stand_ins(&headers));
    let preloaded = env::join_paths([gpu_runtime, folder.join("all.so")]).unwrap();
    let mut command = machine.command(programs.join(program));
    command.env("LD_PRELOAD", preloaded).env("LD_LIBRARY_PATH", folder);
    Some(command)
}
