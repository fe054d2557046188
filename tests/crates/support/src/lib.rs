//! What wavebell's tests share.

use serde_json::Value;
use std::env;
use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

/// The root of the repository.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).expect("this crate is in tests/crates")
}

/// The folder with the workspace's programs and libraries, up to date: `WAVEBELL_BUILT`, or else
/// what `cargo build --workspace` makes.
pub fn built() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        if let Some(folder) = env::var_os("WAVEBELL_BUILT") {
            return folder.into();
        }
        let mut cargo = Command::new(env!("CARGO"));
        succeed(cargo.args(["build", "--quiet", "--workspace"]).current_dir(root()));
        env::var_os("CARGO_TARGET_DIR").map_or(root().join("target"), PathBuf::from).join("debug")
    })
}

/// The path of the `wavebell` command.
pub fn program() -> PathBuf {
    built().join("wavebell")
}

/// The `wavebell` command.
pub fn wavebell() -> Command {
    Command::new(program())
}

/// A folder with the shipped kernels for `arch`, as `wavebell build` writes it.
pub fn code(arch: &str) -> PathBuf {
    let folder = built().join("test-code");
    succeed(wavebell().args(["build", "--arch", arch, "--out"]).arg(&folder));
    folder
}

/// The stand-in for HIP's runtime, which answers to that runtime's name once it is loaded.
pub fn stand_in() -> PathBuf {
    built().join("libwavebell_hip.so")
}

/// The same for the CUDA driver.
pub fn cuda_stand_in() -> PathBuf {
    built().join("libwavebell_cuda.so")
}

/// Loads the stand-in into this process for good, so that an AMD GPU opens on the interpreter.
#[allow(unsafe_code)]
pub fn load_interpreter() {
    // SAFETY: the library is this workspace's, and runs nothing when it is loaded.
    std::mem::forget(unsafe { libloading::Library::new(stand_in()) }.expect("the stand-in loads"));
}

/// The `wavebell` command, with the stand-in loaded in place of HIP's runtime.
pub fn wavebell_on_interpreter() -> Command {
    let mut command = wavebell();
    command.env("LD_PRELOAD", stand_in());
    command
}

/// Runs a command that must succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {}\n{printed}\n{errors}", output.status);
    output
}

/// Runs a command that must end with `status`, and returns its standard error.
#[track_caller]
pub fn fail(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{errors}");
    errors
}

/// Runs the calling test again in a process of its own, with `variables` set, and `test` there. The
/// first process gets what that one has printed.
pub fn in_own_process(variables: &[(&str, &str)], test: impl FnOnce()) -> Option<String> {
    const IS_CHILD: &str = "WAVEBELL_TEST_IS_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        test();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]);
    let output = child.env(IS_CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        printed.contains("ok. 1 passed"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Some(printed.into_owned())
}

/// Each line of a command's standard output, as JSON.
#[track_caller]
pub fn json_lines(output: &Output) -> Vec<Value> {
    let text = String::from_utf8_lossy(&output.stdout);
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"));
    text.lines().map(parse).collect()
}

/// `len` bytes that depend on `seed` alone.
pub fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Says that the calling test does not run, since something is not installed or not permitted.
/// That fails the test if `WAVEBELL_NO_SKIPS` is set, as it is in CI.
#[track_caller]
pub fn skip(why: impl Display) {
    assert!(env::var_os("WAVEBELL_NO_SKIPS").is_none(), "the test cannot run: {why}");
    skip_optional(why);
}

/// [`skip`] for a test that CI need not run: it needs hardware, `--full`, or data from outside the
/// repository. The line goes where the test harness does not hide it.
pub fn skip_optional(why: impl Display) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let _ = std::io::stderr().write_all(format!("skipped {test}: {why}\n").as_bytes());
}

/// Whether the slow suites are to run.
pub fn is_full() -> bool {
    env::var_os("WAVEBELL_FULL").is_some_and(|value| value == "1")
}

/// [`is_full`], for a test that is slow as a whole. If not, it says that the test was skipped.
pub fn full() -> bool {
    if !is_full() {
        skip_optional("it is slow; `tests/run --full` runs it");
    }
    is_full()
}
