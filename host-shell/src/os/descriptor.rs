//! Handing a file descriptor to other processes of this user and network namespace.
//!
//! A GPU driver's descriptor cannot be opened again through `/proc`, so it travels over a Unix socket.

use super::Ticker;
use crate::{Error, Result};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

fn address(token: u64) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("wavebell-{token:016x}"))
}

fn send(to: &UnixStream, file: &OwnedFd) -> io::Result<()> {
    // Any user can see an abstract socket's name and connect to it.
    if socket_peercred(to)?.uid != rustix::process::geteuid() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let (mut space, files) = ([MaybeUninit::uninit(); SPACE], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    Ok(sendmsg(to, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

/// Gives `file` to whoever asks for `token`, which is random, until the result is dropped.
pub(crate) fn offer(token: u64, file: OwnedFd) -> Result<Ticker> {
    let listen = || {
        let listener = UnixListener::bind_addr(&address(token)?)?;
        listener.set_nonblocking(true).map(|()| listener)
    };
    let listener = listen().map_err(Error::os("listen for the ranks of this host"))?;
    Ticker::start("wavebell-export", move || {
        // A process that gets nothing sees its connection end, and reports that.
        listener.incoming().map_while(Result::ok).for_each(|to| drop(send(&to, &file)));
        ControlFlow::Continue(())
    })
}

/// The descriptor that another process offers under `token`.
pub(crate) fn receive(token: u64, timeout: Duration) -> io::Result<OwnedFd> {
    let from = UnixStream::connect_addr(&address(token)?)?;
    from.set_read_timeout(Some(timeout))?;
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        recvmsg(&from, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| io::Error::other("none came: all ranks must run as one user"))
}
