//! The real set-up code, on stand-ins for libibverbs and the vendors' libraries.

use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use wavebell::Family;
use wavebell_system_tests::nics::{
    Fixture, on_stand_ins, on_stand_ins_for_cuda, suite_with_verbs, with_verbs,
};
use wavebell_test_support::{code, fail, full, json_lines, noise, succeed};

/// What the stand-ins counted, from a program's standard error. They must have nothing left, and
/// no complaint.
#[track_caller]
fn counted(errors: &[u8]) -> Value {
    let errors = String::from_utf8_lossy(errors);
    let line = errors.lines().rev().find_map(|line| line.strip_prefix("stand-in: "));
    let counts: Value = serde_json::from_str(line.expect("a report")).unwrap();
    assert_eq!([&counts["live"], &counts["complaints"]], [0, 0], "{errors}");
    counts
}

/// An all-gather on the interpreter, of a file in the machine's folder.
fn allgather(machine: &Fixture, transport: &str) -> Option<Command> {
    static CODE: LazyLock<std::path::PathBuf> = LazyLock::new(|| code("gfx942"));
    Some(allgather_on(on_stand_ins(machine, "wavebell")?, machine, ("amd", &CODE), transport))
}

fn allgather_on(
    mut command: Command,
    machine: &Fixture,
    gpu: (&str, &Path),
    transport: &str,
) -> Command {
    machine.write("input", noise(100_003, 1));
    command.args([
        "run",
        "allgather",
        "--ranks",
        "3",
        "--gpu",
        gpu.0,
        "--json",
        "--timeout",
        "120",
    ]);
    command.args(["--input", "input", "--output", "out", "--transport", transport]);
    command.current_dir(machine.root()).arg("--code").arg(gpu.1);
    command
}

