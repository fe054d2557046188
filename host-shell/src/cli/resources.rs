//! The registers and the scratch memory of the kernels that `wavebell build` has written.

use super::problem::note;
use regex_lite::Regex;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use wavebell::Family;
use wavebell::build::Arch;

/// An entry point, its registers, and its bytes of scratch memory for each thread.
type Entry = (String, u32, u32);

fn of_code_object(path: &Path) -> Result<Vec<Entry>, String> {
    let file = std::fs::read(path).map_err(|error| error.to_string())?;
    let kernels = wavebell_gfx942::Kernel::all_in(&file).map_err(|error| error.to_string())?;
    Ok(kernels.into_iter().map(|it| (it.name, it.vgprs, it.scratch_bytes)).collect())
}

/// A put's rare wait for room uses the stack on purpose here, so only spills count as scratch.
fn in_ptxas_log(log: &str) -> Vec<Entry> {
    let figures = Regex::new(r"(?s)^(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers");
    let figures = figures.expect("the pattern is valid");
    let entry = |text| {
        let found = figures.captures(text)?;
        Some((found[1].into(), found[3].parse().ok()?, found[2].parse().ok()?))
    };
    log.split("Compiling entry function '").skip(1).filter_map(entry).collect()
}

fn of_ptx(arch: &Arch, path: &Path) -> Result<Vec<Entry>, String> {
    let mut ptxas = Command::new("ptxas");
    ptxas.arg(format!("--gpu-name={arch}")).args(["--verbose", "--output-file=/dev/null"]);
    let ran = ptxas.arg(Path::new(".").join(path)).output();
    let ran = ran.map_err(|why| format!("CUDA's ptxas assigns them, and it did not run: {why}"))?;
    let log = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    if ran.status.success() { Ok(in_ptxas_log(&log)) } else { Err(log.lines().take(1).collect()) }
}

/// Prints the most that each kernel in the file at `path` takes for any NIC family.
pub fn report(arch: &Arch, path: &Path, is_shipped: bool) {
    let is_ptx = path.extension().is_some_and(|extension| extension == "ptx");
    if is_ptx && is_shipped {
        // ptxas takes minutes over those kernels, whose figures are in the manual.
        return;
    }
    let entries = match if is_ptx { of_ptx(arch, path) } else { of_code_object(path) } {
        Ok(entries) => entries,
        Err(why) => return note(format_args!("{arch}: the registers are not known: {why}")),
    };
    let mut kernels = BTreeMap::<_, (u32, u32)>::new();
    for (entry, registers, scratch) in &entries {
        let name = Family::ALL.iter().find_map(|family| entry.strip_suffix(&format!("_{family}")));
        let most = kernels.entry(name.unwrap_or(entry)).or_default();
        *most = (most.0.max(*registers), most.1.max(*scratch));
    }
    for (name, (registers, scratch)) in kernels {
        note(format_args!("{arch}: {name} takes {registers} registers"));
        if scratch != 0 {
            note(format_args!(
                "{arch}: warning: {name} keeps {scratch} bytes a thread in scratch memory, which is \
                 slow; look for an array that a variable indexes, or give it a lower max_threads"
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernels_own_spills_count_and_its_stack_does_not() {
        let log = "ptxas info    : Compiling entry function 'a_mlx5' for 'sm_90'\n\
            ptxas info    : Function properties for a_mlx5\n\
                208 bytes stack frame, 24 bytes spill stores, 32 bytes spill loads\n\
            ptxas info    : Used 64 registers, used 1 barriers\n\
            ptxas info    : Function properties for wait\n\
                0 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads\n";
        assert_eq!(in_ptxas_log(log), [("a_mlx5".into(), 64, 24)]);
    }
}
