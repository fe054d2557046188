//! ionic completion queue entries (`ionic_v1_cqe` in `ionic_fw.h`, and `ionic_verbs.c`).

use crate::nic::{Completion, CqeBytes, Entry, NonCompletion, Side};
use crate::{QpNumber, Status};
use zerocopy::big_endian::U32;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, transmute};

const RECEIVE: u8 = 1;
/// The peer has acknowledged sends.
const MSN: u8 = 2;
/// The NIC has made local progress.
const NPG: u8 = 3;
const INDICATION: u8 = 4;

const COLOUR: u8 = 0x1;
const ERROR: u8 = 0x2;

const SEND_WITH_IMMEDIATE: u8 = 2;
const WRITE_WITH_IMMEDIATE: u8 = 3;

#[derive(FromBytes)]
#[repr(C)]
struct Cqe {
    receive_index: U16,
    _timestamp: U16,
    /// One past the send that ended.
    msn: U32,
    receive_op: u8,
    _source: [u8; 7],
    npg_index: U16,
    _vlan: U16,
    receive_immediate: U32,
    status_or_len: U32,
    qp_kind_flags: U32,
}
assert_layout!(
    Cqe, 32, msn @ 4, receive_op @ 8, npg_index @ 16, receive_immediate @ 20, status_or_len @ 24,
    qp_kind_flags @ 28
);

/// The colour is set on the first lap.
#[inline(always)]
pub fn is_ready(last_word: u64, odd_lap: bool) -> bool {
    (last_word.to_ne_bytes()[7] & COLOUR != 0) != odd_lap
}

/// The status of an entry whose error flag is set. Code 0 is an error then too.
#[inline(always)]
fn failure(code: u32) -> Status {
    match code {
        1 => Status::LocLenErr,
        2 => Status::LocQpOpErr,
        3 => Status::LocProtErr,
        4 => Status::WrFlushErr,
        5 => Status::MwBindErr,
        6 => Status::BadRespErr,
        7 => Status::LocAccessErr,
        8 => Status::RemInvReqErr,
        9 => Status::RemAccessErr,
        10 => Status::RemOpErr,
        11 => Status::RetryExcErr,
        12 => Status::RnrRetryExcErr,
        _ => Status::GeneralErr,
    }
}

#[inline(always)]
pub fn decode(bytes: &CqeBytes) -> Entry {
    let cqe: Cqe = transmute!(*bytes);
    let flags = cqe.qp_kind_flags.get() as u8;
    let good = flags & ERROR == 0;
    let word = cqe.status_or_len.get();
    let (status, syndrome) = if good { (Status::Success, 0) } else { (failure(word), word) };
    let ended = |side, counter| Completion {
        qp: Some(QpNumber(cqe.qp_kind_flags.get() >> 8)),
        ..Completion::new(side, status, syndrome, counter)
    };
    // A flush of these kinds names no request.
    let indexed = |side, index: U16| Completion {
        counter: (status != Status::WrFlushErr).then_some(index.get().into()),
        ..ended(side, 0)
    };
    let op = cqe.receive_op & 0x1f;
    Entry::Completion(match flags >> 5 {
        RECEIVE => Completion {
            byte_len: good.then_some(word),
            immediate: (good & matches!(op, SEND_WITH_IMMEDIATE | WRITE_WITH_IMMEDIATE))
                .then_some(cqe.receive_immediate.get()),
            written: good & (op == WRITE_WITH_IMMEDIATE),
            ..indexed(Side::Receive, cqe.receive_index)
        },
        MSN => Completion { counts_past: true, ..ended(Side::Send, cqe.msn.get()) },
        NPG if good => return Entry::Other(NonCompletion::LocalProgress),
        NPG => indexed(Side::Send, cqe.npg_index),
        INDICATION => return Entry::Other(NonCompletion::Ignored(INDICATION)),
        kind => return Entry::Other(NonCompletion::Unknown(kind)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nic::testing::cqe;

    #[test]
    fn only_msn_entries_acknowledge_sends() {
        let Entry::Completion(sent) = decode(&cqe(0x105 << 64, 0x00000741)) else {
            panic!("an msn entry is a completion");
        };
        assert_eq!(
            (sent.status, sent.counter, sent.counts_past),
            (Status::Success, Some(0x105), true)
        );
        assert_eq!(decode(&cqe(0, 0x00000761)), Entry::Other(NonCompletion::LocalProgress));
    }

    #[test]
    fn the_error_flag_with_code_0_is_an_error() {
        let entry = decode(&cqe(0, 0x00000743));
        assert!(matches!(entry, Entry::Completion(c) if c.status == Status::GeneralErr));
    }
}