/// Runs it, checks every rank's output, and returns the summary, the counts and standard error.
#[track_caller]
fn exact(machine: &Fixture, command: &mut Command) -> (Value, Value, String) {
    let output = succeed(command);
    for rank in 0..3 {
        let path = machine.root().join(format!("out/rank-{rank}.bin"));
        assert!(std::fs::read(&path).unwrap() == noise(100_003, 1), "rank {rank}");
        std::fs::remove_file(path).unwrap();
    }
    (
        json_lines(&output).pop().unwrap(),
        counted(&output.stderr),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn an_all_gather_passes_through_each_familys_direct_queues() {
    for &family in Family::ALL {
        let machine = Fixture::with(family);
        // With a small MTU and small chunks, packet numbers matter and the rings go round.
        machine.port(&format!("{family}_0"), "standin_mtu", "256");
        let Some(mut command) = allgather(&machine, "auto") else { return };
        command.args(["--chunk", "257", "--queue-depth", "16", "--service-level", "3"]);
        command.envs([("WAVEBELL_TRAFFIC_CLASS", "104"), ("NCCL_IB_GID_INDEX", "1")]);
        let (summary, counts, said) = exact(&machine, &mut command);
        assert!(said.contains("NCCL_IB_GID_INDEX=1 chooses the GID"), "{said}");
        assert_eq!([&summary["transport"], &summary["nic"]], ["direct", family.name()]);
        assert!(said.contains("transport: direct, since"), "{said}");
        assert_eq!(
            [&counts["service_level"], &counts["traffic_class"], &counts["mtu"]],
            [3, 104, 256]
        );
        // The host posts only to prove the nine paths, each of which has three rings on the GPU.
        assert_eq!(counts["post_sends"], 18);
        assert!(counts["gpu_rings"].as_u64().unwrap() >= 27, "{counts}");
    }
}

#[test]
fn a_cpu_thread_rings_each_familys_doorbells() {
    for &family in Family::ALL {
        let machine = Fixture::with(family);
        let Some(mut command) = allgather(&machine, "direct") else { return };
        command.args(["--chunk", "257", "--queue-depth", "16", "--nic-handler", "cpu"]);
        let (_, counts, _) = exact(&machine, &mut command);
        assert!(counts["relayed"] != 0 && counts["post_sends"] == 18, "{counts}");
    }
}

#[test]
fn a_doorbell_that_the_nic_does_not_hear_is_found_and_the_next_best_is_taken() {
    let machine = Fixture::with(Family::Mlx5);
    let run = |deaf_to, flags: &str| {
        let mut command = on_stand_ins(&machine, "wavebell")?;
        command.args(
            "run allgather --gpu cpu --ranks 1 --json --timeout 3"
                .split(' ')
                .chain(flags.split_whitespace()),
        );
        Some(command.env("STANDIN_DEAF_TO", deaf_to).output().unwrap())
    };
    for (deaf_to, flags, transport, reason) in [
        ("gpu", "", Some("direct"), "nic handler: cpu, since"),
        ("gpu,cpu", "", Some("proxy"), "and when the CPU rings"),
        ("gpu", "--transport direct --nic-handler gpu", None, "cause: "),
    ] {
        let Some(output) = run(deaf_to, flags) else { return };
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            said.contains(reason) && said.contains("put and get through mlx5_0 failed"),
            "{said}"
        );
        assert_eq!(output.status.success(), transport.is_some(), "{said}");
        assert!(transport.is_none_or(|it| json_lines(&output).pop().unwrap()["transport"] == it));
    }
}

#[test]
fn an_nvidia_gpu_rings_mlx5s_doorbell_itself() {
    let machine = Fixture::with(Family::Mlx5);
    let Some(command) = on_stand_ins_for_cuda(&machine, "wavebell") else { return };
    let mut command = allgather_on(command, &machine, ("nvidia", &code("sm_90")), "direct");
    assert_eq!(exact(&machine, &mut command).1["relayed"], 0);
}

/// The stand-in NIC holds payloads back until a flush, so the last run shows that one is needed.
#[test]
fn an_nvidia_gpu_without_peer_mapping_or_ordered_writes_gets_the_cpus_doorbell_and_a_flush() {
    let code = code("sm_90");
    for (family, transport, ordered) in [
        (Family::Mlx5, "auto", "0"),
        (Family::Mlx5, "proxy", "0"),
        (Family::Ionic, "auto", "1"),
        (Family::Mlx5, "auto", "1"),
    ] {
        let machine = Fixture::with(family);
        let Some(command) = on_stand_ins_for_cuda(&machine, "wavebell") else { return };
        let mut command = allgather_on(command, &machine, ("nvidia", &code), transport);
        command.envs([("WAVEBELL_STANDIN_PEER_MAPPING", "0"), ("STANDIN_LATE_WRITES", "1")]);
        command.env("WAVEBELL_STANDIN_WRITES_ORDERED", ordered);
        if (family, ordered) == (Family::Mlx5, "1") {
            assert!(fail(&mut command, 1).contains("share"));
            continue;
        }
        let (summary, _, said) = exact(&machine, &mut command);
        if transport == "auto" {
            assert_eq!(summary["transport"], "direct");
            assert!(
                said.contains("nic handler: cpu") && said.contains("PeerMappingOverride"),
                "{said}"
            );
        }
    }
}

#[test]
fn the_rings_of_any_number_of_queue_pairs_take_few_registrations() {
    for (family, umems, second_pipeline) in
        [(Family::Mlx5, 5, 0), (Family::Bnxt, 5, 0), (Family::Ionic, 0, 128)]
    {
        let machine = Fixture::with(family);
        let Some(mut command) = on_stand_ins(&machine, "nic-rank") else { return };
        command.args(["many-qps", family.name()]).env("WAVEBELL_TRANSPORT", "direct");
        let counts = counted(&succeed(&mut command).stderr);
        assert!(counts["umems"].as_u64().unwrap() <= umems, "{counts}");
        assert!(counts["second_pipeline"].as_u64().unwrap() >= second_pipeline, "{counts}");
    }
}

#[test]
fn a_peer_that_is_never_reached_through_the_nic_gets_no_queue_pair() {
    for &family in Family::ALL {
        let machine = Fixture::with(family);
        let Some(mut command) = on_stand_ins(&machine, "nic-rank") else { return };
        let output =
            succeed(command.args(["count-qps", family.name()]).env("WAVEBELL_TRANSPORT", "direct"));
        counted(&output.stderr);
        // Each of 8 ranks has 4 to each of these peers.
        let peers = [8, 0, 0, 8, 4, 1];
        assert_eq!(json_lines(&output), peers.map(|peers| json!(8 * 4 * peers)), "{family}");
    }
}

#[test]
fn direct_queues_pass_the_whole_conformance_suite() {
    conformance_suite("gpu");
}

#[test]
fn they_do_so_too_when_the_cpu_rings() {
    if full() {
        conformance_suite("cpu");
    }
}

fn conformance_suite(nic_handler: &str) {
    let machine = Fixture::default();
    for (bus, (name, driver)) in
        (1..).zip([("mlx5_", "mlx5_core"), ("bnxt_re", "bnxt_en"), ("ionic_", "ionic")])
    {
        for number in 0..2 {
            machine.nic(&format!("{name}{number}"), driver, &format!("00/01/{bus}{number}"));
        }
    }
    if on_stand_ins(&machine, "wavebell").is_some() {
        let mut suite = on_stand_ins(&machine, suite_with_verbs("queue")).unwrap();
        suite.envs([("WAVEBELL_TRANSPORT", "direct"), ("STANDIN_QUEUE_DEPTH", "32768")]);
        let output = succeed(suite.env("WAVEBELL_NIC_HANDLER", nic_handler));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("skipped"));
        counted(&output.stderr);
    }
}

