//! Every number that a command takes is refused at a senseless zero, past its limit and when huge,
//! and so is a job that the machine cannot hold.

use crate::command;
use std::collections::BTreeSet;
use std::process::Command;
use wavebell_test_support::{fail, program, succeed};

const HUGE: [&str; 3] = ["1099511627777000", "18446744073709551615", "99999999999999999999999"];

/// Flags, each with the values beside [`HUGE`] that it refuses.
type Flags = &'static [(&'static str, &'static str)];

const JOB: Flags = &[
    ("--ranks", "0 1025 1000000000"),
    ("--queue-depth", "0 1 32769 1099511627776"),
    ("--qps", "0 4097"),
    ("--hosts", "0 3"),
    ("--nics", "0 65"),
    ("--timeout", "0 0.0009 604801"),
    ("--port", "0 256"),
    ("--gid-index", "256"),
    ("--pkey", "65536"),
    ("--service-level", "16"),
    ("--traffic-class", "256"),
    ("--trace-events", "0 16777217"),
];
const SIZE: Flags = &[("--blocks", "0 1025"), ("--threads", "0 1025")];
const REPEATS: Flags = &[("--repeats", "0 1001"), ("--requests", "0 4294967296")];
const SIZES: Flags = &[("--sizes", "0 1073741828")];
const SWEEP: Flags = &[("--waves", "0 65537"), ("--lanes", "0 65")];
const MOE: Flags = &[
    ("--tokens", "1048577"),
    ("--hidden", "0 1048577"),
    ("--experts", "0 65537"),
    ("--top-k", "0 33 65"),
    ("--drop", "101"),
    ("--alignment", "0 4097"),
    ("--buffer-bytes", "0"),
    ("--capacity", "4294967295 4294967296"),
];
const HALO: Flags = &[
    ("--grid", "0 2x0 1025x1 1048577 1x1x1x1x1x1x2"),
    ("--lattice", "0 65536 65535x65535x65535x65535 2x2x2x2x2x2x2"),
    ("--site-bytes", "0 1073741825"),
    ("--width", "0 5"),
    ("--steps", "0 16777217"),
    ("--open", "4"),
];
const GRID: Flags = &[
    ("--grid", "0 1048577 1024x1025"),
    ("--ranks", "0 1025 1048577"),
    ("--dimensions", "0 7"),
    ("--open", "4"),
    ("--hosts", "0 3"),
    ("--nics", "0 65"),
    ("--qps", "0 4097"),
    ("--timeout", "0 604801"),
];

/// Each command, what it needs besides the flag that is tried, and its flags.
const COMMANDS: &[(&str, &[&str], &[Flags])] = &[
    ("run allgather", &[], &[JOB]),
    ("run moe", &[], &[JOB, MOE, SIZE, &[("--rounds", "0 4294967296")]]),
    ("run halo", &[], &[JOB, HALO]),
    ("bench put-rate", &[], &[JOB, SIZES, SWEEP, REPEATS]),
    ("bench put-bw", &[], &[JOB, SIZES, SWEEP, REPEATS]),
    ("bench get-bw", &[], &[JOB, SIZES, SWEEP, REPEATS]),
    ("bench atomic-rate", &[], &[JOB, SIZES, SWEEP, REPEATS]),
    ("bench latency", &[], &[JOB, SIZES, REPEATS]),
    ("bench pack", &[], &[JOB, REPEATS, &[("--runs", "0 65M"), ("--bytes", "0 1025M")]]),
    ("bench strided", &[], &[JOB, REPEATS, &[("--runs", "0 3M"), ("--bytes", "0 1025M")]]),
    ("bench halo", &[], &[JOB, HALO]),
    ("bench soft-nic", &[], &[JOB, REPEATS]),
    ("bench moe", &[], &[JOB, MOE, SIZE, REPEATS]),
    ("bench allreduce", &[], &[JOB, SIZES, SIZE, REPEATS]),
    ("bench barrier", &[], &[JOB, SIZE, REPEATS]),
    ("bench broadcast", &[], &[JOB, SIZES, SIZE, REPEATS]),
    ("bench allgather", &[], &[JOB, SIZES, SIZE, REPEATS]),
    ("bench reduce-scatter", &[], &[JOB, SIZES, SIZE, REPEATS]),
    ("bench alltoall", &[], &[JOB, SIZES, SIZE, REPEATS]),
    ("bench peer-copy", &[], &[JOB, SIZES, SIZE, REPEATS]),
    ("launch", &["--ranks 2", "-- true"], &[&[("--ranks", "0 1025"), ("--grace", "604801")]]),
    ("grid", &["--ranks 2"], &[GRID]),
    ("encode", &[], &[]),
    (
        "decode",
        &["--depth 4", "--index 0"],
        &[&[("--depth", "0 3 33554432"), ("--cqn", "16777216")]],
    ),
];

