//! The proxy on Soft-RoCE, which is a real verbs stack.

use serde_json::{Value, json};
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use wavebell_system_tests::nics::{suite_with_verbs, with_verbs};
use wavebell_test_support::{noise, root, skip};

/// The conformance tests that share the first boot.
const QUICK: &[&str] = &[
    "the_nic_checks_keys_bounds_and_rights",
    "a_send_with_no_receive_fails",
    "a_failed_send_flushes_the_receives",
    "messages_fill_receives_in_order",
    "empty_requests_move_nothing",
    "atomics_return_the_old_value",
    "masked_atomics_work_on_mlx5",
    "a_failure_has_its_request_from_the_ring",
    "a_kernel_goes_on_with_other_peers_during_a_reconnection",
];

/// Those that need what only the soft NIC has: reordering on request, injected statuses, two NICs.
const SOFT_ONLY: &[&str] = &[
    "--skip=a_write_overtakes_a_read",
    "--skip=every_status_at_every_position",
    "--skip=a_wave_rings_once_for_each_queue_pair",
];

/// Runs a command in the guest, and returns all that it printed, unless the test has to be skipped.
fn in_guest(command: &[&OsStr], arguments: &[&str]) -> Option<String> {
    let output = Command::new(root().join("tests/guest/run"))
        .args(command)
        .args(arguments)
        .output()
        .unwrap();
    let [printed, errors] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if output.status.code() == Some(126) && errors.contains("guest: ") {
        skip(errors.trim());
        return None;
    }
    assert!(output.status.success(), "{}\n{printed}\n{errors}", output.status);
    Some(printed)
}

#[test]
fn an_all_gather_crosses_the_device_exactly_and_requests_fail_as_on_the_soft_nic() {
    const LEN: usize = 1_000_003;
    let Some(programs) = with_verbs() else { return };
    let input = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&input, noise(LEN, 5)).unwrap();
    let suite = suite_with_verbs("queue");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/in-guest");
    let Some(printed) =
        in_guest(&[&script, programs, input.path(), &suite].map(Path::as_os_str), QUICK)
    else {
        return;
    };

    let lines: Vec<Value> =
        printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let all = |field| lines.iter().filter_map(|line| line.get(field)).collect::<Vec<_>>();
    assert_eq!(json!([lines[0]["name"], lines[0]["ports"][0]["gid_index"]]), json!(["rxe0", 1]));
    assert_eq!(all("transport"), ["proxy"; 3]);
    assert!(
        printed.contains("transport: proxy, since the direct transport is unavailable"),
        "{printed}"
    );
    assert_eq!(printed.matches("Completion(RetryExcErr) of Some(1)").count(), 2, "{printed}");
    assert!(printed.contains(&format!("ok. {} passed", QUICK.len())), "{printed}");
    // Each share goes to two other ranks.
    let enough = |count: &Value| count.as_u64().unwrap() >= 2 * LEN as u64 / 4096;
    assert_eq!(
        all("packets").iter().filter(|pair| enough(&pair[0]) && enough(&pair[1])).count(),
        3,
        "{printed}"
    );
}

#[test]
fn the_whole_conformance_suite_passes_through_the_proxy() {
    if with_verbs().is_some() {
        let suite = suite_with_verbs("queue");
        let command = ["env".as_ref(), "WAVEBELL_TRANSPORT=proxy".as_ref(), suite.as_os_str()];
        let Some(printed) = in_guest(&command, SOFT_ONLY) else { return };
        assert!(printed.contains(&format!("{} filtered out", SOFT_ONLY.len())), "{printed}");
    }
}

/// The one-sided tests, but for those that need the interpreter or the soft NIC's faults.
const ALL_ONE_SIDED: &[&str] = &[
    "--skip=on_interpreter",
    "--skip=ipc::",
    "--skip=virtual_memory::",
    "--skip=stopped::",
    "--skip=stream::",
    "--skip=commands::",
    "--skip=the_soft_nic",
    "--skip=on_both_simulators",
    "--skip=the_copy_engines",
    "--skip=few_trips_to_memory",
    "--skip=a_kernel_prints",
];

/// Runs `run moe` and `run halo` for each of `nics`, and then some of the one-sided suite. Returns
/// how many of its tests passed.
fn examples_and_one_sided(nics: &[&str], tests: &[&str]) -> Option<usize> {
    let (programs, names) = (with_verbs()?, nics.join(" "));
    let suite = suite_with_verbs("one_sided");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/one-sided-in-guest");
    let command = [script.as_os_str(), programs.as_os_str(), names.as_ref(), suite.as_os_str()];
    let printed = in_guest(&command, tests)?;
    let lines = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let runs = lines.map(|it| json!([it["example"], it["nic"], it["transport"], it["verified"]]));
    let due = |nic| ["moe", "moe", "halo"].map(|example| json!([example, nic, "proxy", true]));
    assert!(runs.eq(nics.iter().flat_map(due)), "{printed}");
    let passed = printed.split("test result: ok. ").nth(1).and_then(|rest| rest.split(' ').next());
    Some(passed.expect("the suite's result").parse().unwrap())
}

#[test]
fn moe_halo_and_one_sided_calls_pass_through_the_proxy_in_each_format() {
    let passed = examples_and_one_sided(&["mlx5", "bnxt", "ionic"], ALL_ONE_SIDED);
    assert!(passed.is_none_or(|passed| passed >= 25), "{passed:?}");
}
