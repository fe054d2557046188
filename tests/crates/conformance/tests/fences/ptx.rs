//! Takes each fence out of the kernels' PTX in turn, and narrows each scope everywhere at once.

use crate::interpreter::objection;
use crate::sites::{self, Site};
use std::collections::{BTreeSet, HashMap};
use wavebell_ptx::{Ptx, Sm90};
use wavebell_test_support::{built, full, root, succeed, wavebell};

/// A name, and a text with what replaces it.
const NARROWED: &[(&str, &str, &str)] = &[
    ("a system fence's scope", "fence.acq_rel.sys", "fence.acq_rel.gpu"),
    ("a device fence's scope", "fence.acq_rel.gpu", "fence.acq_rel.cta"),
    ("a device load's scope", "ld.relaxed.gpu", "ld.relaxed.cta"),
    ("a system load's scope", "ld.relaxed.sys", "ld.relaxed.gpu"),
    ("a device atomic's scope", "atom.relaxed.gpu", "atom.relaxed.cta"),
];

/// The fences to whose removal it must object. A fence of PTX both acquires and releases, so a
/// neighbour often does the work of another. loom and the gfx942 interpreter judge those.
const OPPOSED: &[&str] = &[
    "halo receive sync_block",
    "halo send_nbi sync_block",
    "queue/access write_doorbell order_doorbell",
    "queue/batch store release_to_nic",
    "queue/poll consume order_system",
    "queue/poll progress load_first",
    "queue/publish store_token order_device",
    "queue/ring store release_to_nic",
    "queue/sharing last_request order_doorbell",
    "queue/sharing ring order_doorbell",
    "scope sync sync_block",
    "shmem/atomic update release_to_nic",
    "shmem/signal apply release_to_nic",
    "shmem/together share sync_block",
    "shmem/transfer fetch acquire_from_nic",
    "shmem/transfer get_bytes acquire_from_nic",
];

fn build() -> String {
    let (folder, mut build) = (built().join("fence-code"), wavebell());
    build.args(["build", "--arch", "sm_90", "--out"]).arg(&folder).arg("--manifest-path");
    succeed(build.arg(root().join("tests/kernels/fences/Cargo.toml")));
    std::fs::read_to_string(folder.join("sm_90.ptx")).unwrap()
}

/// `ptx` without the ordering of the instructions that come from `site`. Each instruction follows
/// a `.loc` for every file that it was inlined through.
fn without(ptx: &str, site: &Site) -> String {
    let numbered = |line| str::strip_prefix(line, "\t.file\t")?.split_once(' ');
    let files: HashMap<_, _> = ptx.lines().filter_map(numbered).collect();
    let (path, number) = (format!("device-core/src/{}\"", site.file), site.line.to_string());
    let (mut weakened, mut is_of_site, mut follows_place) = (String::new(), false, false);
    for line in ptx.split_inclusive('\n') {
        let place = line.strip_prefix("\t.loc\t").map(|it| Vec::from_iter(it.split(' ')));
        if let Some(place) = &place {
            is_of_site &= follows_place;
            is_of_site |= files[place[0]].ends_with(&path) && place[1] == number;
        }
        follows_place = place.is_some();
        if !is_of_site {
            weakened += line;
        } else if !["fence.", "bar.sync", "barrier."].iter().any(|it| line.trim().starts_with(it)) {
            weakened += &line.replace("ld.acquire", "ld.relaxed");
        }
    }
    weakened
}

#[test]
fn the_interpreter_objects_to_a_missing_fence_and_to_a_narrow_scope() {
    if !full() {
        return;
    }
    let ptx = build();
    let object = |text: &str| objection::<Sm90>(&Ptx::parse(text).unwrap(), |_| true);
    assert_eq!(object(&ptx), None, "with every fence in place");

    let removed = sites::all().into_iter().map(|site| (without(&ptx, &site), site.name));
    let narrowed =
        NARROWED.iter().map(|&(name, wide, narrow)| (ptx.replace(wide, narrow), name.into()));
    let mut opposed = BTreeSet::new();
    for (weakened, name) in removed.chain(narrowed).filter(|(weakened, _)| *weakened != ptx) {
        let objection = object(&weakened);
        println!("{name}: {}", objection.as_deref().unwrap_or("NOTHING OBJECTS"));
        opposed.extend(objection.map(|_| name));
    }
    let due = OPPOSED.iter().chain(NARROWED.iter().map(|(name, ..)| name));
    assert_eq!(Vec::from_iter(due.filter(|name| !opposed.contains(**name))), [&""; 0]);
}
