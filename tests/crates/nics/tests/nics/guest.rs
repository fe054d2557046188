//! The proxy on Soft-RoCE, which is a real verbs stack.

use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use wavebell_nic_tests::with_verbs;
use wavebell_test_support::{noise, root, skip};

/// Runs a command in the guest, and returns all that it printed, unless the test has to be skipped.
fn in_guest(command: &[&Path]) -> Option<String> {
    let output = Command::new(root().join("tests/guest/run")).args(command).output().unwrap();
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
fn an_all_gather_crosses_the_device_exactly_and_a_dead_peer_is_named() {
    const LEN: usize = 1_000_003;
    let Some(programs) = with_verbs() else { return };
    let input = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&input, noise(LEN, 5)).unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/in-guest");
    let Some(printed) = in_guest(&[&script, programs, input.path()]) else {
        return;
    };

    let lines: Vec<Value> =
        printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let all = |field| lines.iter().filter_map(|line| line.get(field)).collect::<Vec<_>>();
    assert_eq!(json!([lines[0]["name"], lines[0]["ports"][0]["gid_index"]]), json!(["rxe0", 1]));
    assert_eq!(all("transport"), ["proxy"; 3]);
    assert!(printed.contains("transport: proxy, since direct is not to be had"), "{printed}");
    assert_eq!(printed.matches("Completion(RetryExcErr) of Some(1)").count(), 2, "{printed}");
    // Each share goes to two other ranks.
    let enough = |count: &Value| count.as_u64().unwrap() >= 2 * LEN as u64 / 4096;
    assert_eq!(
        all("packets").iter().filter(|pair| enough(&pair[0]) && enough(&pair[1])).count(),
        3,
        "{printed}"
    );
}
