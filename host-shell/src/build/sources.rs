//! The cargo project of a GPU build. The shipped kernels' source is carried in the binary.

use super::target::SETTINGS_TEXT;
use super::{Source, digest, write_if_changed};
use crate::{Error, Result};
use include_dir::{Dir, include_dir};
use std::fs;
use std::path::{Path, PathBuf};
use toml::{Table, toml};

pub(super) static LINKER: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../linker");
static CORE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../device-core");
static KERNELS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../kernels");
const WORKSPACE: &str = include_str!("../../../Cargo.toml");
const LOCK: &str = include_str!("../../../Cargo.lock");

/// A workspace whose root package is a `cdylib` around the crate with the kernels.
pub(super) struct Project {
    pub folder: PathBuf,
    /// The root package's name.
    pub root: String,
    files: Vec<(PathBuf, Vec<u8>)>,
}

fn collect(dir: &Dir<'_>, under: &Path, files: &mut Vec<(PathBuf, Vec<u8>)>) {
    files.extend(dir.files().map(|file| (under.join(file.path()), file.contents().to_vec())));
    dir.dirs().for_each(|dir| collect(dir, under, files));
}

/// The package of a user's manifest, its folder, and the lock file that covers it.
fn read_manifest(manifest: &Path) -> Result<(String, PathBuf, Vec<u8>)> {
    let unreadable = || Error::bad_file("read the manifest", manifest);
    let text = fs::read_to_string(manifest).map_err(unreadable())?;
    let refuse =
        |why: &str| Error::setting("manifest-path", format!("{}: {why}", manifest.display()));
    let table: Table = text.parse().map_err(|error: toml::de::Error| refuse(error.message()))?;
    let name = table.get("package").and_then(|package| package.get("name")?.as_str());
    let name = name.ok_or_else(|| refuse("it names no package"))?;
    let mut folder = manifest.canonicalize().map_err(unreadable())?;
    folder.pop();
    let lock = folder.ancestors().find_map(|folder| fs::read(folder.join("Cargo.lock")).ok());
    Ok((name.into(), folder, lock.unwrap_or_else(|| LOCK.into())))
}

impl Project {
    pub fn new(source: &Source, cache: &Path) -> Result<Self> {
        let mut files = Vec::new();
        collect(&LINKER, Path::new("linker"), &mut files);
        let ours: Table = WORKSPACE.parse().expect("the workspace's own manifest is valid");
        let mut workspace = ours["workspace"].as_table().cloned().unwrap_or_default();
        workspace.retain(|key, _| !key.ends_with("members"));

        let (package, path, lock, identity) = match source {
            Source::Shipped => {
                collect(&CORE, Path::new("device-core"), &mut files);
                collect(&KERNELS, Path::new("kernels"), &mut files);
                let contents = files.iter().map(|(_, contents)| contents.as_slice());
                let identity = digest(contents.chain([SETTINGS_TEXT.as_bytes()]));
                ("wavebell-kernels".into(), "kernels".into(), LOCK.into(), identity)
            }
            Source::Manifest(manifest) => {
                let (package, folder, lock) = read_manifest(manifest)?;
                let identity = digest([folder.as_os_str().as_encoded_bytes()]);
                (package, folder.to_string_lossy().into_owned(), lock, identity)
            }
        };
        let root = format!("gpu_{identity}");
        let name = root.as_str();
        let manifest = toml! {
            workspace = workspace

            [package]
            name = name
            edition = "2024"

            [lib]
            path = "linker/root.rs"
            crate-type = ["cdylib"]

            [dependencies]
            kernels = { package = package, path = path }

            [profile.release]
            lto = true
            codegen-units = 1
            panic = "abort"
        };
        files.push(("Cargo.toml".into(), manifest.to_string().into()));
        files.push(("Cargo.lock".into(), lock));
        let folder = cache.join(&root);
        fs::create_dir_all(&folder).map_err(Error::file("create", &folder))?;
        Ok(Self { folder, root, files })
    }

    pub fn write(&self) -> Result<()> {
        let write = |(path, contents): &(PathBuf, Vec<u8>)| {
            write_if_changed(&self.folder.join(path), contents)
        };
        self.files.iter().try_for_each(write)
    }
}
