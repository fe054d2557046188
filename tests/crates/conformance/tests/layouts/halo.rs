//! `wavebell run halo` and its benchmarks.

use crate::CODE;
use std::process::Command;
use wavebell_test_support::{fail, json_lines, succeed, wavebell, wavebell_on_interpreter};

const NICS: [&str; 3] = ["mlx5", "bnxt", "ionic"];

fn on_cpu(flags: &str) -> Command {
    let mut command = wavebell();
    command.args(flags.split(' ')).args(["--gpu", "cpu", "--transport", "soft", "--json"]);
    command
}

/// The last line of a run that must verify.
fn verified(mut command: Command) -> serde_json::Value {
    let summary = json_lines(&succeed(command.args(["--timeout", "120"]))).pop().unwrap();
    assert_eq!(summary["verified"], true);
    summary
}

#[test]
fn any_grid_agrees_with_one_process() {
    for flags in [
        "--ranks 1",
        "--ranks 6",
        "--grid 2x2x1x2",
        "--grid 1x3x1x1 --lattice 3x1x5x2 --site-bytes 7",
        "--grid 5x1x1x1 --lattice 3x4x3x5 --width 3 --site-bytes 12 --steps 4",
        "--grid 3 --lattice 2 --width 2 --site-bytes 1 --steps 40",
        "--grid 3x2 --open 0",
        "--grid 1x2x3 --open 0,1,2 --width 2",
        "--grid 2x1x1x1x2x1 --lattice 2x3x2x3x2x3 --site-bytes 8 --open 4",
        "--grid 3x2 --corners --width 2",
        "--grid 2x2x2 --corners --open 1 --lattice 3x2x5 --site-bytes 3",
        "--grid 2x2 --lattice 9x11 --steps 3 --site-bytes 9000 --hosts 2 --peer-memory",
    ] {
        verified(on_cpu(&format!("run halo {flags}")));
    }
}

#[test]
fn the_lattice_of_qws_takes_a_put_and_a_signal_for_each_chunk() {
    let summary =
        verified(on_cpu("run halo --grid 2x1x1x2 --lattice 16x16x8x8 --site-bytes 96 --steps 3"));
    assert_eq!(summary["bytes_per_step"], 4 * 96 * (4 * 1024 + 4 * 2048));
    let chunks = 4 * 3 * (4 * 3 + 4 * 6);
    assert_eq!(summary["wqes"], 2 * chunks);
    assert!(summary["doorbells"].as_u64().unwrap() <= chunks);
}

#[test]
fn each_nic_passes_under_jitter_with_its_faces_spread_evenly() {
    for nic in NICS {
        let summary = verified(on_cpu(&format!(
            "run halo --grid 2x1x3x1 --nic {nic} --hosts 2 --nics 2 --fault jitter,seed=5 \
             --queue-depth 4 --lattice 3x2x4x3 --steps 12"
        )));
        assert_eq!(summary["wqes_by_nic"], serde_json::json!([6 * 12 * 8, 6 * 12 * 8]));
    }
}

#[test]
fn with_peer_memory_only_the_faces_between_hosts_take_requests() {
    // On two hosts, each rank has one neighbour on the other.
    for (hosts, faces) in [(1, 0), (2, 4)] {
        let summary = verified(on_cpu(&format!(
            "run halo --grid 4x1x1x1 --peer-memory --hosts {hosts} --fault jitter,seed=3 --steps 9"
        )));
        assert_eq!(summary["wqes"], faces * 9 * 2);
    }
}

