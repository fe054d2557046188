//! Formatting what kernels print, as the C library does.

use std::ffi::{CString, c_int};
use std::io::Write;
use wavebell_gfx942::Printed;

fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// One argument under a conversion such as `%-8.3`, `ll` and `x`.
fn converted(flags: &str, length: &str, conversion: u8, argument: &Printed) -> Vec<u8> {
    let is_integer = b"diouxX".contains(&conversion);
    let (wide, letter) = (if is_integer { "ll" } else { "" }, char::from(conversion));
    let format = CString::new(format!("{flags}{wide}{letter}")).unwrap_or_default();
    let text = CString::new(until_nul(&argument.text)).unwrap_or_default();
    let unused = match length {
        "" => 32,
        "h" => 48,
        "hh" => 56,
        _ => 0,
    };
    let (bits, format) = (argument.bits, format.as_ptr());
    // SAFETY: the format has one conversion, each gets the type that it takes, and `room` is the size.
    let print = |to: *mut u8, room: usize| unsafe {
        match conversion {
            b'd' | b'i' => {
                libc::snprintf(to.cast(), room, format, (bits << unused) as i64 >> unused)
            }
            _ if is_integer => libc::snprintf(to.cast(), room, format, bits << unused >> unused),
            b'c' => libc::snprintf(to.cast(), room, format, bits as c_int),
            b's' => libc::snprintf(to.cast(), room, format, text.as_ptr()),
            b'p' => libc::snprintf(to.cast(), room, format, bits as usize as *const u8),
            _ => libc::snprintf(to.cast(), room, format, f64::from_bits(bits)),
        }
    };
    let mut bytes = vec![0; print(std::ptr::null_mut(), 0).max(0) as usize + 1];
    print(bytes.as_mut_ptr(), bytes.len());
    bytes.pop();
    bytes
}

/// A conversion that C lacks, or that has no argument, stays as it is written.
fn formatted(format: &[u8], arguments: &[Printed]) -> Vec<u8> {
    let (mut rest, mut arguments, mut out) = (format, arguments.iter(), Vec::new());
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        out.extend(&rest[..start]);
        rest = &rest[start..];
        let end_of = |from, bytes: &[u8]| {
            from + rest[from..].iter().take_while(|it| bytes.contains(it)).count()
        };
        let flags_end = end_of(1, b"-+ #0123456789.*");
        let length_end = end_of(flags_end, b"hlLjzt");
        let mut flags = String::from_utf8_lossy(&rest[..flags_end]).into_owned();
        while flags.contains('*') {
            let size = arguments.next().map_or(0, |argument| argument.bits as i32);
            flags = flags.replacen('*', &size.to_string(), 1);
        }
        let (whole, after) = rest.split_at(rest.len().min(length_end + 1));
        let conversion = rest.get(length_end).filter(|it| b"diouxXcspfFeEgGaA".contains(it));
        match conversion.and_then(|&conversion| Some((conversion, arguments.next()?))) {
            Some((conversion, argument)) => {
                let length = String::from_utf8_lossy(&rest[flags_end..length_end]);
                out.extend(converted(&flags, &length, conversion, argument));
            }
            None => out.extend(if whole == b"%%" { b"%" } else { whole }),
        }
        rest = after;
    }
    [&out[..], rest].concat()
}

pub(crate) fn print(message: &[Printed], is_error: bool) {
    let Some((format, arguments)) = message.split_first() else { return };
    let text = formatted(until_nul(&format.text), arguments);
    if is_error {
        return drop(std::io::stderr().write_all(&text));
    }
    // SAFETY: the text has this many bytes. It goes through the program's own buffer, to keep its order.
    unsafe {
        libc::printf(c"%.*s".as_ptr(), text.len() as c_int, text.as_ptr());
        libc::fflush(std::ptr::null_mut());
    }
}
