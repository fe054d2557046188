//! What a one-sided put costs on top of a queue's.

use crate::{built, shipped};
use wavebell_core::Family;
use wavebell_counts::header::{self, Header};
use wavebell_counts::measure::checked_put;
use wavebell_counts::nic::Geometry;
use wavebell_counts::ours::{OneSided, Wavebell};
use wavebell_sim_tests::toolchain::Toolchain;

#[test]
fn a_one_sided_put_posts_the_same_in_50_more_instructions_and_no_more_fences() {
    for (&family, threads) in Family::ALL.iter().flat_map(|family| [(family, 1), (family, 64)]) {
        let geometry = Geometry::roomy(family);
        let queue = checked_put::<Wavebell>(shipped(), geometry, threads, 1, 0).unwrap();
        let ours = checked_put::<OneSided>(shipped(), geometry, threads, 1, 0).unwrap();
        assert!(
            ours.instructions <= queue.instructions + 50,
            "{family}: {ours:?} beside {queue:?}"
        );
        assert!(ours.write_backs <= queue.write_backs && ours.invalidates <= queue.invalidates);
    }
}

#[test]
fn a_one_sided_put_uses_no_scratch_memory_and_no_lds() {
    let Some(tools) = Toolchain::find_or_skip() else { return };
    let code = built("gfx942");
    for family in Family::ALL {
        let listing = tools.disassemble(&code, Some(&format!("probe_one_sided_put_{family}")));
        let starts = ["scratch_", "ds_read", "ds_write"];
        let uses = listing.iter().filter(|(_, text)| starts.iter().any(|it| text.starts_with(it)));
        assert_eq!((listing.is_empty(), uses.count()), (false, 0), "{family}");
    }
}

#[test]
fn a_put_through_rocshmems_header_takes_15_percent_more_and_twenty_spill_nothing() {
    let Some(code) = header::compile_or_skip(&["--nic=mlx5"]) else { return };
    for threads in [1, 64] {
        let geometry = Geometry::roomy(Family::Mlx5);
        let own = checked_put::<OneSided>(shipped(), geometry, threads, 1, 0).unwrap();
        let theirs = checked_put::<Header>(&code, geometry, threads, 1, 0).unwrap();
        eprintln!(
            "{threads} lanes: {} instructions beside {}",
            theirs.instructions, own.instructions
        );
        assert!(100 * theirs.instructions <= 115 * own.instructions, "{theirs:?} beside {own:?}");
        assert!(theirs.write_backs <= own.write_backs && theirs.invalidates <= own.invalidates);
    }
    let twenty = code.instructions_of("twenty_puts").unwrap();
    assert!(twenty.iter().all(|it| !it.mnemonic().starts_with("scratch_")));
}
