//! mlx5 completion queue entries (`mlx5_cqe64` and `mlx5_err_cqe` in `mlx5dv.h`, and `cq.c`).

use crate::nic::status::Codes;
use crate::nic::{Completion, CqeBytes, NonCompletion, Side};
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

const SYNDROMES: Codes<0x24> = Codes::new(&[
    (0x01, Status::LocLenErr),
    (0x02, Status::LocQpOpErr),
    (0x04, Status::LocProtErr),
    (0x05, Status::WrFlushErr),
    (0x06, Status::MwBindErr),
    (0x10, Status::BadRespErr),
    (0x11, Status::LocAccessErr),
    (0x12, Status::RemInvReqErr),
    (0x13, Status::RemAccessErr),
    (0x14, Status::RemOpErr),
    (0x15, Status::RetryExcErr),
    (0x16, Status::RnrRetryExcErr),
    (0x22, Status::RemAbortErr),
]);

#[inline(always)]
pub fn non_completion(bytes: &CqeBytes) -> Option<NonCompletion> {
    let cqe: Cqe = transmute!(*bytes);
    match cqe.opcode_owner >> 4 {
        REQUEST..=SEND_WITH_INVALIDATE | REQUEST_ERROR | RESPONSE_ERROR => None,
        RESIZE => Some(NonCompletion::Resize),
        INVALID => Some(NonCompletion::Blank),
        opcode => Some(NonCompletion::Unknown(opcode)),
    }
}

#[inline(always)]
pub fn completion(bytes: &CqeBytes) -> Completion {
    let cqe: Cqe = transmute!(*bytes);
    let opcode = cqe.opcode_owner >> 4;
    let failed = matches!(opcode, REQUEST_ERROR | RESPONSE_ERROR);
    let sent = matches!(opcode, REQUEST | REQUEST_ERROR);
    let has_len = !failed & (!sent | (cqe.wqe_opcode_qp.get() >> 24 == READ));
    let has_immediate = matches!(opcode, WRITE_WITH_IMMEDIATE | SEND_WITH_IMMEDIATE);
    Completion {
        side: if sent { Side::Send } else { Side::Receive },
        status: if failed { SYNDROMES.status(cqe.syndrome.into()) } else { Status::Success },
        syndrome: if failed { cqe.vendor_syndrome.into() } else { 0 },
        qp: Some(QpNumber(cqe.wqe_opcode_qp.get() & 0xff_ffff)),
        counter: Some(cqe.wqe_counter.get().into()),
        counts_past: false,
        byte_len: has_len.then_some(cqe.byte_count.get()),
        immediate: has_immediate.then_some(cqe.immediate.get()),
        written: opcode == WRITE_WITH_IMMEDIATE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nic::testing::{cqe, word};

    #[test]
    fn an_error_names_its_status_queue_and_request() {
        let done = completion(&cqe(0, 0x00000000_00008813_08001234_fffe00d0));
        assert_eq!(
            (done.side, done.status, done.syndrome),
            (Side::Send, Status::RemAccessErr, 0x88)
        );
        assert_eq!((done.qp, done.counter), (Some(QpNumber(0x1234)), Some(0xfffe)));
    }

    #[test]
    fn an_entry_is_ready_on_its_own_lap_only() {
        assert!(is_ready(word(0x00), false) && is_ready(word(0x01), true));
        assert!(!is_ready(word(0x00), true) && !is_ready(word(0x01), false));
        assert!(!is_ready(word(0xf0), false) && !is_ready(word(0xf1), true));
    }
}
