//! Programs that were written for rocSHMEM, MORI and NVSHMEM, built by `wavebell cc` and run on the
//! simulated GPU.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use wavebell_sim_tests::toolchain::{Toolchain, headers_or_skip};
use wavebell_test_support::{fail, full, is_full, root, skip, succeed, wavebell};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("sources/shmem").join(name)
}

fn ring() -> PathBuf {
    root().join("shmem/examples/ring.cpp")
}

fn printed(command: &mut Command) -> String {
    String::from_utf8(succeed(command).stdout).unwrap()
}

/// A folder in which programs are built.
struct Bench(TempDir);

impl Bench {
    fn new(tools: &[&str]) -> Option<Self> {
        Toolchain::find_or_skip().zip(headers_or_skip("WAVEBELL_HIP_INCLUDE"))?;
        if let Some(tool) =
            tools.iter().find(|tool| Command::new(tool).arg("--version").output().is_err())
        {
            skip(format_args!("{tool} is not installed"));
            return None;
        }
        Some(Self(tempfile::tempdir().unwrap()))
    }

    /// Only the slow suites build for every NIC family.
    fn cc(&self) -> Command {
        let mut cc = wavebell();
        cc.args(["cc", "--gpu", "sim-amd"]).args((!is_full()).then_some("--nic=mlx5"));
        cc.current_dir(&self.0).env("MPICC", "mpicc.mpich");
        cc
    }

    fn build(&self, source: &Path, flags: &[&str]) {
        succeed(
            self.cc()
                .arg(source)
                .args(["-Wall", "-Wextra", "-Werror", "-o", "program"])
                .args(flags),
        );
    }

    fn launch(&self, ranks: u32, settings: &str) -> Command {
        let mut launch = wavebell();
        launch.args(["launch", "-n", &ranks.to_string(), "--", "./program"]);
        launch.current_dir(&self.0).env("WAVEBELL_SETTINGS", settings);
        launch
    }

    fn greets(&self) {
        let output = printed(&mut self.launch(2, ""));
        assert!(
            output.contains("PE 0 has greetings from PE 1") && output.contains("PE 1 has"),
            "{output}"
        );
    }

    fn passes_everywhere(&self, name: &str) {
        self.build(&source(name), &["--no-mpi"]);
        let mut settings =
            vec![(2, String::new()), (4, "hosts=2 qps=2 fault=jitter,seed=3".into())];
        let families = ["mlx5", "bnxt", "ionic"].into_iter().filter(|_| is_full());
        settings.extend(
            families.map(|nic| (3, format!("nic={nic} peer-memory=false fault=jitter,seed=5"))),
        );
        for (ranks, settings) in settings {
            let output = printed(&mut self.launch(ranks, &settings));
            assert_eq!(
                output.matches("has passed").count(),
                ranks as usize,
                "{settings}: {output}"
            );
        }
    }
}

#[test]
fn every_kind_of_nvshmem_call_works() {
    Bench::new(&[]).inspect(|bench| bench.passes_everywhere("nvshmem.cu"));
}

#[test]
fn the_spellings_of_rocshmem_and_mori_work() {
    Bench::new(&[]).inspect(|bench| bench.passes_everywhere("amd.cpp"));
}

#[test]
fn a_failed_call_ends_every_pe_with_its_cause() {
    let Some(bench) = Bench::new(&[]) else { return };
    bench.build(&source("failures.cpp"), &["--no-mpi"]);
    for (mistake, settings, cause) in [
        ("pe", "", "there is no such queue pair"),
        ("pointer", "peer-memory=false", "the pointer is not into symmetric memory"),
        ("length", "peer-memory=false", "does not lie within its buffer"),
        ("silence", "timeout=2", "a signal"),
        ("frees", "", "is no symmetric allocation"),
        ("dies", "", "rank 0"),
        ("before-init", "", "before the library was initialised"),
        ("pe", "qps=many", "WAVEBELL_SETTINGS: qps=many"),
    ] {
        let output = bench.launch(2, settings).arg(mistake).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(errors.contains(cause), "{mistake}: {errors}");
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(1), &b""[..]),
            "{mistake}: {errors}"
        );
    }
}

#[test]
fn the_stand_in_runs_a_single_source_program() {
    let Some(bench) = Bench::new(&[]) else { return };
    bench.build(&source("runtime.cpp"), &["--no-mpi"]);
    let program = || Command::new(bench.0.path().join("program"));
    let line = "host|-7  |1|-1099511627776|0xff|  2.50|z|  1|%|cu\n";
    assert_eq!(printed(&mut program()), line.repeat(2));
    let errors = fail(program().arg("wrong"), 3);
    assert!(errors.contains("runtime.cpp:10") && errors.contains("wanted == 1"), "{errors}");
}

