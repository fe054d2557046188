//! mlx5 completion queue entries (`mlx5_cqe64` and `mlx5_err_cqe` in `mlx5dv.h`, and `cq.c`).

use crate::nic::{Completion, CqeBytes, Entry, NonCompletion, Side};
use crate::{QpNumber, Status};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, transmute};

const REQUEST: u8 = 0;
const WRITE_WITH_IMMEDIATE: u8 = 1;
const SEND_WITH_IMMEDIATE: u8 = 3;
const SEND_WITH_INVALIDATE: u8 = 4;
const RESIZE: u8 = 5;
const REQUEST_ERROR: u8 = 13;
const RESPONSE_ERROR: u8 = 14;
const INVALID: u8 = 15;

/// The WQE opcode of a read.
const READ: u32 = 0x10;

/// Bytes 32 to 63 of a CQE.
#[derive(FromBytes)]
#[repr(C)]
struct Cqe {
    _user_index: U32,
    immediate: U32,
    _application: U32,
    byte_count: U32,
    _timestamp: [u8; 6],
    vendor_syndrome: u8,
    syndrome: u8,
    wqe_opcode_qp: U32,
    wqe_counter: U16,
    _signature: u8,
    opcode_owner: u8,
}
assert_layout!(
    Cqe, 32, immediate @ 4, byte_count @ 12, vendor_syndrome @ 22, syndrome @ 23,
    wqe_opcode_qp @ 24, wqe_counter @ 28, opcode_owner @ 31
);

#[inline(always)]
pub fn is_ready(last_word: u64, odd_lap: bool) -> bool {
    let opcode_owner = last_word.to_ne_bytes()[7];
    (opcode_owner >> 4 != INVALID) & ((opcode_owner & 1 != 0) == odd_lap)
}

#[inline(always)]
fn status(syndrome: u8) -> Status {
    match syndrome {
        0x01 => Status::LocLenErr,
        0x02 => Status::LocQpOpErr,
        0x04 => Status::LocProtErr,
        0x05 => Status::WrFlushErr,
        0x06 => Status::MwBindErr,
        0x10 => Status::BadRespErr,
        0x11 => Status::LocAccessErr,
        0x12 => Status::RemInvReqErr,
        0x13 => Status::RemAccessErr,
        0x14 => Status::RemOpErr,
        0x15 => Status::RetryExcErr,
        0x16 => Status::RnrRetryExcErr,
        0x22 => Status::RemAbortErr,
        _ => Status::GeneralErr,
    }
}

#[inline(always)]
pub fn decode(bytes: &CqeBytes) -> Entry {
    let cqe: Cqe = transmute!(*bytes);
    let ended = |side, status, syndrome: u8| Completion {
        qp: Some(QpNumber(cqe.wqe_opcode_qp.get() & 0xff_ffff)),
        ..Completion::new(side, status, syndrome.into(), cqe.wqe_counter.get().into())
    };
    let opcode = cqe.opcode_owner >> 4;
    Entry::Completion(match opcode {
        REQUEST => Completion {
            byte_len: (cqe.wqe_opcode_qp.get() >> 24 == READ).then_some(cqe.byte_count.get()),
            ..ended(Side::Send, Status::Success, 0)
        },
        WRITE_WITH_IMMEDIATE..=SEND_WITH_INVALIDATE => Completion {
            byte_len: Some(cqe.byte_count.get()),
            immediate: matches!(opcode, WRITE_WITH_IMMEDIATE | SEND_WITH_IMMEDIATE)
                .then_some(cqe.immediate.get()),
            written: opcode == WRITE_WITH_IMMEDIATE,
            ..ended(Side::Receive, Status::Success, 0)
        },
        REQUEST_ERROR => ended(Side::Send, status(cqe.syndrome), cqe.vendor_syndrome),
        RESPONSE_ERROR => ended(Side::Receive, status(cqe.syndrome), cqe.vendor_syndrome),
        RESIZE => return Entry::Other(NonCompletion::Resize),
        INVALID => return Entry::NotReady,
        _ => return Entry::Other(NonCompletion::Unknown(opcode)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nic::testing::{cqe, word};

    #[test]
    fn an_error_names_its_status_queue_and_request() {
        let expected = Completion {
            qp: Some(QpNumber(0x1234)),
            ..Completion::new(Side::Send, Status::RemAccessErr, 0x88, 0xfffe)
        };
        let entry = decode(&cqe(0, 0x00000000_00008813_08001234_fffe00d0));
        assert_eq!(entry, Entry::Completion(expected));
    }

    #[test]
    fn an_entry_is_ready_on_its_own_lap_only() {
        assert!(is_ready(word(0x00), false) && is_ready(word(0x01), true));
        assert!(!is_ready(word(0x00), true) && !is_ready(word(0x01), false));
        assert!(!is_ready(word(0xf0), false) && !is_ready(word(0xf1), true));
    }
}
