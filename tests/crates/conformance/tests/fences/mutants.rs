//! What is taken out or weakened: each fence whole, and each part of gfx942's everywhere at once.

use crate::sites::{self, Site};
use wavebell_gfx942::Weakening::{self, Narrowed, Removed};
use wavebell_gfx942::{Instruction, Scope};

const WRITE_BACK: &str = "buffer_wbl2";
const INVALIDATE: &str = "buffer_inv";
const WAIT: &str = "s_waitcnt";
const BARRIER: &str = "s_barrier";

/// A name, the start of the calls' names, the instruction, and what is done to it.
const PARTS: &[(&str, &str, &str, Weakening)] = &[
    ("the release's write-back", "release", WRITE_BACK, Removed),
    ("the release's sc0", "release", WRITE_BACK, Narrowed),
    ("the release's wait", "release", WAIT, Removed),
    ("the acquire's wait", "acquire", WAIT, Removed),
    ("the acquire's invalidate", "acquire", INVALIDATE, Removed),
    ("the acquire's sc0", "acquire", INVALIDATE, Narrowed),
    ("order_device's wait", "order_device", WAIT, Removed),
    ("order_system's wait", "order_system", WAIT, Removed),
    ("order_doorbell's wait", "order_doorbell", WAIT, Removed),
    ("load_first's wait", "load_first", WAIT, Removed),
    ("sync_block's barrier", "sync_block", BARRIER, Removed),
];

/// A name, and the instruction and the scope of the accesses whose scope is narrowed.
const ACCESSES: &[(&str, &str, Scope)] = &[
    ("a device load's sc1", "global_load_dwordx2", Scope::Agent),
    ("a device store's sc1", "global_store_dword", Scope::Agent),
    ("a system load's sc0", "global_load_dwordx2", Scope::System),
    ("a doorbell record's sc0", "global_store_dword", Scope::System),
    ("a doorbell register's sc0", "global_store_dwordx2", Scope::System),
    ("a head slot's sc0", "global_store_dwordx4", Scope::System),
    ("a system atomic's sc1", "global_atomic_add_x2", Scope::System),
];

enum Choice {
    Whole,
    Part { calls: &'static str, mnemonic: &'static str },
    Access { mnemonic: &'static str, scope: Scope },
}

pub struct Mutant {
    pub name: String,
    /// Its one line, if it has one.
    pub site: Option<Site>,
    pub how: Weakening,
    choice: Choice,
}

impl Mutant {
    /// Whether it changes `instruction`, which comes from the fence at `origin`, or from none.
    pub fn takes(&self, origin: Option<&Site>, instruction: &Instruction) -> bool {
        let found = instruction.mnemonic();
        match self.choice {
            Choice::Whole => {
                origin.is_some_and(|site| site.name == self.name)
                    && [WRITE_BACK, INVALIDATE, WAIT, BARRIER].contains(&found)
            }
            Choice::Part { calls, mnemonic } => {
                found == mnemonic && origin.is_some_and(|site| site.call.starts_with(calls))
            }
            Choice::Access { mnemonic, scope } => {
                found == mnemonic && instruction.scope() == Some(scope)
            }
        }
    }
}

pub fn all() -> Vec<Mutant> {
    let whole = |site: Site| Mutant {
        name: site.name.clone(),
        site: Some(site),
        how: Removed,
        choice: Choice::Whole,
    };
    let everywhere =
        |name: &str, how, choice| Mutant { name: name.into(), site: None, how, choice };
    let parts = PARTS.iter().map(|&(name, calls, mnemonic, how)| {
        everywhere(name, how, Choice::Part { calls, mnemonic })
    });
    let accesses = ACCESSES.iter().map(|&(name, mnemonic, scope)| {
        everywhere(name, Narrowed, Choice::Access { mnemonic, scope })
    });
    // No kernel here is written for these, so nothing could be concluded from taking one out.
    let is_judged = |site: &Site| {
        let others = [
            "compute/",
            "moe/",
            "view_signal",
            "layout/remote",
            "diagnostics",
            "shmem/together with_own_scratch",
        ];
        !others.iter().any(|it| site.name.starts_with(it))
    };
    sites::all().into_iter().filter(is_judged).map(whole).chain(parts).chain(accesses).collect()
}