#[test]
fn a_program_beside_mpi_joins_in_every_way() {
    let Some(bench) = Bench::new(&["mpicc.mpich", "mpirun.mpich"]) else { return };
    bench.build(&source("mpi.cpp"), &[]);
    for way in ["rocshmem", "mori", "communicator", "id"] {
        let mut mpirun = Command::new("mpirun.mpich");
        mpirun
            .args(["-n", "2", "./program", way])
            .current_dir(&bench.0)
            .env("WAVEBELL_INTERFACE", "lo");
        assert_eq!(printed(&mut mpirun).matches("has passed").count(), 2, "{way}");
    }
    assert!(fail(bench.launch(2, "").arg("mori"), 1).contains("mpirun must start it"));
}

#[test]
fn the_ring_builds_with_the_shown_command_pkg_config_and_cmake() {
    let Some(bench) = Bench::new(&["pkg-config", "cmake"]) else { return };
    let shell = |script: &str, argument: &OsStr| {
        succeed(Command::new("sh").args(["-ec", script, "sh"]).arg(argument).current_dir(&bench.0));
        bench.greets();
        fs::remove_file(bench.0.path().join("program")).unwrap();
    };
    fs::copy(ring(), bench.0.path().join("a $ring.cpp")).unwrap();
    shell(&printed(bench.cc().args(["a $ring.cpp", "-o", "program", "--show"])), "".as_ref());

    let headers = bench.0.path().join("HIP's headers");
    symlink(headers_or_skip("WAVEBELL_HIP_INCLUDE").unwrap(), &headers).unwrap();
    let prefix =
        printed(bench.cc().args(["--prefix", "a prefix"]).env("WAVEBELL_HIP_INCLUDE", headers));
    let script = r#"flags() { PKG_CONFIG_PATH="$1/lib/pkgconfig" pkg-config "$2" wavebell-shmem; }
        cp a\ \$ring.cpp ring.cpp
        eval "clang++-22 -O2 $(flags "$1" --cflags) -c ring.cpp"
        eval "clang++-22 ring.o $(flags "$1" --libs) -o program""#;
    shell(script, prefix.trim_end().as_ref());

    let project = "cmake_minimum_required(VERSION 3.20)\nproject(ring CXX)\nfind_package(rocshmem REQUIRED)\n\
        add_executable(program ring.cpp)\ntarget_link_libraries(program roc::rocshmem)\n";
    fs::write(bench.0.path().join("CMakeLists.txt"), project).unwrap();
    let script = r#"CXX=clang++-22 cmake -DCMAKE_BUILD_TYPE=Release "-DCMAKE_PREFIX_PATH=$1" . && cmake --build ."#;
    shell(script, prefix.trim_end().as_ref());
}

#[test]
fn a_missing_call_and_a_wrong_gpu_are_named() {
    let Some(bench) = Bench::new(&[]) else { return };
    let text =
        "#include <nvshmem.h>\nvoid f(void *p) { nvshmemx_mc_ptr(NVSHMEM_TEAM_WORLD, p); }\n";
    fs::write(bench.0.path().join("lacks.cpp"), text).unwrap();
    assert!(fail(bench.cc().args(["-fsyntax-only", "lacks.cpp"]), 1).contains("'nvshmemx_mc_ptr'"));
    assert!(
        fail(bench.cc().args(["--offload-arch=gfx90a", "lacks.cpp"]), 2)
            .contains("gfx90a is no GPU")
    );
    let errors = fail(bench.cc().arg("lacks.cpp").env("WAVEBELL_CXX", "no-such-compiler"), 1);
    assert!(errors.contains("cannot run no-such-compiler"), "{errors}");
}

#[test]
fn files_that_were_compiled_apart_link_as_relocatable_device_code() {
    let Some(bench) = full().then(|| Bench::new(&[])).flatten() else { return };
    succeed(bench.cc().args(["-fgpu-rdc", "-c"]).arg(ring()));
    succeed(bench.cc().args(["-fgpu-rdc", "ring.o", "-o", "program"]));
    bench.greets();
}

#[test]
fn nvcc_compiles_and_links_every_kind_of_nvshmem_call() {
    let Some(bench) = full().then(|| Bench::new(&["nvcc"])).flatten() else { return };
    let mut cc = wavebell();
    cc.args(["cc", "--gpu", "nvidia", "--nic", "mlx5", "-o", "program"]).arg(source("nvshmem.cu"));
    succeed(cc.current_dir(&bench.0));
    assert!(bench.0.path().join("program").is_file());
}
