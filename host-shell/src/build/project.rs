//! The cargo project of a GPU build.

use super::cache::{digest, write_if_changed};
use super::carried::{self, CARRIED};
use super::package::Package;
use super::{Origin, Source};
use crate::{Error, Result};
use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};
use toml::{Table, toml};

/// A workspace whose root package is a `cdylib` around the crate with the kernels.
pub(super) struct Project {
    pub folder: PathBuf,
    /// The root package's name.
    pub root: String,
    /// Where cargo is to run: a user's toolchain file and cargo settings hold in their own folder.
    pub home: PathBuf,
    /// Whether it is for another compiler to link, rather than for a GPU to load.
    pub is_library: bool,
    /// The package with the kernels, if it [keeps calls](super::Carried::keeps_calls).
    pub keeps_calls_of: Option<&'static str>,
    /// The package with the kernels, if it is a user's.
    pub users_package: Option<String>,
    files: Vec<(PathBuf, Cow<'static, [u8]>)>,
}

impl Project {
    pub fn new(source: &Source, cache: &Path) -> Result<Self> {
        let (ours, user) = match &source.origin {
            Origin::Ours(ours) => (Some(ours), None),
            Origin::Manifest(manifest) => (None, Some(Package::find(manifest)?)),
        };
        let own_parts = ours.iter().flat_map(|ours| ["Cargo.toml", "device-core", ours.folder]);
        let parts: Vec<_> = ["linker", "targets"].into_iter().chain(own_parts).collect();
        let mut files = carried::files(&CARRIED);
        files.retain(|(path, _)| parts.iter().any(|part| path.starts_with(part)));
        let is_library = ours.is_some_and(|ours| ours.is_library);
        let keeps_calls_of = ours.filter(|ours| ours.keeps_calls).map(|ours| ours.package);
        let features: Vec<_> = ours.iter().filter_map(|ours| ours.feature).collect();
        let has_defaults = features.is_empty();
        let (package, path) = match &user {
            Some(user) => (&*user.name, user.folder.to_string_lossy()),
            None => ours.map(|ours| (ours.package, ours.folder.into())).unwrap_or_default(),
        };
        let (path, core_flags) = (&*path, source.core_flags());
        let settings = core_flags.iter().map(String::as_str).chain([path]).chain(features.clone());
        let settings = settings.map(str::as_bytes);
        let root = format!("gpu_{}", digest(files.iter().map(|file| file.1).chain(settings)));

        let ours: Table = carried::text("Cargo.toml.in").parse().expect("our manifest is valid");
        let mut workspace = ours["workspace"].as_table().cloned().unwrap_or_default();
        workspace.retain(|key, _| !key.ends_with("members"));
        let patches = user.as_ref().map(Package::patches).transpose()?.unwrap_or_default();
        let name = root.as_str();
        let manifest = toml! {
            workspace = workspace
            patch = patches

            [package]
            name = name
            edition = "2024"

            [lib]
            path = "linker/root.rs"
            crate-type = ["cdylib"]

            [dependencies]
            kernels = { package = package, path = path, features = features, default-features = has_defaults }

            [profile.release]
            lto = true
            codegen-units = 1
            panic = "abort"

            [profile.release.package.wavebell-core]
            rustflags = core_flags
        };
        let lock = user.as_ref().and_then(|user| fs::read(user.lock_path()).ok());
        let lock = lock.unwrap_or_else(|| carried::text("Cargo.lock.in").into());
        files.retain(|(path, _)| !path.starts_with("Cargo.toml"));
        let mut files: Vec<_> = files.into_iter().map(|(path, text)| (path, text.into())).collect();
        files.push(("Cargo.toml".into(), manifest.to_string().into_bytes().into()));
        files.push(("Cargo.lock".into(), lock.into()));

        let folder = cache.join(&root);
        fs::create_dir_all(&folder).map_err(Error::file("create", &folder))?;
        let users_package = user.as_ref().map(|user| user.name.clone());
        let home = user.map_or_else(|| folder.clone(), |user| user.folder);
        Ok(Self { folder, root, home, is_library, keeps_calls_of, users_package, files })
    }

    pub fn write(&self) -> Result<()> {
        let mut files = self.files.iter();
        files.try_for_each(|(path, contents)| write_if_changed(&self.folder.join(path), contents))
    }
}