#[test]
fn a_build_with_verbs_starts_without_libibverbs_and_names_it_when_it_is_needed() {
    let Some(programs) = with_verbs() else { return };
    let mut linked = Command::new("ldd");
    let linked = succeed(linked.arg(programs.join("wavebell"))).stdout;
    assert!(!String::from_utf8_lossy(&linked).contains("ibverbs"));

    let machine = Fixture::with(Family::Mlx5);
    machine.write("libibverbs.so.1", "no library");
    let run = |transport| {
        let mut command = machine.command(programs.join("nic-rank"));
        command.env("LD_LIBRARY_PATH", machine.root()).env("WAVEBELL_TRANSPORT", transport);
        String::from_utf8(succeed(command.args(["connect", "mlx5"])).stdout).unwrap()
    };
    assert_eq!(run("soft"), "soft\n");
    let error = run("proxy");
    assert!(error.starts_with("Library from ") && error.contains("libibverbs.so.1"), "{error}");
}

#[test]
fn a_contexts_error_has_the_failed_call_and_its_error_number() {
    let Some(outcomes) = outcomes("connect-failing", Family::Mlx5, "direct") else { return };
    assert!(outcomes[0].starts_with("Verbs from Cannot allocate memory"), "{outcomes:?}");
}

/// The stand-in NIC finds a dma-buf's bytes by the offset that it was given.
#[test]
fn a_slice_of_the_callers_gpu_memory_is_registered_in_either_way() {
    let machine = Fixture::with(Family::Mlx5);
    if on_stand_ins(&machine, "wavebell").is_none() {
        return;
    }
    let suite = suite_with_verbs("one_sided");
    for (transport, lacking) in [
        ("direct", "STANDIN_NO_PEER_MEMORY"),
        ("direct", "STANDIN_NO_DMA_BUF"),
        ("proxy", "STANDIN_NO_PEER_MEMORY"),
    ] {
        let mut command = on_stand_ins(&machine, &suite).unwrap();
        command.envs([("WAVEBELL_TRANSPORT", transport), (lacking, "1")]);
        let output = succeed(command.arg("a_slice_of_device_memory"));
        assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"));
        counted(&output.stderr);
    }
}

#[test]
fn gpu_memory_is_a_dma_buf_or_else_peer_memory() {
    let machine = Fixture::with(Family::Mlx5);
    for (lacking, used, unused) in [
        ("STANDIN_NO_PEER_MEMORY", "dma_bufs", "peer_pins"),
        ("STANDIN_NO_DMA_BUF", "peer_pins", "dma_bufs"),
    ] {
        for transport in ["direct", "proxy"] {
            let Some(mut command) = allgather(&machine, transport) else { return };
            let (_, counts, _) = exact(&machine, command.env(lacking, "1"));
            assert!(counts[used] != 0 && counts[unused] == 0, "{counts}");
        }
    }
}

#[test]
fn without_either_direct_names_the_fix_and_auto_takes_the_proxy() {
    let machine = Fixture::with(Family::Bnxt);
    let neither = [("STANDIN_NO_PEER_MEMORY", "1"), ("STANDIN_NO_DMA_BUF", "1")];
    let Some(mut direct) = allgather(&machine, "direct") else { return };
    let errors = fail(direct.envs(neither), 1);
    assert!(errors.contains("peer-memory module"), "{errors}");
    assert!(errors.contains("ibv_reg_dmabuf_mr failed: Operation not supported"), "{errors}");
    counted(errors.as_bytes());
    let (summary, _, said) = exact(&machine, allgather(&machine, "auto").unwrap().envs(neither));
    assert_eq!(summary["transport"], "proxy");
    assert!(
        said.contains("transport: proxy, since") && said.contains("cannot reach the GPU's memory"),
        "{said}"
    );
}

