//! The kubelet's HTTPS endpoint, from which the API server fetches containers' logs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use flow_rehearsal::Logs;
use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::ControlPlane;

/// What goes wrong with the launcher's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFault {
    /// Nothing.
    #[default]
    None,
    /// The first three streams end early without an error, each a little later than the last.
    Cut,
    /// The kubelet cannot follow it, and says so in the log's text.
    NoWatcher,
    /// The first stream ends early, and later ones start further on.
    Rotated,
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    tls: TlsAcceptor,
    logs: Logs,
    fault: LogFault,
    /// How often a launcher's log was asked for.
    readings: Arc<AtomicUsize>,
}

impl Endpoint {
    pub(crate) fn new(plane: &ControlPlane, logs: Logs, fault: LogFault) -> Self {
        Self {
            tls: plane.tls(),
            logs,
            fault,
            readings: Arc::default(),
        }
    }

    pub(crate) async fn serve(self, listener: TcpListener) {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(self.clone().answer(connection));
        }
    }

    /// Answers `GET /containerLogs/NAMESPACE/POD/CONTAINER?follow=true`.
    async fn answer(self, connection: TcpStream) -> io::Result<()> {
        let mut connection = BufReader::new(self.tls.accept(connection).await?);
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") && connection.read_line(&mut request).await? > 0 {}
        let pod = request.split('/').nth(3).unwrap_or_default();
        let Some(mut log) = self.logs.read(pod, request.contains("follow=true")) else {
            connection
                .write_all(
                    b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                )
                .await?;
            return connection.shutdown().await;
        };
        connection
            .write_all(
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n",
            )
            .await?;
        connection.flush().await?;

        if self.fault == LogFault::NoWatcher && request.contains("follow=true") {
            chunk(
                &mut connection,
                b"failed to create fsnotify watcher: too many open files",
            )
            .await?;
            log = futures::stream::empty().boxed();
        }
        let served = self.served_range(pod);
        let mut at = 0;
        while at < served.end
            && let Some(bytes) = log.next().await
        {
            let within = |position: usize| position.saturating_sub(at).min(bytes.len());
            chunk(
                &mut connection,
                &bytes[within(served.start)..within(served.end)],
            )
            .await?;
            at += bytes.len();
        }
        connection.write_all(b"0\r\n\r\n").await?;
        connection.shutdown().await
    }

    /// Which bytes of the log this reading gets.
    fn served_range(&self, pod: &str) -> std::ops::Range<usize> {
        if !pod.contains("launcher") {
            return 0..usize::MAX;
        }
        match (self.fault, self.readings.fetch_add(1, Ordering::Relaxed)) {
            (LogFault::Cut, reading @ ..3) | (LogFault::Rotated, reading @ 0) => {
                0..1001 * (reading + 1)
            }
            (LogFault::Rotated, _) => 3000..usize::MAX,
            _ => 0..usize::MAX,
        }
    }
}

async fn chunk(connection: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    // An empty chunk would end the body.
    if !bytes.is_empty() {
        connection
            .write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
            .await?;
    }
    connection.flush().await
}
