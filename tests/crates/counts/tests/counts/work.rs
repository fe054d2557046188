//! The limits on a put's work on gfx942. They are counts, not times.

use crate::shipped;
use wavebell_core::Family;
use wavebell_counts::listing::Listing;
use wavebell_counts::measure::Figures;
use wavebell_counts::mori::{self, Cco, Mori};
use wavebell_counts::ours::{OneSided, Wavebell};

/// Each family, with its entry of `limits`.
fn families<T>(limits: [T; 3]) -> impl Iterator<Item = (Family, T)> {
    [Family::Mlx5, Family::Bnxt, Family::Ionic].into_iter().zip(limits)
}

#[test]
fn a_wqe_write_is_short() {
    let code = shipped();
    for (family, instructions) in families([43, 70, 55]) {
        let listing = Listing::of(code, &format!("probe_wqe_write_{family}"));
        assert!(listing.instructions <= instructions, "{family}: {listing:?}");
    }
}

#[test]
fn a_put_has_few_registers_and_fences_and_no_scratch_memory() {
    let code = shipped();
    for (family, vgprs) in families([33, 46, 43]) {
        let put = Listing::of(code, &format!("probe_put_{family}"));
        assert!(
            put.vgprs <= vgprs && put.write_backs <= 3 && put.invalidates <= 2,
            "{family}: {put:?}"
        );
        assert_eq!((put.scratch_bytes, put.flat_stores), (0, 0), "{family}: {put:?}");
    }
}

#[test]
fn an_uncontended_put_is_short_and_so_is_its_call_site() {
    let [put, one_sided] = [Figures::of::<Wavebell>, Figures::of::<OneSided>]
        .map(|of| of(shipped(), Family::Mlx5).unwrap());
    assert!(put.alone.instructions <= 170 && put.second_put.unwrap() <= 300, "{put:#?}");
    assert!(one_sided.alone.instructions <= 210, "{one_sided:#?}");
}

#[test]
fn an_uncontended_put_executes_few_fences_and_round_trips() {
    let code = shipped();
    for (family, round_trips) in families([4, 5, 4]) {
        let figures = Figures::of::<Wavebell>(code, family).unwrap();
        for counts in [figures.alone, figures.full_wave] {
            assert!(counts.write_backs <= 2 && counts.invalidates <= 1, "{family}: {counts:?}");
            assert!(
                counts.round_trips_before_watched_store.unwrap().vector <= round_trips,
                "{family}: {counts:?}"
            );
        }
    }
}

#[test]
fn a_put_does_less_than_moris_alone_and_on_a_shared_queue() {
    let Some(mori) = mori::compile_or_skip() else { return };
    let code = shipped();
    let work = |figures: &Figures| {
        let Figures { alone, round_trips, contended, .. } = figures;
        let counts = [
            alone.instructions,
            alone.write_backs,
            alone.invalidates,
            round_trips.vector,
            round_trips.with_scalar,
        ];
        let shared = contended.iter().flat_map(|it| [it.write_backs, it.invalidates]);
        Vec::from_iter(counts.into_iter().map(|count| count as f64).chain(shared))
    };
    for &family in Family::ALL {
        let ours = Figures::of::<Wavebell>(code, family).unwrap();
        ours.contended.as_ref().unwrap();
        for of in [Figures::of::<Mori>, Figures::of::<Cco>] {
            let theirs = of(&mori, family).unwrap();
            let less =
                work(&ours).into_iter().zip(work(&theirs)).all(|(ours, theirs)| ours < theirs);
            assert!(less, "{family}\nwavebell: {ours:#?}\nMORI: {theirs:#?}");
        }
    }
}

#[test]
fn the_readme_prints_the_counts_as_they_are() {
    let Some(mori) = mori::compile_or_skip() else { return };
    let families = [Family::Mlx5, Family::Bnxt, Family::Ionic];
    let ours = families.map(|family| Figures::of::<Wavebell>(shipped(), family).unwrap());
    let theirs = families.map(|family| Figures::of::<Mori>(&mori, family).unwrap());
    type Count = fn(&Figures) -> String;
    let rows: [(&str, Count); 3] = [
        ("Memory round trips before the doorbell", |it| it.round_trips.vector.to_string()),
        ("Cache write-backs and invalidates", |it| {
            (it.alone.write_backs + it.alone.invalidates).to_string()
        }),
        ("Instructions executed", |it| it.alone.instructions.to_string()),
    ];
    let table = rows.map(|(title, count)| {
        let [ours, theirs] = [&ours, &theirs].map(|all| all.each_ref().map(count).join(" / "));
        format!("| {title} | {ours} | {theirs} |\n")
    });
    let readme = std::fs::read_to_string(wavebell_test_support::root().join("README.md")).unwrap();
    assert!(readme.contains(&table.concat()), "the README should have:\n{}", table.concat());
}
