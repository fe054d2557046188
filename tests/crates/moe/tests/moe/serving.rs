//! What goes wrong while a model is served: bad ids, bad calls, and ranks that stop.

use crate::calls::shape;
use std::time::Duration;
use wavebell::moe::{BufferOptions, Layout, MoeBuffer, Phases, Reduce};
use wavebell::{Error, ErrorKind, Rank, Refusal, Result, Shape};
use wavebell_moe_tests::batch::Batch;
use wavebell_moe_tests::job::Setup;

fn kernel_error(result: Result<()>) -> wavebell_core::Error {
    match result {
        Err(Error::Kernel(failure)) => failure.error(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_bad_id_names_its_token_and_the_next_round_works() {
    for (layout, bad) in [(Layout::Packed, 13), (Layout::Padded, -2), (Layout::Rank, 1 << 40 | 20)]
    {
        Setup::new(4, 2).run(|context| {
            let shape = shape(9, layout, Reduce::Ordered);
            let buffer = MoeBuffer::new(context, &shape, &BufferOptions::default())?;
            let mut batch = Batch::new(context, &buffer, shape)?;
            let good = std::mem::replace(&mut batch.ids[2][3 * 7 + 1], bad);
            batch.dispatch(&batch.load()?, Phases::Both)?;
            if context.rank() == Rank(2) {
                let waited = context.wait();
                let message = waited.as_ref().unwrap_err().to_string();
                assert!(message.contains("token 7: refused: there is no such expert"), "{message}");
                assert_eq!(kernel_error(waited).token(), Some(7));
            }
            batch.play_experts()?;
            batch.combine(&batch.combination()?, Phases::Both)?;
            batch.check_sums(true)?;
            batch.ids[2][3 * 7 + 1] = good;
            batch.round()
        });
    }
}

#[test]
fn an_id_is_bad_if_only_its_low_half_is_an_expert() {
    Setup::new(1, 1).run(|context| {
        let shape = shape(2, Layout::Packed, Reduce::Ordered);
        let buffer = MoeBuffer::new(context, &shape, &BufferOptions::default())?;
        let mut batch = Batch::new(context, &buffer, shape)?;
        batch.ids[0][4] += 1 << 32;
        batch.dispatch(&batch.load()?, Phases::Both)?;
        assert_eq!(kernel_error(context.wait()).token(), Some(1));
        Ok(())
    });
}

#[test]
fn a_call_that_cannot_work_is_refused_before_its_launch_and_the_buffer_goes_on() {
    Setup::new(2, 1).run(|context| {
        let (small, options) =
            (shape(4, Layout::Packed, Reduce::Ordered), BufferOptions::default());
        let (buffer, other) = (
            MoeBuffer::new(context, &small, &options)?,
            MoeBuffer::new(context, &small, &options)?,
        );
        let batch = Batch::new(context, &buffer, small)?;
        let streamed = Batch::new(context, &buffer, shape(40, Layout::Packed, Reduce::Ordered))?;
        let (call, long) = (batch.load()?, streamed.load()?);
        let (mut too_many, mut no_tokens) = (call, call);
        (too_many.ids, no_tokens.tokens) = (long.ids, Default::default());
        let one = Shape::new(1, 1);
        for (refused, words) in [
            (batch.dispatch(&too_many, Phases::Both), "more tokens than the shape has"),
            (batch.dispatch(&no_tokens, Phases::Both), "not of as many tokens"),
            (streamed.dispatch(&long, Phases::Send), "cannot be split"),
            (other.dispatch(context, &call, Phases::Both, one, None), "another buffer"),
            (
                buffer.dispatch(context, &call, Phases::Both, one.independent(), None),
                "not independent",
            ),
            (buffer.plan(&wavebell::MoeShape::new(1, 1 << 20, 4, 2)).map(drop), "needs at least"),
            (buffer.mask(context, Rank(1)), "made without"),
        ] {
            let message = refused.unwrap_err().to_string();
            assert!(message.contains(words), "{message}");
        }
        batch.combine(&batch.combination()?, Phases::Both)?;
        assert_eq!(kernel_error(context.wait()).kind(), ErrorKind::Refused(Refusal::OutOfOrder));
        batch.round()
    });
}

/// It repeats, since only now and then does a block start after another has found the difference.
#[test]
fn ranks_that_disagree_on_a_call_name_each_other() {
    for hosts in [1, 2].repeat(20) {
        Setup::new(2, hosts).run(|context| {
            let shapes =
                [Layout::Packed, Layout::Padded].map(|layout| shape(4, layout, Reduce::Ordered));
            let buffer = MoeBuffer::new(context, &shapes[0], &BufferOptions::default())?;
            let batches = [
                Batch::new(context, &buffer, shapes[0])?,
                Batch::new(context, &buffer, shapes[1])?,
            ];
            let batch = &batches[context.rank().index()];
            batch.dispatch(&batch.load()?, Phases::Both)?;
            let error = kernel_error(context.wait());
            assert_eq!(error.kind(), ErrorKind::Refused(Refusal::ShapesDiffer));
            assert_eq!(error.peer(), Some(Rank(1 - context.rank().0)));
            Ok(())
        });
    }
}

#[test]
fn a_third_call_in_flight_or_too_many_rows_fail_the_buffer() {
    for (capacity, sends, why) in
        [(None, 3, Refusal::OutOfOrder), (Some(5), 1, Refusal::OverCapacity)]
    {
        Setup::new(1, 1).run(|context| {
            let mut shape = shape(4, Layout::Packed, Reduce::Ordered);
            shape.capacity = capacity;
            let buffer = MoeBuffer::new(context, &shape, &BufferOptions::default())?;
            let batch = Batch::new(context, &buffer, shape)?;
            (0..sends).try_for_each(|_| batch.dispatch(&batch.load()?, Phases::Send))?;
            for phases in [Phases::Receive, Phases::Both] {
                batch.dispatch(&batch.load()?, phases)?;
                assert_eq!(kernel_error(context.wait()).kind(), ErrorKind::Refused(why));
            }
            Ok(())
        });
    }
}

/// Rank 1 stops before a dispatch or before its combine, and wakes once the others have moved on.
#[test]
fn a_rank_that_times_out_is_masked_and_its_late_writes_harm_nobody() {
    for (layout, hosts, stops_in_combine) in [
        (Layout::Padded, 4, false),
        (Layout::Rank, 2, true),
        (Layout::Packed, 1, false),
        (Layout::Packed, 4, true),
    ] {
        let mut setup = Setup::new(4, hosts);
        (setup.config.timeout, setup.config.abort_on_rank_failure) =
            (Duration::from_secs(2), Some(false));
        setup.run(|context| {
            let (mut options, shape) =
                (BufferOptions::default(), shape(9, layout, Reduce::Ordered));
            options.masking = true;
            let buffer = MoeBuffer::new(context, &shape, &options)?;
            let (mut batch, is_late) =
                (Batch::new(context, &buffer, shape)?, context.rank() == Rank(1));
            let (meet, ids) = (|| context.job().barrier(), batch.ids.clone());
            meet()?;
            batch.round()?;
            if stops_in_combine {
                batch.dispatch(&batch.load()?, Phases::Both)?;
                batch.play_experts()?;
            }
            meet()?;
            if is_late {
                meet()?;
                match stops_in_combine {
                    true => batch.combine(&batch.combination()?, Phases::Send)?,
                    false => batch.dispatch(&batch.load()?, Phases::Send)?,
                }
                buffer.wait(context)?;
                context.counts();
                return Ok(meet()?);
            }
            if stops_in_combine {
                batch.combine(&batch.combination()?, Phases::Both)?;
                batch.check_sums(true)?;
            }
            batch.ids = ids;
            batch.ids[1].clear();
            // After four steps the slot that the late rank writes to is in use again.
            batch.seed = 1;
            batch.round()?;
            assert_eq!(buffer.masked_ranks()?, [Rank(1)]);
            let dispatch = batch.load()?;
            batch.dispatch(&dispatch, Phases::Both)?;
            if !stops_in_combine {
                batch.dispatch(&dispatch, Phases::Both)?;
                batch.dispatch(&dispatch, Phases::Send)?;
                meet().and_then(|()| meet())?;
                batch.dispatch(&dispatch, Phases::Receive)?;
            }
            batch.play_experts()?;
            let combine = batch.combination()?;
            batch.combine(&combine, Phases::Send)?;
            if stops_in_combine {
                buffer.wait(context)?;
                context.counts();
                meet().and_then(|()| meet())?;
            }
            batch.combine(&combine, Phases::Receive)?;
            batch.check_sums(true)
        });
    }
}

#[test]
fn a_rank_that_the_host_masks_is_not_waited_for() {
    let mut setup = Setup::new(3, 3);
    setup.config.abort_on_rank_failure = Some(false);
    setup.run(|context| {
        let (mut options, shape) =
            (BufferOptions::default(), shape(9, Layout::Padded, Reduce::Early));
        options.masking = true;
        let buffer = MoeBuffer::new(context, &shape, &options)?;
        let mut batch = Batch::new(context, &buffer, shape)?;
        if context.rank() == Rank(2) {
            return Ok(());
        }
        buffer.mask(context, Rank(2))?;
        batch.ids[2].clear();
        batch.round()
    });
}
