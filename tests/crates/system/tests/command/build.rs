//! `wavebell build`.

use crate::command;
use std::fs;
use std::process::Command;
use wavebell_test_support::{code, fail, root, skip, succeed};

#[test]
fn the_ptx_passes_ptxas_and_has_no_trap() {
    let ptx = code("sm_90").join("sm_90.ptx");
    let text = fs::read_to_string(&ptx).unwrap();
    assert!(text.contains(".entry allgather_ionic("));
    let opcodes =
        text.lines().filter_map(|line| line.split_whitespace().find(|word| !word.starts_with('@')));
    assert_eq!(opcodes.filter(|opcode| opcode.starts_with("trap")).count(), 0);
    if Command::new("ptxas").arg("--version").output().is_err() {
        return skip("ptxas is not installed");
    }
    let folder = tempfile::tempdir().unwrap();
    // Optimising takes minutes, and checks nothing more.
    succeed(
        Command::new("ptxas")
            .args(["-arch=sm_90", "-O0", "-o"])
            .arg(folder.path().join("cubin"))
            .arg(ptx),
    );
}

/// ROCm before 6.3 refuses version 6.
#[test]
fn a_code_object_has_version_5() {
    let object = fs::read(code("gfx942").join("gfx942.hsaco")).unwrap();
    assert_eq!(wavebell_gfx942::CodeObject::parse(&object).unwrap().version(), 5);
}

#[test]
fn the_jacobi_solver_takes_at_most_64_registers_and_no_scratch_memory() {
    let (folder, mut build) = (tempfile::tempdir().unwrap(), command("build --arch gfx942 --out"));
    build.arg(folder.path()).arg("--manifest-path").arg(root().join("examples/jacobi/Cargo.toml"));
    let notes = String::from_utf8(succeed(&mut build).stderr).unwrap();
    let registers = notes.split_once("jacobi takes ").and_then(|(_, rest)| rest.split(' ').next());
    assert!(registers.is_some_and(|it| it.parse::<u32>().unwrap() <= 64), "{notes}");
    assert!(!notes.contains("warning"), "{notes}");
}

#[test]
fn an_unknown_gpu_or_a_bad_manifest_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let build = |arguments: &str| {
        fail(command("build --out .").current_dir(&folder).args(arguments.split(' ')), 2)
    };
    for arch in ["x86", "gfx943x", "sm_9"] {
        let errors = build(&format!("--arch {arch}"));
        assert!(errors.contains("--arch") && errors.contains(arch), "{errors}");
    }
    assert!(build("--arch gfx942 --manifest-path none.toml").contains("none.toml"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_missing_part_of_the_toolchain_comes_with_its_fix() {
    let folder = tempfile::tempdir().unwrap();
    let build = |rustc: &str| {
        let mut build = command("build --arch gfx942 --out out");
        build
            .current_dir(&folder)
            .env("WAVEBELL_CACHE", folder.path().join("cache"))
            .env("RUSTC", rustc);
        fail(build.env_remove("WAVEBELL_RUST_SRC").env_remove("__CARGO_TESTS_ONLY_SRC_ROOT"), 1)
    };
    assert!(build("no-such-rustc").contains("install cargo and rustc"));
    // As a compiler, `echo` names a sysroot that holds nothing.
    assert!(build("echo").contains("rustup component add rust-src"));
}

#[test]
fn everything_is_built_even_if_nobody_reads_the_output() {
    let (folder, (_, closed)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    let mut build = command("build --cargo-config --arch gfx942,sm_90 --out");
    succeed(build.arg(folder.path()).stdout(closed));
    assert!(folder.path().join("sm_90.toml").exists());
}
