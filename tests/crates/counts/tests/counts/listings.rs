//! What the built code must look like on every GPU.

use crate::built;
use wavebell_core::Family;
use wavebell_counts::listing::Listing;
use wavebell_sim_tests::toolchain::Toolchain;
use wavebell_test_support::is_full;

const AMD: [&str; 5] = ["gfx942", "gfx950", "gfx90a", "gfx1100", "gfx1201"];

/// Each further GPU takes a build of `core`, so all but the first are for the full suite.
fn chosen<'a>(arches: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    arches.iter().copied().take(if is_full() { arches.len() } else { 1 })
}

/// The stores of one RDMA write: 128 bits for each slot, and on bnxt 64 for the MSN table.
fn expected_stores(family: Family) -> Vec<u32> {
    match family {
        Family::Bnxt => vec![64, 128, 128, 128],
        Family::Ionic => vec![128; 4],
        _ => vec![128; 3],
    }
}

fn check_wqe_write(name: &str, family: Family, branches: Vec<&str>, mut stores: Vec<u32>) {
    stores.sort_unstable();
    assert!(branches.is_empty(), "{name}: {branches:?}");
    assert_eq!(stores, expected_stores(family), "{name}");
}

#[test]
fn slots_are_stored_whole_and_without_branches_on_amd() {
    let Some(tools) = Toolchain::find_or_skip() else { return };
    for arch in chosen(&AMD) {
        let code = built(arch);
        for &family in Family::ALL {
            let listing = tools.disassemble(&code, Some(&format!("probe_wqe_write_{family}")));
            let mnemonics = || listing.iter().map(|(_, text)| text.split(' ').next().unwrap());
            let leaves = |name: &&str| {
                ["branch", "s_swappc", "s_setpc", "s_call"].iter().any(|part| name.contains(part))
            };
            let width = |name| match name {
                "global_store_dwordx4" | "global_store_b128" => 128,
                "global_store_dwordx2" | "global_store_b64" => 64,
                _ => panic!("{arch} {family}: {name}"),
            };
            let stores = mnemonics().filter(|name| name.contains("_store_")).map(width).collect();
            check_wqe_write(
                &format!("{arch} {family}"),
                family,
                mnemonics().filter(leaves).collect(),
                stores,
            );
        }
    }
}

#[test]
fn slots_are_stored_whole_and_without_branches_on_nvidia() {
    for &family in Family::ALL {
        let ptx = crate::shipped_ptx().text_of(&format!("probe_wqe_write_{family}"));
        let (_, from_entry) = ptx.split_once(&format!(".entry probe_wqe_write_{family}(")).unwrap();
        let (body, _) = from_entry.split_once("\n}").unwrap();
        let words = || body.split([' ', '\t', '\n', ';', '{', '}']);
        // A predicate on a store is a branch in all but name.
        let leaves = |word: &&str| ["bra", "call", "@"].iter().any(|start| word.starts_with(start));
        let width = |name: &str| {
            let parts: Vec<_> = name.split('.').collect();
            assert!(!parts.contains(&"local"), "{family}: {name}");
            let lanes =
                parts.iter().find_map(|part| part.strip_prefix('v')?.parse().ok()).unwrap_or(1);
            lanes * parts.last().unwrap()[1..].parse::<u32>().unwrap()
        };
        let stores = words().filter(|word| word.starts_with("st.")).map(width).collect();
        check_wqe_write(
            &format!("sm_90 {family}"),
            family,
            words().filter(leaves).collect(),
            stores,
        );
    }
}

/// These have a `?` in every loop, and spill by the hundred unless the build threads their jumps.
#[test]
fn kernels_that_handle_errors_in_loops_stay_in_registers() {
    for family in Family::ALL {
        for kernel in [
            "allgather",
            "stream_collective",
            "intranode_combine",
            "intranode_dispatch",
            "moe_combine",
            "layout_transfer",
            "stencil",
            "strided_ring",
        ] {
            let listing = Listing::of(crate::shipped(), &format!("{kernel}_{family}"));
            assert_eq!(listing.scratch_accesses, 0, "{kernel} on {family}: {listing:?}");
        }
    }
}

/// A SIMD of gfx942 has 512 vector registers, which up to eight waves share.
#[test]
fn packing_leaves_room_for_all_waves() {
    let listing = Listing::of(crate::shipped(), "layout_transfer_mlx5");
    assert!(listing.vgprs <= 512 / 8, "{listing:?}");
}

/// The write-backs that a store, an atomic or a jump follows before any `s_waitcnt vmcnt(0)` does.
fn unwaited_write_backs(listing: &[(u64, String)]) -> Vec<u64> {
    let waits = |text: &str| text.starts_with("s_waitcnt") && text.contains("vmcnt(0)");
    let goes_on = |text: &str| {
        ["_store_", "_atomic_", "branch", "pc_b64", "s_endpgm"]
            .iter()
            .any(|part| text.contains(part))
    };
    let is_unwaited = |&index: &usize| {
        let mut following = listing[index..].iter().map(|(_, text)| text.as_str());
        listing[index].1.starts_with("buffer_wbl2")
            && !following.find(|text| waits(text) || goes_on(text)).is_some_and(waits)
    };
    (0..listing.len()).filter(is_unwaited).map(|index| listing[index].0).collect()
}

#[test]
fn every_write_back_is_waited_for_before_the_store_that_it_protects() {
    let Some(tools) = Toolchain::find_or_skip() else { return };
    // The other two have no such instruction.
    for arch in chosen(&AMD[..3]) {
        let code = built(arch);
        let mut listing = tools.disassemble(&code, None);
        let unwaited = unwaited_write_backs(&listing);
        assert!(unwaited.is_empty(), "{arch}: at {unwaited:#x?}");
        listing.retain(|(_, text)| !text.starts_with("s_waitcnt"));
        assert!(
            !unwaited_write_backs(&listing).is_empty(),
            "{arch}: the check misses a dropped wait"
        );
    }
}
