//! A put through the header for rocSHMEM, compiled by `wavebell cc`.

use crate::measure::Library;
use crate::nic::{Geometry, Nic};
use crate::ours::Wavebell;
use std::path::Path;
use wavebell_gfx942::{CodeObject, Report};
use wavebell_kernels::probes::Probe;
use wavebell_sim_tests::toolchain::{Toolchain, headers_or_skip};
use wavebell_test_support::{succeed, wavebell};

/// Compiles `shmem/probes.hip` with these flags of `wavebell cc`, or says what is missing.
pub fn compile_or_skip(flags: &[&str]) -> Option<CodeObject> {
    Toolchain::find_or_skip().zip(headers_or_skip("WAVEBELL_HIP_INCLUDE"))?;
    let (folder, mut cc) = (tempfile::tempdir().expect("a folder"), wavebell());
    cc.args(["cc", "--gpu", "sim-amd", "--no-mpi"]).args(flags).current_dir(&folder);
    cc.args(["-c", "--offload-device-only", "--no-gpu-bundle-output", "-o", "probes.hsaco"]);
    succeed(cc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("shmem/probes.hip")));
    let code = std::fs::read(folder.path().join("probes.hsaco")).expect("the compiler's output");
    Some(CodeObject::parse(&code).expect("a code object"))
}

/// `rocshmem_putmem_nbi`, on the queues of our own probes.
pub struct Header(Wavebell);

impl Library for Header {
    const PUT: &str = "rocshmem_put";

    fn connect(code: &CodeObject, geometry: Geometry, seed: u64) -> Self {
        Self(Wavebell::connect(code, geometry, seed))
    }

    fn nic(&self) -> &Nic {
        self.0.nic()
    }

    fn write_wqes(&mut self, _: &[Probe]) -> Result<Report, String> {
        Err("a header has no call that only writes a WQE".into())
    }

    fn put(&mut self, probes: &[Probe], blocks: u32) -> Result<Report, String> {
        self.0.run_with_state(&format!("probe_{}", Self::PUT), probes, blocks)
    }
}
