//! The C ABI's library for kernels.

use super::bitcode::{self, Form};
use super::toolchain::Toolchain;
use super::{Arch, Carried, Source, cache, code, prepare};
use crate::{Family, Result};
use std::path::{Path, PathBuf};

/// Writes `wavebell-ARCH.bc` and `.ll`, or `.ptx`, in `folder`, and returns their paths. With no
/// `nic`, each call chooses the family at run time.
pub fn device_library(arch: &Arch, nic: Option<Family>, folder: &Path) -> Result<Vec<PathBuf>> {
    let (package, folder_of_crate) = ("wavebell-c-device", "c-abi/device");
    let carried = Carried {
        package,
        folder: folder_of_crate,
        feature: None,
        is_library: true,
        keeps_calls: false,
    };
    library(&Source::carried(carried, nic), arch, &folder.join("wavebell"))
}

/// Writes `STEM-ARCH.bc` and `.ll`, or `.ptx`, and returns their paths.
pub(super) fn library(source: &Source, arch: &Arch, stem: &Path) -> Result<Vec<PathBuf>> {
    let (folder, stem) = (stem.parent().unwrap_or(stem), stem.file_name().unwrap_or_default());
    prepare(folder)?;
    let linked = code(source, arch)?;
    let write = |kind, contents: &[u8]| {
        write(folder, &format!("{}-{arch}.{kind}", stem.display()), contents)
    };
    if !arch.is_amd() {
        return Ok(vec![write("ptx", &linked)?]);
    }
    let toolchain = Toolchain::find(Path::new("."))?;
    let text = bitcode::convert(&linked, Form::Text, &toolchain)?;
    let text = String::from_utf8_lossy(&text);
    let mut lines: Vec<_> = text.lines().filter_map(portable).collect();
    let binary = bitcode::convert(lines.concat().as_bytes(), Form::Bitcode, &toolchain)?;
    // The compiler that reads the text gives it its own.
    lines.retain(|line| !line.starts_with("target datalayout"));
    Ok(vec![write("bc", &binary)?, write("ll", lines.concat().as_bytes())?])
}

/// Writes the file `name` in `folder`, and returns its path.
pub fn write(folder: &Path, name: &str, contents: &[u8]) -> Result<PathBuf> {
    prepare(folder)?;
    let path = folder.join(name);
    cache::write_if_changed(&path, contents).map(|()| path)
}

/// A line of the linked IR as clang must have it, without the hints that LLVM 19 cannot parse.
fn portable(line: &str) -> Option<String> {
    // These lost an argument in LLVM 22.
    if line.contains("@llvm.lifetime.") {
        return None;
    }
    if let Some((group, all)) =
        line.strip_prefix("attributes ").and_then(|rest| rest.split_once('='))
    {
        let words = || all.split_whitespace();
        let target = words().filter(|word| word.starts_with("\"target-"));
        let mut kept: Vec<_> = target.collect();
        if !kept.is_empty() {
            // Only definitions name a target. Rust does not mark one that holds a ballot or a
            // barrier, so clang might give lanes different copies of a call.
            let is_kept = words().any(|word| word == "noinline");
            kept.push(if is_kept { "convergent noinline" } else { "convergent alwaysinline" });
        } else if words().any(|word| word == "convergent") {
            kept.push("convergent");
        }
        return Some(format!("attributes {group}= {{ nounwind {} }}\n", kept.join(" ")));
    }
    let mut line = line.replacen("icmp samesign", "icmp", 1);
    while let Some((before, rest)) = line.split_once(" captures(") {
        line = [before, rest.split_once(')').map_or("", |(_, after)| after)].concat();
    }
    Some(line + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_become_convergent_and_newer_hints_go() {
        let lines = [
            r#"attributes #0 = { nofree "amdgpu-no-heap-ptr" "target-cpu"="gfx942" }"#,
            "attributes #1 = { nocreateundeforpoison memory(none) }",
            "  %2 = icmp samesign ugt i64 %1, 7",
            "  call void @llvm.lifetime.end.p5(ptr addrspace(5) %3)",
            "declare void @f(ptr writeonly captures(none), ptr captures(address_is_null) %1)",
        ];
        let wanted = "attributes #0 = { nounwind \"target-cpu\"=\"gfx942\" convergent alwaysinline }\n\
            attributes #1 = { nounwind  }\n  %2 = icmp ugt i64 %1, 7\n\
            declare void @f(ptr writeonly, ptr %1)\n";
        assert_eq!(lines.into_iter().filter_map(portable).collect::<String>(), wanted);
    }
}