/// Flags whose values are no numbers, or may be any.
const OTHERS: &str = "--nic --transport --gpu --code --fault --device --trace --input --output \
    --routing --mapping --kind --chunk --index --start-index --forward --ids --layout --placement \
    --quantize --reduce --scales --nic-handler";

#[track_caller]
fn assert_refuses(name: &str, needs: &[&str], flag: &str, value: &str) {
    let mut rest: Vec<_> = needs.iter().copied().filter(|it| !it.starts_with(flag)).collect();
    rest.retain(|it| flag != "--grid" || !it.starts_with("--ranks"));
    rest.extend((flag == "--trace-events").then_some("--trace /no/such/folder"));
    let line = format!("{name} {flag} {value} {}", rest.join(" "));
    let errors = fail(&mut command(&line), 2);
    let said: Vec<_> = errors.lines().filter(|line| line.starts_with("error: ")).collect();
    assert!(said.len() == 1 && said[0].contains(flag), "{line}: {errors}");
}

#[test]
fn every_numeric_flag_has_its_limits() {
    for (row, &(name, needs, flags)) in COMMANDS.iter().enumerate() {
        // The job's flags are one piece of code, so the commands share them out.
        let is_due = |flag: &(&str, &str)| {
            JOB.iter()
                .position(|job| job == flag)
                .is_none_or(|at| row == 0 || at == row - 1 || row > 13)
        };
        for (flag, values) in flags.concat().into_iter().filter(is_due) {
            values
                .split(' ')
                .chain(HUGE)
                .for_each(|value| assert_refuses(name, needs, flag, value));
        }
    }
    for (flag, value) in [("--chunk", "0"), ("--start-index", "4611686018427387905")] {
        [value, HUGE[2]].iter().for_each(|value| assert_refuses("run allgather", &[], flag, value));
    }
    assert_refuses("bench put-rate", &["--gpu cpu"], "--waves", "1025");
    assert_refuses("decode", &["--depth 4"], "--index", HUGE[2]);
}

#[test]
fn the_table_has_every_flag_that_takes_a_value() {
    for &(name, _, flags) in COMMANDS {
        let help = succeed(&mut command(&format!("{name} -h"))).stdout;
        let words: Vec<_> = std::str::from_utf8(&help).unwrap().split_whitespace().collect();
        let valued =
            words.windows(2).filter(|it| it[0].starts_with("--") && it[1].starts_with('<'));
        let mut left: BTreeSet<_> = valued.map(|it| it[0]).collect();
        left.retain(|flag| !flags.concat().iter().any(|(known, _)| known == flag));
        left.retain(|flag| !OTHERS.split_whitespace().any(|other| other == *flag));
        assert!(left.is_empty(), "{name}: {left:?}");
    }
}

#[test]
fn a_job_larger_than_any_machine_is_refused_before_a_rank_starts() {
    let input = tempfile::NamedTempFile::new().unwrap();
    input.as_file().set_len(1 << 39).unwrap();
    let path = input.path().to_str().unwrap();
    for (job, flag) in [
        (&*format!("run allgather --ranks 1024 --input {path}"), "--input"),
        ("run allgather --ranks 1024 --qps 256 --queue-depth 32768", "--queue-depth"),
        ("run moe --ranks 1024 --tokens 8192 --hidden 7168 --experts 1024", "--tokens"),
        ("bench moe --ranks 1024 --tokens 8192 --hidden 7168 --experts 1024", "--tokens"),
        ("bench allreduce --ranks 1024 --sizes 1G", "--sizes"),
    ] {
        let errors = fail(&mut command(&format!("{job} --gpu cpu")), 2);
        assert!(errors.contains(flag) && errors.contains("this machine can give"), "{errors}");
    }
}

/// Whatever the limit, the job is either done or refused.
#[test]
fn a_job_beyond_a_ulimit_is_refused_and_not_killed() {
    for (limit, values, job) in [
        ("-n", [16, 40, 56, 64, 1000], "moe --ranks 4"),
        ("-v", [64 << 10, 160 << 10, 200 << 10, 256 << 10, 64 << 20], "moe --ranks 4 --tokens 512"),
    ] {
        let statuses = values.map(|value| {
            let mut shell = Command::new("sh");
            shell
                .arg("-c")
                .arg(format!(r#"ulimit {limit} {value} && exec "$0" "$@""#))
                .arg(program());
            let flags = format!("run {job} --rounds 1 --gpu cpu --timeout 600");
            let output = shell.args(flags.split(' ')).output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            let refused =
                output.status.code() == Some(2) && errors.contains(&format!("ulimit {limit}"));
            assert!(output.status.success() || refused, "ulimit {limit} {value}: {errors}");
            refused
        });
        assert!(statuses[0] && !statuses[4], "{limit}: {statuses:?}");
    }
}