#[test]
fn a_queue_deeper_than_the_nics_is_refused_by_direct_and_relayed_by_the_proxy() {
    let (machine, deep) = (Fixture::with(Family::Ionic), ["--queue-depth", "4096"]);
    let Some(mut direct) = allgather(&machine, "direct") else { return };
    assert!(fail(direct.args(deep), 1).contains("ionic_0 has queues of at most 1024"));
    assert_eq!(
        exact(&machine, allgather(&machine, "proxy").unwrap().args(deep)).0["queue_depth"],
        4096
    );
    let devices = json_lines(&succeed(
        on_stand_ins(&machine, "wavebell").unwrap().args(["devices", "--json"]),
    ));
    assert_eq!(devices[0]["limits"]["queue_depth"], 1024);
}

#[test]
fn a_batch_under_one_doorbell_is_one_post() {
    let machine = Fixture::with(Family::Mlx5);
    let Some(mut command) = allgather(&machine, "proxy") else { return };
    // With buffers on the host, the proxy posts nothing of its own.
    command.envs([("STANDIN_NO_PEER_MEMORY", "1"), ("STANDIN_NO_DMA_BUF", "1")]);
    let (summary, counts, _) = exact(&machine, command.args(["--chunk", "256"]));
    let number = |value: &Value| value.as_u64().unwrap();
    // Each of the nine paths is proven with two posts of one request.
    let (posts, sends) = (number(&counts["post_sends"]) - 18, number(&counts["sends"]) - 18);
    assert_eq!(json!([posts, sends]), json!([summary["doorbells"], summary["wqes"]]));
    assert!(sends > 8 * posts, "{counts}");
}

#[test]
fn the_proxy_keeps_a_signal_behind_its_data_on_mlx5_in_any_format() {
    let machine = Fixture::with(Family::Mlx5);
    for format in Family::ALL {
        let Some(mut command) = on_stand_ins(&machine, "nic-rank") else { return };
        command.args(["set-signal", format.name()]).env("WAVEBELL_TRANSPORT", "proxy");
        assert_eq!(counted(&succeed(&mut command).stderr)["unordered_words"], 0, "{format}");
    }
}

#[test]
fn a_switch_that_drops_full_packets_is_found_when_connecting() {
    let machine = Fixture::with(Family::Mlx5);
    let Some(mut command) = allgather(&machine, "proxy") else { return };
    let errors = fail(command.env("STANDIN_SWITCH_MTU", "1024"), 1);
    assert!(
        errors.contains("RETRY_EXC_ERR") && errors.contains("passes an MTU of 4096"),
        "{errors}"
    );
}

#[test]
fn two_nics_take_the_smaller_mtu_on_roce_and_on_infiniband() {
    for (link_layer, transport) in [
        ("Ethernet", "direct"),
        ("Ethernet", "proxy"),
        ("InfiniBand", "direct"),
        ("InfiniBand", "proxy"),
    ] {
        let machine = Fixture::with(Family::Mlx5);
        machine.nic("mlx5_1", "mlx5_core", "00/01/03");
        machine.gids("mlx5_0", &[(5, "2001:db8::1", 2)]);
        machine.gids("mlx5_1", &[(0, "fe80::2", 2), (7, "2001:db8::2", 2)]);
        machine.port("mlx5_1", "standin_mtu", "1024");
        ["mlx5_0", "mlx5_1"].iter().for_each(|nic| machine.port(nic, "link_layer", link_layer));
        let Some(mut command) = on_stand_ins(&machine, "nic-rank") else { return };
        let output =
            succeed(command.args(["two-nics", "mlx5"]).env("WAVEBELL_TRANSPORT", transport));
        assert_eq!(counted(&output.stderr)["mtu"], 1024);
    }
}

/// Two mlx5 NICs with these link layers, and a job with a rank on each.
fn two_nics(link_layers: [&str; 2], transport: &str) -> Option<(Fixture, Command)> {
    let machine = Fixture::with(Family::Mlx5);
    machine.nic("mlx5_1", "mlx5_core", "00/01/03");
    machine.gids("mlx5_1", &[(0, "fe80::2", 1), (3, "::ffff:10.0.0.2", 2)]);
    for (nic, link_layer) in ["mlx5_0", "mlx5_1"].into_iter().zip(link_layers) {
        machine.port(nic, "link_layer", link_layer);
    }
    let mut command = on_stand_ins(&machine, "nic-rank")?;
    command.args(["two-nics", "mlx5"]).env("WAVEBELL_TRANSPORT", transport);
    Some((machine, command))
}

