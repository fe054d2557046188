//! Whole messages over a byte stream, in bounded fragments.

use super::wire::{self, FragmentHeader, MAX_FRAGMENT};
use bytes::Buf;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Writes an encoded message, and calls `progress` after each fragment.
pub async fn write_encoded(
    stream: &mut (impl AsyncWrite + Unpin),
    mut rest: &[u8],
    progress: impl Fn(),
) -> io::Result<()> {
    loop {
        let (piece, after) = rest.split_at(rest.len().min(MAX_FRAGMENT));
        let header = FragmentHeader { len: piece.len(), last: after.is_empty() };
        stream.write_all_buf(&mut Buf::chain(&header.encode()[..], piece)).await?;
        progress();
        if header.last {
            return Ok(());
        }
        rest = after;
    }
}

/// Reads a message, and calls `progress` after each fragment but the last. Memory grows only with
/// the bytes that arrive.
pub async fn read_watched<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    progress: impl Fn(),
) -> io::Result<T> {
    let invalid = |error| io::Error::new(io::ErrorKind::InvalidData, error);
    let mut bytes = Vec::new();
    loop {
        let mut header = [0; 4];
        stream.read_exact(&mut header).await?;
        let header = FragmentHeader::decode(header).map_err(invalid)?;
        let start = bytes.len();
        bytes.try_reserve(header.len)?;
        bytes.resize(start + header.len, 0);
        stream.read_exact(&mut bytes[start..]).await?;
        if header.last {
            return wire::decode(&bytes).map_err(invalid);
        }
        progress();
    }
}

pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    write_encoded(stream, &wire::encode(message), || ()).await
}

pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    read_watched(stream, || ()).await
}
