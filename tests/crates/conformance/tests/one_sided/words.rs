//! Pointers, waits that name no peer, float atomics, and giving up.

use crate::setups::{Setup, in_every_setup};
use wavebell::{Error, Rank, Shape};
use wavebell_core::ErrorKind;
use wavebell_one_sided_kernel::words::*;

in_every_setup!(words_are_named_by_pointers_and_waited_for, an_abort_ends_another_blocks_wait);

fn words_are_named_by_pointers_and_waited_for(setup: &Setup) {
    setup.run(3, |fabric| {
        let (me, mut heap) = (u64::from(fabric.rank().0), fabric.heap());
        let (words, sum) = (heap.alloc(4)?.sym(), heap.alloc(1)?);
        let (pair, results) = (heap.alloc(1)?, heap.alloc(5)?);
        pair.write(0, &[[me, !me]])?;
        fabric.job().barrier()?;
        let args = Args { words, sum: sum.sym(), pair: pair.sym(), results: results.sym() };
        fabric.launch(Words, Shape::new(1, 1), args)?;
        fabric.job().barrier()?;
        let next = (me + 1) % 3;
        assert_eq!(results.to_vec()?, [1, 0b1010, 1, next, !next]);
        assert_eq!(sum.to_vec()?, [if fabric.rank() == Rank(0) { 0.75 } else { 0.0 }]);
        Ok(())
    });
}

fn an_abort_ends_another_blocks_wait(setup: &Setup) {
    let mut setup = setup.clone();
    setup.config.timeout = std::time::Duration::from_secs(100_000);
    setup.run(1, |fabric| {
        let word = fabric.heap().alloc(1)?.sym();
        match fabric.launch(GiveUp, Shape::new(2, 1), word) {
            Err(Error::Kernel(failure)) => assert_eq!(failure.error().kind(), ErrorKind::Custom(7)),
            other => panic!("{other:?}"),
        }
        Ok(())
    });
}