#[test]
fn each_nic_passes_on_the_interpreter() {
    for (nic, site, path) in [
        ("mlx5", 96, "--hosts 2"),
        ("bnxt", 5, "--hosts 2"),
        ("ionic", 8, "--hosts 2"),
        ("mlx5", 96, "--hosts 2 --peer-memory"),
        ("bnxt", 7, "--peer-memory"),
    ] {
        let flags = format!(
            "run halo --gpu amd --transport soft --json --grid 2x1x1x2 --lattice 3x2x3x3 --steps 3 \
             --site-bytes {site} --nic {nic} {path} --nics 2 --fault jitter,seed=2 --code"
        );
        let mut command = wavebell_on_interpreter();
        command.args(flags.split(' ')).arg(&*CODE);
        assert_eq!(verified(command)["gpu"], "amd");
    }
}

#[test]
fn it_passes_as_ptx() {
    let paths = ["--nic mlx5", "--nic bnxt", "--nic ionic", "--hosts 2 --peer-memory"];
    for path in &paths[..if wavebell_test_support::is_full() { 4 } else { 1 }] {
        let flags = format!(
            "run halo --gpu sim-nvidia --json --grid 2x1x1x2 --lattice 3x2x3x3 --steps 3 \
             --site-bytes 24 {path} --fault jitter,seed=2 --code"
        );
        let mut command = wavebell();
        command.args(flags.split(' ')).arg(wavebell_test_support::code("sm_90"));
        assert_eq!(verified(command)["gpu"], "sim-nvidia");
    }
}

#[test]
fn bad_flags_are_usage_errors_that_name_them() {
    for (flags, cause) in [
        ("--grid 2x2x1x2 --ranks 4", "--grid 2x2x1x2 has 8 ranks, but the job has 4"),
        ("--grid 2x1 --lattice 4x4x4", "--lattice: has 3 axes"),
        ("--lattice 4x0x4x4", "--lattice"),
        ("--lattice 60000x60000x60000x60000", "--lattice"),
        ("--lattice 100x100x100x100", "--lattice"),
        ("--width 5", "--width: must be from 1 to the least extent, 4"),
        ("--site-bytes 0", "--site-bytes"),
        ("--steps 0", "--steps"),
        ("--open 4", "--open"),
    ] {
        let errors = fail(&mut on_cpu(&format!("run halo {flags}")), 2);
        assert!(errors.contains(cause), "{flags}: {errors}");
    }
}

#[test]
fn a_failed_neighbour_is_named() {
    for fault in ["kill,rank=1,after=20", "status=REM_ACCESS_ERR,rank=1,after=20"] {
        let errors = fail(&mut on_cpu(&format!("run halo --grid 3x1x1x1 --fault {fault}")), 1);
        assert!(errors.contains("cause: rank 1"), "{errors}");
    }
}

#[test]
fn the_benchmarks_report_what_they_counted() {
    let halo = &json_lines(&succeed(&mut on_cpu("bench halo --grid 2x1x1x1")))[0];
    assert_eq!(halo["wqes_per_step"], 32.0);
    assert!(halo["doorbells_per_step"].as_f64().unwrap() <= 16.0);
    assert!(halo["exchange_and_interior_us"].as_f64().unwrap() > 0.0);
    let mut strided = on_cpu("bench strided --runs 64,64K --bytes 128K --repeats 1 --requests 2");
    let rows = json_lines(&succeed(&mut strided));
    assert_eq!([&rows[0]["chosen"], &rows[1]["chosen"]], ["staged", "direct"]);
    let pack = "bench pack --runs 24,96 --bytes 24K --repeats 1 --requests 2 --ranks 1 --json";
    let mut on_gpu = wavebell_test_support::wavebell_on_interpreter();
    on_gpu.args(pack.split(' ')).args(["--gpu", "amd", "--code"]).arg(&*crate::CODE);
    for mut command in [on_cpu(pack.trim_end_matches(" --json")), on_gpu] {
        let rows = json_lines(&succeed(&mut command));
        assert!(rows[..2].iter().all(|row| row["of_copy"].as_f64().unwrap() > 0.0));
        assert_eq!((&rows[1]["bytes"], &rows[2]["verified"]), (&24576.into(), &true.into()));
    }
}
