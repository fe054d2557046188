//! A user's package of kernels, and what a build takes over from its workspace.

use super::toolchain;
use crate::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use toml::Table;

pub(super) struct Package {
    pub name: String,
    pub folder: PathBuf,
    /// The root of its workspace.
    workspace: PathBuf,
}

/// The part of what `cargo metadata` prints that is used.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Member>,
    workspace_root: PathBuf,
    metadata: Value,
}

#[derive(Deserialize)]
struct Member {
    name: String,
    manifest_path: PathBuf,
    targets: Vec<Target>,
    metadata: Value,
}

#[derive(Deserialize)]
pub(super) struct Target {
    kind: Vec<String>,
    pub src_path: PathBuf,
}

impl Target {
    pub fn is_library(&self) -> bool {
        self.kind.iter().any(|kind| kind == "lib" || kind == "rlib")
    }
}

fn refuse(manifest: &Path, why: impl Display) -> Error {
    Error::setting("manifest-path", format!("{}: {why}", manifest.display()))
}

/// The manifest that `path` is or holds, and what cargo says of its workspace.
fn describe(path: &Path) -> Result<(PathBuf, Metadata)> {
    let path = if path.is_dir() { path.join("Cargo.toml") } else { path.into() };
    let manifest = path.canonicalize().map_err(Error::bad_file("read the manifest", &path))?;
    let mut cargo = toolchain::cargo(manifest.parent().unwrap_or(&manifest));
    cargo.args(["metadata", "--no-deps", "--format-version=1", "--manifest-path"]).arg(&manifest);
    let answer = cargo.output().map_err(toolchain::no_rust)?;
    if !answer.status.success() {
        let log = String::from_utf8_lossy(&answer.stderr);
        return Err(refuse(&path, log.trim().trim_start_matches("error: ")));
    }
    let metadata = serde_json::from_slice(&answer.stdout).map_err(|why| refuse(&path, why))?;
    Ok((manifest, metadata))
}

impl Metadata {
    fn member(&self, manifest: &Path) -> Option<&Member> {
        self.packages.iter().find(|member| member.manifest_path == manifest)
    }
}

impl Package {
    /// The package at `path`, or the one that its `metadata.wavebell.kernels` names.
    pub fn find(path: &Path) -> Result<Self> {
        let (mut manifest, mut workspace) = describe(path)?;
        let extra = workspace.member(&manifest).map_or(&workspace.metadata, |own| &own.metadata);
        if let Some(kernels) = extra["wavebell"]["kernels"].as_str() {
            (manifest, workspace) = describe(&manifest.with_file_name(kernels))?;
        }
        let has_library = |member: &&Member| member.targets.iter().any(Target::is_library);
        let Some(member) = workspace.member(&manifest).filter(has_library) else {
            let why = "it is no library; give the Cargo.toml of the no_std crate with the kernels";
            return Err(refuse(&manifest, why));
        };
        manifest.pop();
        Ok(Self {
            name: member.name.clone(),
            folder: manifest,
            workspace: workspace.workspace_root,
        })
    }

    pub fn lock_path(&self) -> PathBuf {
        self.workspace.join("Cargo.lock")
    }

    /// The workspace's `[patch]` tables, with paths that hold anywhere.
    pub fn patches(&self) -> Result<Table> {
        let path = self.workspace.join("Cargo.toml");
        let text = fs::read_to_string(&path).map_err(Error::bad_file("read", &path))?;
        let mut manifest: Table = text.parse().map_err(|why| refuse(&path, why))?;
        let Some(toml::Value::Table(mut patches)) = manifest.remove("patch") else {
            return Ok(Table::new());
        };
        let registries = patches.iter_mut().filter_map(|(_, crates)| crates.as_table_mut());
        for (_, patch) in registries.flatten() {
            if let Some(toml::Value::String(path)) = patch.get_mut("path") {
                *path = self.workspace.join(&path).to_string_lossy().into_owned();
            }
        }
        Ok(patches)
    }
}
