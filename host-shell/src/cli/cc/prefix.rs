//! The folder with the headers and the libraries that programs are built with.

use super::{Platform, Target, packages};
use crate::cli::build::with_spinner;
use crate::cli::problem::{Problem, Result, note};
use crate::cli::shared_library::{HIP_STAND_IN, SHMEM, SharedLibrary, replace};
use crate::cli::vendor;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};
use wavebell::build::shmem;

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Problem {
    move |why| Problem::failed(format_args!("cannot write {}: {why}", path.display()))
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    // A file that stays as it is makes no build system compile anything again.
    if fs::read(path).is_ok_and(|old| old == contents.as_ref()) {
        return Ok(());
    }
    vendor::write(path, contents).map_err(cannot_write(path))
}

/// The library that cargo has built beside this command, or else one that is built once and kept.
fn original(library: &SharedLibrary, source: &str) -> Result<PathBuf> {
    let beside = env::current_exe().map(|command| command.with_file_name(library.file));
    if let Some(beside) = beside.ok().filter(|path| path.is_file()) {
        return Ok(beside);
    }
    let folder = shmem::in_cache(&format!("host-{source}"))?;
    let _turn = shmem::take_turn(&folder)?;
    match folder.join(library.file) {
        kept if kept.is_file() => Ok(kept),
        _ => with_spinner("the host", || library.build(&folder)),
    }
}

/// What a program for `target` has for settings, unless the environment has others.
fn settings(target: &Target) -> String {
    let simulated = "transport=soft timeout=120 heap-size=0x2000000";
    let simulated = (target.platform == Platform::SimAmd).then(|| simulated.to_owned());
    let settings: Vec<_> =
        simulated.into_iter().chain(target.nic.map(|nic| format!("nic={nic}"))).collect();
    format!(
        "// Written by `wavebell cc`.\n#define WAVEBELL_SHMEM_SETTINGS {:?}\n",
        settings.join(" ")
    )
}

/// Returns whether all of it has been written, which for NVIDIA's GPUs takes nvcc.
fn write_device_code(target: &Target, lib: &Path) -> Result<bool> {
    let Target { platform, arch, nic } = target;
    let library = with_spinner(arch, || shmem::device_code(arch, *nic, lib))?;
    if *platform != Platform::Nvidia {
        return Ok(true);
    }
    let object = library.with_extension("o");
    let (mut assemble, mut archive) = (Command::new(platform.compiler()), Command::new("ar"));
    // A kernel takes as many registers as any function that it calls, and may have 1,024 threads.
    assemble
        .args(["-dc", "-maxrregcount=64", &format!("-arch={arch}")])
        .arg(library)
        .arg("-o")
        .arg(&object);
    archive.arg("rcs").arg(lib.join("libwavebell_shmem_device.a")).arg(&object);
    for mut step in [assemble, archive] {
        let Ok(done) = with_spinner(arch, || step.output()) else {
            note(format_args!(
                "the library for kernels is not ready: {:?} does not run",
                step.get_program()
            ));
            return Ok(false);
        };
        if !done.status.success() {
            return Err(Problem::failed(String::from_utf8_lossy(&done.stderr).trim_end()));
        }
    }
    Ok(true)
}

/// Writes the prefix for `target` unless it is current, and returns its path.
pub fn prepare(target: &Target, chosen: Option<&Path>) -> Result<PathBuf> {
    let features = [u8::from(cfg!(feature = "verbs"))];
    let source =
        shmem::digest(vendor::files().map(|(_, contents)| contents).chain([&features[..]]));
    let name = format!("{source} {:?} {} {:?}", target.platform, target.arch, target.nic);
    let stamp = shmem::digest([name.as_bytes()]);
    let prefix = match chosen {
        Some(chosen) => std::path::absolute(chosen).map_err(cannot_write(chosen))?,
        None => shmem::in_cache(&format!("shmem-{stamp}"))?,
    };
    let (lib, _turn) = (prefix.join("lib"), shmem::take_turn(&prefix.join("lib"))?);
    for (path, text) in packages::files(target, &prefix)? {
        write(&prefix.join(path), text)?;
    }
    let (stamp, stamp_file) =
        (format!("{stamp} {}\n", prefix.display()), lib.join(".wavebell-shmem"));
    if fs::read(&stamp_file).is_ok_and(|found| found == stamp.as_bytes())
        && lib.join(SHMEM.file).exists()
    {
        return Ok(prefix);
    }
    write(&stamp_file, "")?;
    for (path, contents) in vendor::files() {
        if let Ok(header) = path.strip_prefix("shmem/include") {
            write(&prefix.join("include").join(header), contents)?;
        }
    }
    write(&prefix.join("include/wavebell/shmem_settings.h"), settings(target))?;
    let stand_in =
        (target.platform == Platform::SimAmd).then_some((HIP_STAND_IN, "libamdhip64.so"));
    for (library, name) in [(SHMEM, SHMEM.file)].into_iter().chain(stand_in) {
        let (original, path) = (original(&library, &source)?, lib.join(name));
        let placed = match chosen {
            Some(_) => replace(&path, &original),
            None => {
                let _ = fs::remove_file(&path);
                std::os::unix::fs::symlink(original, &path)
            }
        };
        placed.map_err(cannot_write(&path))?;
    }
    if write_device_code(target, &lib)? {
        write(&stamp_file, stamp)?;
    }
    Ok(prefix)
}
