//! The files through which CMake and pkg-config find the flags.

use super::flags::Flags;
use super::{Platform, Target, quoted};
use crate::cli::problem::Result;
use std::ffi::OsString;
use std::path::Path;

/// A list for CMake, in which each flag is a bracket argument and so stays text.
fn list(flags: &[OsString]) -> String {
    flags.iter().map(|flag| format!("\n    [=====[{}]=====]", flag.display())).collect()
}

/// Another library's package, whose `targets` stand for ours.
fn alias(targets: &[&str]) -> String {
    let mut text =
        "include(\"${CMAKE_CURRENT_LIST_DIR}/../wavebell/wavebellConfig.cmake\")\n".to_owned();
    for target in targets {
        text += &format!(
            "if(NOT TARGET {target})\n  add_library({target} INTERFACE IMPORTED)\n  \
             target_link_libraries({target} INTERFACE wavebell::shmem)\nendif()\n"
        );
    }
    text
}

/// Each file's path in the prefix, and its text.
pub fn files(target: &Target, prefix: &Path) -> Result<[(&'static str, String); 4]> {
    let as_hip = |mut flags: Flags| {
        flags.compile.splice(..0, (target.platform != Platform::Nvidia).then(|| "-xhip".into()));
        flags
    };
    let flags = as_hip(Flags::new(target, prefix));
    let line = |flags: &[OsString]| quoted(flags.iter().map(AsRef::as_ref));
    let pkg_config = format!(
        "Name: wavebell-shmem\nDescription: rocSHMEM, MORI and NVSHMEM on wavebell\nVersion: {}\n\
         Cflags: {}\nLibs: {}\n",
        env!("CARGO_PKG_VERSION"),
        line(&flags.compile)?,
        line(&flags.link)?,
    );
    let flags = as_hip(Flags::for_cmake(target, prefix));
    // CMake quotes options, but no flag among the libraries.
    let (options, libraries): (Vec<_>, Vec<_>) = flags.link.into_iter().partition(|flag| {
        flag.to_string_lossy().strip_prefix('-').is_some_and(|name| !name.starts_with('l'))
    });
    let cmake = format!(
        "if(TARGET wavebell::shmem)\n  return()\nendif()\n\
         add_library(wavebell::shmem INTERFACE IMPORTED)\n\
         target_compile_options(wavebell::shmem INTERFACE{})\n\
         target_link_options(wavebell::shmem INTERFACE{})\n\
         target_link_libraries(wavebell::shmem INTERFACE{})\n",
        list(&flags.compile),
        list(&options),
        list(&libraries),
    );
    let nvshmem = alias(&["nvshmem::nvshmem", "nvshmem::nvshmem_host", "nvshmem::nvshmem_device"]);
    Ok([
        ("lib/pkgconfig/wavebell-shmem.pc", pkg_config),
        ("lib/cmake/wavebell/wavebellConfig.cmake", cmake),
        ("lib/cmake/rocshmem/rocshmemConfig.cmake", alias(&["roc::rocshmem"])),
        ("lib/cmake/nvshmem/NVSHMEMConfig.cmake", nvshmem),
    ])
}
