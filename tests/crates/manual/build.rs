//! Makes each page of the manual the documentation of an item, so that its examples are doctests.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new("../../..").canonicalize()?;
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    let mut pages = vec![root.join("README.md")];
    for page in fs::read_dir(root.join("docs"))? {
        pages.push(page?.path());
    }
    let mut items = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        writeln!(items, "#[doc = include_str!({page:?})] mod {} {{}}", name.to_lowercase())?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), items)?)
}