#[test]
fn infiniband_gets_a_route_header_if_one_port_needs_it_and_the_partition_that_is_named() {
    for transport in ["direct", "proxy"] {
        let Some((machine, mut command)) = two_nics(["InfiniBand"; 2], transport) else { return };
        machine.port("mlx5_1", "standin_grh", "1");
        for (index, key) in ["0xffff", "0x0123", "0x8123", "0x0000"].into_iter().enumerate() {
            for nic in ["mlx5_0", "mlx5_1"] {
                machine.port(nic, &format!("pkeys/{index}"), key);
            }
        }
        assert_eq!(
            counted(&succeed(command.env("WAVEBELL_PKEY", "0x123")).stderr)["pkey_index"],
            2
        );
        assert!(fail(command.env("WAVEBELL_PKEY", "7"), 101).contains("is not in partition 0x7"));
    }
}

#[test]
fn ranks_that_map_each_others_memory_need_no_path_between_their_nics() {
    for transport in ["direct", "proxy"] {
        let Some((machine, mut unmapped)) = two_nics(["Ethernet"; 2], transport) else { return };
        assert!(
            fail(unmapped.env("STANDIN_RAILS_ONLY", "1"), 101).contains("cannot connect mlx5_")
        );
        let mut mapped = on_stand_ins(&machine, "nic-rank").unwrap();
        mapped.envs([("STANDIN_RAILS_ONLY", "1"), ("WAVEBELL_TRANSPORT", transport)]);
        counted(&succeed(mapped.args(["two-nics-mapped", "mlx5"])).stderr);
    }
}

#[test]
fn ranks_on_different_link_layers_and_a_nic_without_atomics_are_refused() {
    let Some((machine, mut command)) = two_nics(["InfiniBand", "Ethernet"], "auto") else { return };
    let errors = fail(&mut command, 101);
    assert!(errors.contains("mlx5_0 is on InfiniBand, and cannot reach"), "{errors}");
    let without = |words: &str| {
        let mut command = on_stand_ins(&machine, "wavebell").unwrap();
        command.args(words.split(' ')).env("STANDIN_NO_ATOMICS", "1").output().unwrap()
    };
    let (run, doctor) = (without("run allgather --gpu cpu --transport proxy"), without("doctor"));
    for said in [run.stderr, doctor.stdout] {
        assert!(String::from_utf8_lossy(&said).contains("mlx5_0 has no atomics"));
    }
}

/// The outcomes of a job in which each call fails in turn, and then none. Nothing may leak.
fn outcomes(case: &str, family: Family, transport: &str) -> Option<Vec<String>> {
    let machine = Fixture::with(family);
    let mut command = on_stand_ins(&machine, "nic-rank")?;
    let output = succeed(command.args([case, family.name()]).env("WAVEBELL_TRANSPORT", transport));
    Some(String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect())
}

#[test]
fn any_call_may_fail_and_the_error_names_its_fix() {
    let direct = Family::ALL.iter().map(|&family| (family, "direct"));
    for (family, transport) in direct.chain([(Family::Mlx5, "proxy")]) {
        let Some(mut outcomes) = outcomes("fail-alone", family, transport) else { return };
        assert_eq!(outcomes.pop().unwrap().to_lowercase(), format!("[{transport}]"));
        assert!(outcomes.len() > 20);
        // The proxy does without the word by which it finds out whether buffers can be on a GPU.
        let spared = outcomes.iter().filter(|outcome| !outcome.contains("ulimit -l"));
        assert!(spared.count() <= usize::from(transport == "proxy"), "{outcomes:#?}");
    }
}

#[test]
fn when_one_rank_cannot_have_direct_all_take_the_proxy() {
    let Some(outcomes) = outcomes("fail-in-pair", Family::Ionic, "auto") else { return };
    let count = |kinds| outcomes.iter().filter(|outcome| *outcome == kinds).count();
    // Each rank registers two buffers once the choice has been made.
    let late = outcomes.iter().filter(|outcome| outcome.contains("ibv_reg_mr failed")).count();
    assert_eq!(
        [count("[Direct, Direct]"), late, count("[Proxy, Proxy]")],
        [1, 4, outcomes.len() - 5],
        "{outcomes:#?}"
    );
}
