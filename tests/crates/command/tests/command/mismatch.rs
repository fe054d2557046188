//! An example whose kernel leaves the wrong result fails.

use wavebell_test_support::{fail, root, succeed, wavebell, wavebell_on_interpreter};

#[test]
fn kernels_that_do_nothing_are_found_out() {
    let (code, mut build) = (tempfile::tempdir().unwrap(), wavebell());
    build.args(["build", "--arch", "gfx942", "--out"]).arg(code.path()).arg("--manifest-path");
    succeed(build.arg(root().join("tests/crates/idle-kernel")));
    for (example, complaint) in
        [("allgather", "arrived changed"), ("moe", "in round 0"), ("halo", "differ from")]
    {
        let mut run = wavebell_on_interpreter();
        let errors = fail(run.args(["run", example, "--gpu", "amd", "--code"]).arg(code.path()), 1);
        assert!(errors.contains("cause: rank") && errors.contains(complaint), "{errors}");
    }
}
