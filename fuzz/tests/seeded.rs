//! A short pass of every fuzz target, on seeded bytes and with no instrumented build.

use std::panic::catch_unwind;
use wavebell_test_support::is_full;

/// Tries `count` inputs of up to `longest` bytes, of which one in `share` must get far.
fn pass(property: fn(&[u8]) -> bool, count: u64, longest: usize, share: u64) {
    let count = match () {
        () if cfg!(miri) => 24,
        () if is_full() => 30 * count,
        () => count,
    };
    let gets_far = |seed: &u64| {
        let mut rng = fastrand::Rng::with_seed(*seed);
        // Small bytes make the tags and lengths of messages, and the middle ones text.
        let range = [0..=255, 0..=255, 0..=3, b' '..=b'f'][rng.usize(..4)].clone();
        let bytes: Vec<u8> = (0..rng.usize(..=longest)).map(|_| rng.u8(range.clone())).collect();
        catch_unwind(|| property(&bytes)).unwrap_or_else(|_| panic!("on {}", hex::encode(&bytes)))
    };
    let far = (0..count).filter(gets_far).count() as u64;
    assert!(far >= count / share, "only {far} of {count} inputs got far");
}

macro_rules! passes {
    ($($target:ident: $count:literal of $longest:literal, one in $share:literal;)*) => {$(
        #[test]
        fn $target() {
            pass(wavebell_fuzz::$target, $count, $longest, $share);
        }
    )*};
}

passes! {
    cqe_mlx5: 200_000 of 64, one in 4;
    cqe_bnxt: 200_000 of 64, one in 8;
    cqe_ionic: 200_000 of 64, one in 16;
    poller: 30_000 of 200, one in 20;
    round_trip: 100_000 of 200, one in 4;
    soft_nic: 1_000 of 400, one in 10;
    layouts: 10_000 of 200, one in 10;
    messages: 100_000 of 40, one in 20;
    dump: 10_000 of 300, one in 4;
}

#[test]
fn a_cqe_for_a_receive_that_nobody_posted_is_no_message() {
    for family in 0..3 {
        let (queue, stale_cqe, poll_receives) = ([family, 0, 0, 0], [9, 3, 0, 0, 0, 0], [7, 0]);
        assert!(!wavebell_fuzz::poller(&[&queue[..], &stale_cqe, &poll_receives].concat()));
    }
}
