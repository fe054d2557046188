//! The files through which CMake and pkg-config find the flags.

use super::flags::Flags;
use super::{Platform, quoted};
use crate::cli::problem::Result;
use std::ffi::OsString;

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
pub fn files(platform: Platform, mut flags: Flags) -> Result<[(&'static str, String); 4]> {
    if platform != Platform::Nvidia {
        flags.compile.insert(0, "-xhip".into());
    }
    let line = |flags: &[OsString]| quoted(flags.iter().map(AsRef::as_ref));
    let pkg_config = format!(
        "Name: wavebell-shmem\nDescription: rocSHMEM, MORI and NVSHMEM on wavebell\nVersion: {}\n\
         Cflags: {}\nLibs: {}\n",
        env!("CARGO_PKG_VERSION"),
        line(&flags.compile)?,
        line(&flags.link)?,
    );
    // CMake gives nvcc its own flags, and links a program with the host's compiler.
    for flags in [&mut flags.compile, &mut flags.link] {
        flags.retain(|flag| {
            !["-rdc=", "-arch="].iter().any(|it| flag.to_string_lossy().starts_with(it))
        });
        for flag in flags {
            *flag = flag.to_string_lossy().replace("-Xlinker=-rpath=", "-Wl,-rpath,").into();
        }
    }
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
