//! A job that fails says where that began, and leaves nothing behind.

use crate::{NICS, allgather};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use wavebell_test_support::{code, fail, program, wavebell, wavebell_on_interpreter};

const FAULTS: [&str; 3] = ["status=REM_ACCESS_ERR", "stall", "kill"];

/// The one line that gives the cause.
#[track_caller]
fn cause(errors: &str) -> &str {
    let causes: Vec<_> = errors.lines().filter(|line| line.starts_with("cause: ")).collect();
    assert_eq!(causes.len(), 1, "{errors}");
    causes[0]
}

#[test]
fn a_fault_ends_the_job_with_its_rank_as_the_cause_and_no_output() {
    for (rank, nic) in NICS.into_iter().enumerate() {
        for fault in FAULTS {
            let folder = tempfile::tempdir().unwrap();
            let earlier = folder.path().join("rank-3.bin");
            fs::write(&earlier, "kept").unwrap();
            let mut command = allgather(&format!(
                "--nic {nic} --ranks 4 --timeout 5 --fault {fault},rank={rank},after=10 --output"
            ));
            let errors = fail(command.arg(folder.path()), 1);
            assert!(cause(&errors).starts_with(&format!("cause: rank {rank} ")), "{errors}");
            assert_eq!(
                fault.contains("status"),
                errors.contains("REM_ACCESS_ERR (remote access error)")
            );
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
            assert_eq!(fs::read_to_string(earlier).unwrap(), "kept");
        }
    }
}

#[test]
fn ranks_that_share_a_gpu_name_the_cause_too() {
    let code = code("gfx942");
    for fault in FAULTS {
        let mut command = wavebell_on_interpreter();
        command.args([
            "run",
            "allgather",
            "--gpu",
            "amd",
            "--transport",
            "soft",
            "--ranks",
            "3",
            "--timeout",
            "5",
        ]);
        let errors = fail(
            command.args(["--fault", &format!("{fault},rank=1,after=10"), "--code"]).arg(&code),
            1,
        );
        assert!(cause(&errors).starts_with("cause: rank 1 "), "{errors}");
    }
}

#[test]
fn under_a_launcher_one_rank_gives_the_cause() {
    for fault in &FAULTS[..2] {
        let job = allgather(&format!("--timeout 5 --fault {fault},rank=0,after=10"));
        let errors = fail(
            wavebell().args(["launch", "-n", "4", "--"]).arg(program()).args(job.get_args()),
            1,
        );
        assert!(cause(&errors).starts_with("cause: rank 0 "), "{errors}");
    }
}

/// The live processes that have `folder` in their command line, with how many files they have open.
fn processes(folder: &Path) -> Vec<usize> {
    let name = folder.to_str().unwrap();
    let ours = |process: &fs::DirEntry| {
        fs::read_to_string(process.path().join("cmdline")).is_ok_and(|line| line.contains(name))
    };
    let open = |process: fs::DirEntry| {
        let files = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
        files
            .filter(|file| fs::read_link(file.path()).is_ok_and(|to| to.starts_with(folder)))
            .count()
    };
    fs::read_dir("/proc").unwrap().flatten().filter(ours).map(open).collect()
}

#[track_caller]
fn eventually(what: &str, holds: impl Fn() -> bool) {
    let wait = |_| {
        std::thread::sleep(Duration::from_millis(20));
        holds()
    };
    assert!((0..6000).any(wait), "it never came true that {what}");
}

/// Shared memory has no name, so it cannot outlive the processes.
#[test]
fn an_interrupted_or_killed_job_leaves_no_process_and_no_file() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let folder = tempfile::tempdir().unwrap();
        let input = tempfile::NamedTempFile::new().unwrap();
        input.as_file().set_len(64 << 20).unwrap();
        // A byte at a time, this would take many minutes.
        let mut command = allgather("--ranks 3 --chunk 1 --queue-depth 2 --input");
        command.arg(input.path()).arg("--output").arg(folder.path()).stderr(Stdio::null());
        let mut job = command.spawn().unwrap();
        eventually("all ranks have begun their outputs", || {
            processes(folder.path()).iter().sum::<usize>() == 3
        });
        kill_process(Pid::from_child(&job), signal).unwrap();
        assert!(!job.wait().unwrap().success());
        eventually("all ranks have ended", || processes(folder.path()).is_empty());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
