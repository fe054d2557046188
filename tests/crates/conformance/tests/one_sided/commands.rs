//! `run moe` and the benchmarks.

use std::process::Command;
use wavebell_test_support::{
    code, fail, is_full, json_lines, succeed, wavebell, wavebell_on_interpreter,
};

const DEEPSEEK: &str = "--tokens 128 --hidden 7168 --experts 256 --top-k 8";
/// Each NIC, then peer memory alone, and then beside the queues.
const PATHS: [&str; 5] = [
    "--nic mlx5 --queue-depth 2",
    "--nic bnxt --fp8",
    "--nic ionic --nics 2 --split",
    "--peer-memory --fp8",
    "--peer-memory --hosts 2",
];

fn on_cpu(arguments: &str) -> Command {
    let mut command = wavebell();
    command.args(arguments.split_whitespace()).args(["--gpu", "cpu", "--json"]);
    command
}

#[track_caller]
fn verified(command: &mut Command) {
    assert_eq!(json_lines(&succeed(command)).last().unwrap()["verified"], true);
}

#[test]
fn moe_holds_on_every_path_for_every_routing() {
    let routings = ["uniform --drop 30", "one-expert", "uneven"];
    for (seed, (path, routing)) in PATHS.iter().flat_map(|p| routings.map(|r| (p, r))).enumerate() {
        verified(&mut on_cpu(&format!(
            "run moe --ranks 3 --tokens 9 --hidden 133 --experts 7 --blocks 2 --threads 2 {path} \
             --routing {routing} --fault jitter,seed={seed} --timeout 300"
        )));
    }
}

#[test]
fn moe_holds_at_the_edges_of_its_shape() {
    for shape in
        ["--tokens 0", "--drop 100", "--ranks 1", "--ranks 5 --experts 2 --top-k 2 --hidden 1"]
    {
        verified(&mut on_cpu(&format!("run moe {shape} --timeout 300")));
    }
}

#[test]
fn moe_holds_for_deepseeks_shape() {
    let each_nic =
        ["mlx5", "bnxt", "ionic"].map(|nic| format!("--ranks 8 --nic {nic} --fault jitter,seed=5"));
    let slow = each_nic.iter().map(String::as_str).filter(|_| is_full());
    for more in ["--ranks 2", "--ranks 4 --fp8 --hosts 2 --peer-memory"].into_iter().chain(slow) {
        verified(&mut on_cpu(&format!("run moe {DEEPSEEK} --rounds 1 {more} --timeout 300")));
    }
}

#[test]
fn moe_holds_over_a_thousand_rounds() {
    for path in PATHS.iter().take(if is_full() { 5 } else { 1 }) {
        verified(&mut on_cpu(&format!(
            "run moe --ranks 3 --tokens 4 --hidden 16 --experts 6 --top-k 2 --routing uneven \
             --rounds 1000 {path} --fault jitter,seed=3 --timeout 300"
        )));
    }
}

#[test]
fn moe_holds_on_the_interpreter() {
    let folder = code("gfx942");
    for path in PATHS.iter().rev().take(if is_full() { 5 } else { 1 }) {
        let arguments = format!(
            "run moe --gpu amd --json --ranks 3 --tokens 5 --hidden 136 --experts 6 --top-k 3 \
             --drop 10 --rounds 2 --fault jitter,seed=1 --timeout 300 {path} --code"
        );
        verified(wavebell_on_interpreter().args(arguments.split_whitespace()).arg(&folder));
    }
}

#[test]
fn a_failed_moe_names_the_rank_where_that_began() {
    for (arguments, cause) in [
        (
            "--routing one-expert --capacity 63",
            "cause: rank 0 failed: refused: there are more items",
        ),
        ("--ranks 3 --fault kill,rank=1,after=5", "cause: rank 1 "),
        ("--ranks 3 --fault status=REM_ACCESS_ERR,rank=2,after=5", "cause: rank 2 "),
    ] {
        let errors = fail(&mut on_cpu(&format!("run moe --timeout 300 {arguments}")), 1);
        assert!(errors.contains(cause), "{errors}");
    }
}

#[test]
fn a_collective_with_a_dead_member_fails_and_names_it() {
    for path in ["--ranks 3", "--ranks 4 --hosts 2 --peer-memory"] {
        let bench = format!("bench allreduce {path} --fault kill,rank=1,after=5 --timeout 300");
        let errors = fail(&mut on_cpu(&bench), 1);
        assert!(errors.contains("cause: rank 1 "), "{errors}");
    }
}

#[test]
fn a_senseless_shape_is_refused_by_its_flag() {
    for flag in
        ["--hidden 0", "--experts 0", "--top-k 33", "--rounds 0", "--drop 101", "--tokens 1000000"]
    {
        let errors = fail(&mut on_cpu(&format!("run moe {flag}")), 2);
        assert!(errors.contains(flag.split(' ').next().unwrap()), "{errors}");
    }
}

#[test]
fn a_large_all_reduce_sends_under_twice_its_array() {
    let lines = json_lines(&succeed(&mut on_cpu(
        "bench allreduce --ranks 5 --sizes 4K,1M --requests 2 --repeats 1 --timeout 300",
    )));
    let share =
        |at: usize| lines[at]["nic_bytes"].as_f64().unwrap() / lines[at]["bytes"].as_f64().unwrap();
    assert!((4.0..4.1).contains(&share(0)) && (1.6..1.7).contains(&share(1)), "{lines:?}");
}

#[test]
fn a_peer_copy_takes_no_request() {
    let lines =
        json_lines(&succeed(&mut on_cpu("bench peer-copy --sizes 64K --requests 2 --repeats 1")));
    assert!(lines[0]["of_memcpy"].as_f64().unwrap() > 0.0);
    assert_eq!((&lines[1]["wqes"], &lines[1]["verified"]), (&0.into(), &true.into()));
}

#[test]
fn each_collective_sends_little_more_than_its_bound_between_hosts() {
    for name in ["allreduce --reduce early", "reduce-scatter", "allgather", "broadcast", "alltoall"]
    {
        let flags = "--ranks 6 --hosts 3 --peer-memory --sizes 768K --blocks 2 --threads 3";
        let bench = format!("bench {name} {flags} --requests 1 --repeats 1 --timeout 300");
        let row = &json_lines(&succeed(&mut on_cpu(&bench)))[0];
        let [sent, bound, algbw, busbw] =
            ["nic_bytes", "bound_bytes", "algbw", "busbw"].map(|key| row[key].as_f64().unwrap());
        // The root's host also gets back what it has scattered, but for the root itself.
        let most = if name == "broadcast" { 1.2 } else { 1.01 };
        assert!((1.0..most).contains(&(sent / bound)) && algbw > 0.0 && busbw > 0.0, "{row}");
    }
    for name in ["barrier", "allgather --sdma --sizes 3K", "alltoall --sdma --sizes 3K"] {
        let bench = format!("bench {name} --ranks 3 --peer-memory --requests 2 --repeats 1");
        assert_eq!(json_lines(&succeed(&mut on_cpu(&bench)))[0]["nic_bytes"], 0.0);
    }
}
