//! The built kernels on the interpreter, their listings on every GPU, and their work beside MORI's.

mod fences;
mod listings;
mod one_sided;
mod probes;
mod work;

use std::sync::OnceLock;
use wavebell_gfx942::CodeObject;

/// What `wavebell build` writes for `arch`.
fn built(arch: &str) -> Vec<u8> {
    let extension = if arch.starts_with("sm_") { "ptx" } else { "hsaco" };
    std::fs::read(wavebell_test_support::code(arch).join(arch).with_extension(extension)).unwrap()
}

/// The shipped kernels for gfx942.
fn shipped() -> &'static CodeObject {
    static CODE: OnceLock<CodeObject> = OnceLock::new();
    CODE.get_or_init(|| CodeObject::parse(&built("gfx942")).unwrap())
}
