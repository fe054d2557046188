//! The library's source, which the command carries so that it can write it out with no checkout.

use include_dir::{Dir, DirEntry, include_dir};
use std::path::{Path, PathBuf};
use std::{fs, io};
use wavebell::build::carried::{self, CARRIED};

static HOST_SOURCE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");
/// Links to the files that neither `src/` nor `carried/` has, in the same form as in `carried/`.
static VENDORED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/vendored");
pub const C_HEADER: &[u8] = include_bytes!("../../vendored/c-abi/include/wavebell.h");

/// All of that source, with the paths that the repository has below `host-shell/src` or its root.
pub fn files() -> impl Iterator<Item = (PathBuf, &'static [u8])> {
    [&CARRIED, &VENDORED, &HOST_SOURCE].into_iter().flat_map(carried::files)
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, contents)
}

/// Makes the links of `carried/` again, in a copy of the repository at `root`.
fn link(root: &Path, folder: &Dir<'_>) -> io::Result<()> {
    let place = Path::new("host-shell/carried");
    fs::create_dir_all(root.join(place).join(folder.path()))?;
    folder.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(package) if package.contains(package.path().join("Cargo.toml.in")) => {
            link(root, package)
        }
        _ => {
            let link = place.join(entry.path());
            let up: PathBuf = link.iter().skip(1).map(|_| "..").collect();
            std::os::unix::fs::symlink(up.join(carried::original(entry.path())), root.join(link))
        }
    })
}

/// Writes the library's source, as the repository has it, but for the command and the tests.
/// Its workspace has `member`.
pub fn vendor(root: &Path, member: &str) -> io::Result<()> {
    for (path, contents) in [&CARRIED, &VENDORED].into_iter().flat_map(carried::files) {
        write(&root.join(path), contents)?;
    }
    for (path, contents) in carried::files(&HOST_SOURCE) {
        if !path.starts_with("cli") && path != Path::new("main.rs") {
            write(&root.join("host-shell/src").join(path), contents)?;
        }
    }
    let edit = |path, change: &dyn Fn(&mut toml::Table)| {
        let mut manifest =
            fs::read_to_string(root.join(path))?.parse().map_err(io::Error::other)?;
        change(&mut manifest);
        write(&root.join(path), manifest.to_string())
    };
    edit("host-shell/Cargo.toml", &|manifest| drop(manifest.remove("bin")))?;
    edit("Cargo.toml", &|manifest| {
        manifest.retain(|key, _| key == "workspace");
        manifest["workspace"]["members"] = vec![member].into();
        manifest["workspace"]["default-members"] = vec![member].into();
    })?;
    link(root, &CARRIED)
}
