//! Kernels gather a file exactly, however the job was started and wherever its ranks are.

use serde_json::Value;
use std::fs;
use wavebell_job_tests::programs::{
    Words, command, expect_status, hydra, json_objects, mpirun, slurm, torchrun, wavebell_launch,
    words,
};
use wavebell_test_support::{noise, program};

/// Runs the all-gather under `launcher`, compares each rank's file, and returns the summary.
fn gather(launcher: &[String], ranks: usize, flags: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("in put"), folder.path().join("out"));
    let data = noise(300_007, ranks as u64);
    fs::write(&input, &data).unwrap();
    let mut command =
        command(launcher, &[program().to_str().unwrap(), "run", "allgather", "--json"]);
    command
        .args(["--gpu", "cpu", "--timeout", "120"])
        .args(words(flags))
        .arg("--input")
        .arg(input)
        .arg("--output")
        .arg(&output);
    let mut lines = json_objects(&expect_status(command.output().unwrap(), 0).stdout);
    assert_eq!(fs::read_dir(&output).unwrap().count(), ranks);
    for rank in 0..ranks {
        assert!(fs::read(output.join(format!("rank-{rank}.bin"))).unwrap() == data, "rank {rank}");
    }
    assert!(lines.len() == 1 && lines[0]["ranks"] == ranks, "{lines:?}");
    lines.remove(0)
}

/// Five ranks on three hosts with two NICs, both of which must carry traffic.
fn gather_on_two_nics(launcher: Option<Words>, flags: &str) {
    let Some(launcher) = launcher else { return };
    let summary = gather(&launcher, 5, &format!("--hosts 3 --nics 2 --chunk 4096 {flags}"));
    let by_nic = summary["wqes_by_nic"].as_array().unwrap();
    assert!(by_nic.len() == 2 && by_nic.iter().all(|wqes| wqes.as_u64() > Some(50)), "{summary}");
}

#[test]
fn with_no_launcher() {
    gather_on_two_nics(Some(Vec::new()), "--ranks 5");
}

#[test]
fn under_wavebell_launch() {
    gather_on_two_nics(Some(wavebell_launch(5)), "");
}

#[test]
fn under_hydra() {
    gather_on_two_nics(hydra(5), "--nic bnxt");
}

#[test]
fn under_mpirun() {
    gather_on_two_nics(mpirun(5), "--nic ionic --ranks 5");
}

#[test]
fn under_torchrun() {
    gather_on_two_nics(torchrun(5), "");
}

#[test]
fn under_srun_with_each_plug_in() {
    for plug_in in ["none", "pmi2", "pmix"] {
        gather_on_two_nics(slurm(&format!(r#"srun --mpi={plug_in} -N1 -n5 "$@""#)), "");
    }
}

#[test]
fn with_sixty_four_ranks() {
    gather(&wavebell_launch(64), 64, "");
}

#[test]
fn ranks_that_disagree_with_the_launcher_are_a_usage_error() {
    let program = program();
    let mut command = command(
        &wavebell_launch(2),
        &[program.to_str().unwrap(), "run", "allgather", "--ranks", "3"],
    );
    let errors = String::from_utf8(expect_status(command.output().unwrap(), 2).stderr).unwrap();
    assert!(errors.contains("--ranks is 3, but the job's size is 2"), "{errors}");
}
