//! A socket's TCP connection, and the frames that wait for it.

use std::{
    collections::VecDeque,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::TcpStream,
    time::timeout,
};

const READ_BYTES: usize = 16 << 10;
const FRAMES_PER_WRITE: usize = 72;
/// Unsent bytes that the kernel takes. Left alone it takes megabytes, which hides a reader that has stopped.
const MOST_UNSENT_BYTES: u32 = 128 << 10;
const MOST_WAITING_FRAMES: usize = 256;
const MOST_WAITING_BYTES: usize = 1 << 20;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Wire {
    stream: TcpStream,
    /// The first may be partly written.
    pub outbox: VecDeque<Bytes>,
}

impl Wire {
    pub fn new(stream: TcpStream) -> Self {
        limit_unsent(&stream, MOST_UNSENT_BYTES);
        Self { stream, outbox: VecDeque::new() }
    }

    /// The peer has so much to take that it must not be read, which could add answers.
    pub fn is_backed_up(&self) -> bool {
        self.outbox.len() >= MOST_WAITING_FRAMES
            || self.outbox.iter().map(Bytes::len).sum::<usize>() >= MOST_WAITING_BYTES
    }

    /// Gives `take` the bytes that have arrived. The end of the stream is an error.
    pub fn poll_read(&mut self, context: &mut Context<'_>, take: impl FnOnce(&[u8])) -> Poll<io::Result<()>> {
        let mut memory = [MaybeUninit::uninit(); READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut memory);
        ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        }
        take(buffer.filled());
        Poll::Ready(Ok(()))
    }

    /// One write of all that is ready.
    pub fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (stream, outbox) = (Pin::new(&mut self.stream), &self.outbox);
        let mut written = ready!(if let ([only], []) = outbox.as_slices() {
            stream.poll_write(context, only)
        } else {
            let mut slices = [IoSlice::new(&[]); FRAMES_PER_WRITE];
            slices.iter_mut().zip(outbox).for_each(|(slice, frame)| *slice = IoSlice::new(frame));
            stream.poll_write_vectored(context, &slices[..outbox.len().min(FRAMES_PER_WRITE)])
        })?;
        while let Some(whole) = self.outbox.pop_front_if(|frame| frame.len() <= written) {
            written -= whole.len();
        }
        if let Some(partial) = self.outbox.front_mut() {
            partial.advance(written);
        } else if self.outbox.capacity() > 4 {
            // An idle socket does not keep the room of its largest batch.
            self.outbox = VecDeque::new();
        }
        Poll::Ready(Ok(()))
    }

    /// Sends what is left and `close`, then waits a moment for the peer to hang up.
    pub async fn close(mut self, close: Bytes) {
        // The kernel can then hold the close frame for a reader that comes back late.
        limit_unsent(&self.stream, i32::MAX as u32);
        self.outbox.push_back(close);
        let closing = async {
            while !self.outbox.is_empty() {
                std::future::poll_fn(|context| self.poll_write(context)).await?;
            }
            self.stream.shutdown().await?;
            // Closing with bytes unread sends a reset, which can destroy the close frame on its way.
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
}

#[cfg(target_os = "linux")]
fn limit_unsent(stream: &TcpStream, bytes: u32) {
    // It fails only on a connection that has ended, which the next read reports.
    let _ = socket2::SockRef::from(stream).set_tcp_notsent_lowat(bytes);
}

#[cfg(not(target_os = "linux"))]
fn limit_unsent(_: &TcpStream, _: u32) {}
