//! Dispatch and combine as a library, with routings that the example does not make.

use crate::setups::Setup;
use wavebell::{Error, Fabric, MoeShape, Result, Shape, Symmetric};
use wavebell_core::moe::{Grouped, Tokens};
use wavebell_core::{ErrorKind, Refusal};
use wavebell_kernels::moe::{Args, Moe};

const DISPATCH: u32 = 0b11;

/// Three tokens a rank, each one value, for the top two of four experts.
struct Small {
    args: Args,
    /// Twice as long as the capacity.
    rows: Symmetric<u16>,
    offsets: Symmetric<u32>,
}

impl Small {
    fn new(fabric: &mut Fabric, choices: &[i32], capacity: u32) -> Result<Self> {
        let mut shape = MoeShape::new(3, 1, 4, 2);
        shape.capacity = Some(capacity);
        let (first, mut heap) = (10 * (1 + fabric.rank().0 as u16), fabric.heap());
        let (values, experts) = (heap.alloc::<u16>(4)?, heap.alloc(8)?);
        values.write(0, &[first, first + 1, first + 2])?;
        experts.write(0, choices)?;
        let (rows, offsets) = (heap.alloc::<u16>(2 * u64::from(capacity))?, heap.alloc(5)?);
        let scales = heap.alloc(0)?.sym();
        let grouped = Grouped {
            rows: Tokens { values: rows.sym().cast(), scales },
            counts: heap.alloc(4)?.sym(),
            offsets: offsets.sym(),
        };
        let args = Args {
            exchange: heap.exchange(&shape)?.handle(),
            tokens: Tokens { values: values.sym().cast(), scales },
            experts: experts.sym().part(0, choices.len() as u64).unwrap(),
            grouped,
            ticks: heap.alloc(5)?.sym(),
            rounds: 1,
            ..bytemuck::Zeroable::zeroed()
        };
        Ok(Self { args, rows, offsets })
    }

    fn launch(&self, fabric: &mut Fabric, steps: u32) -> Option<ErrorKind> {
        match fabric.launch(Moe, Shape::new(2, 5), Args { steps, ..self.args }) {
            Err(Error::Kernel(failure)) => Some(failure.error().kind()),
            launched => launched.map(|()| None).unwrap(),
        }
    }
}

fn in_waves() -> Setup {
    Setup { gpu: wavebell::Gpu::cpu_with_waves(4).unwrap(), ..Setup::plain() }
}

#[test]
fn rows_are_grouped_by_expert_then_rank_then_token() {
    let ranks = in_waves().run(2, |fabric| {
        let choices = [[1, 0, -1, 3, 0, 0], [2, 3, 1, -1, -1, -1]][fabric.rank().index()];
        let small = Small::new(fabric, &choices, 6)?;
        assert_eq!(small.launch(fabric, DISPATCH), None);
        Ok((small.offsets.to_vec()?[..3].to_vec(), small.rows.to_vec()?[..6].to_vec()))
    });
    assert_eq!(ranks[0], (vec![0, 3, 5], vec![10, 12, 12, 10, 21, 0]));
    assert_eq!(ranks[1], (vec![0, 1, 3], vec![20, 11, 20, 0, 0, 0]));
}

#[test]
fn a_bad_routing_is_refused_in_every_block_and_stores_no_row() {
    for (choices, why) in [
        (&[0, 1, 0, 1, 0, -1][..], Refusal::OverCapacity),
        (&[-1; 8], Refusal::OverCapacity),
        (&[0, 4], Refusal::NoSuchExpert),
        (&[-2, 0], Refusal::NoSuchExpert),
        (&[0, 1, 2], Refusal::OutOfBounds),
    ] {
        in_waves().run(1, |fabric| {
            let small = Small::new(fabric, choices, 4)?;
            for _ in 0..2 {
                assert_eq!(small.launch(fabric, DISPATCH), Some(ErrorKind::Refused(why)));
            }
            assert_eq!(small.rows.to_vec()?, [0; 8]);
            Ok(())
        });
    }
}

#[test]
fn a_half_out_of_turn_is_refused_and_the_exchange_goes_on() {
    in_waves().run(1, |fabric| {
        let small = Small::new(fabric, &[0, 1], 4)?;
        let refused = Some(ErrorKind::Refused(Refusal::OutOfOrder));
        let outcomes = [0b10, 0b1, 0b1, 0b1000, 0b10].map(|steps| small.launch(fabric, steps));
        assert_eq!(outcomes, [refused, None, refused, refused, None]);
        Ok(())
    });
}
