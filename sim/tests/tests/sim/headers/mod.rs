//! The stand-ins' and the executors' declarations, against the vendors' headers.

mod translate;

use std::ffi::c_void;
use std::path::Path;
use std::process::Command;
use translate::Translation;
use wavebell_sim_tests::toolchain::{Toolchain, headers_or_skip};

struct Vendor {
    /// The folder of its stand-in, and that of its executor.
    name: &'static str,
    /// The variable that names the folder of its headers.
    headers: &'static str,
    flags: &'static [&'static str],
    /// The executor's files with declarations.
    executor: &'static [&'static str],
    symbol: fn(&str) -> Option<*const c_void>,
}

const HIP: Vendor = Vendor {
    name: "hip",
    headers: "WAVEBELL_HIP_INCLUDE",
    flags: &["-D__HIP_PLATFORM_AMD__"],
    executor: &["sys.rs", "rdma.rs", "virtual_memory.rs"],
    symbol: wavebell_hip_standin::symbol,
};

const CUDA: Vendor = Vendor {
    name: "cuda",
    headers: "WAVEBELL_CUDA_INCLUDE",
    flags: &[],
    executor: &["sys.rs"],
    symbol: wavebell_cuda_standin::symbol,
};

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

impl Vendor {
    /// The stand-in's source, with the file that declares its types first.
    fn stand_in(&self) -> Vec<String> {
        let folder = wavebell_test_support::root().join("sim").join(self.name).join("src");
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(read).collect()
    }

    fn executor(&self) -> Vec<String> {
        let folder = wavebell_test_support::root().join("host-shell/src/gpu").join(self.name);
        self.executor.iter().map(|file| read(folder.join(file))).collect()
    }

    /// What the compiler has against the declarations, which is nothing if they match.
    fn objections(&self, sources: &[String]) -> Option<String> {
        let (_tools, headers) = (Toolchain::find_or_skip()?, headers_or_skip(self.headers)?);
        let translation = Translation::of(sources);
        assert!(
            translation.functions.len() > 20
                && translation.constants > 10
                && translation.fields > 0
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, translation.source()).unwrap();
        let mut clang = Command::new(Toolchain::CLANG);
        clang.args(["-x", "c++", "-std=c++20", "-fsyntax-only", "-w"]).args(self.flags);
        let output = clang.arg("-I").arg(headers).arg(file.path()).output().unwrap();
        assert_eq!(output.status.success(), output.stderr.is_empty());
        Some(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

#[test]
fn the_stand_ins_and_the_executors_match_the_headers() {
    for vendor in [HIP, CUDA] {
        for sources in [vendor.stand_in(), vendor.executor()] {
            let Some(objections) = vendor.objections(&sources) else { return };
            assert!(objections.is_empty(), "{objections}");
        }
    }
}

#[test]
fn a_stand_in_that_is_linked_in_has_every_function_that_its_library_exports() {
    for vendor in [HIP, CUDA] {
        let mut missing = Translation::of(&vendor.stand_in()).functions;
        missing.retain(|name| (vendor.symbol)(name).is_none());
        assert!(missing.is_empty(), "{missing:?}");
    }
}

#[test]
fn a_wrong_constant_offset_or_parameter_is_noticed() {
    for (right, wrong, named) in [
        ("hipError_t = 600", "hipError_t = 601", "hipErrorNotReady"),
        ("[u8; 768]", "[u8; 760]", "gcnArchName"),
        (
            "pointer: Out<*mut c_void>, bytes: usize",
            "pointer: Out<*mut c_void>, bytes: c_uint",
            "hipMalloc",
        ),
        ("count: Out<c_int>", "count: Out<usize>", "hipGetDeviceCount"),
        ("reserved: [u8; 64]", "reserved: [u8; 56]", "hipIpcOpenMemHandle"),
        ("hipPointer_attribute = 9", "hipPointer_attribute = 8", "DEVICE_ORDINAL"),
        ("hipInit(flags: c_uint)", "hipInit()", "hipInit"),
    ] {
        let sources: Vec<_> =
            HIP.stand_in().iter().map(|source| source.replace(right, wrong)).collect();
        let Some(objections) = HIP.objections(&sources) else { return };
        assert!(objections.contains(named), "`{wrong}` passed: {objections}");
    }
}
