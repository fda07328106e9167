//! Runs a driver's futures to their end, or gives up on a server that has fallen silent.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;

use crate::fault::Passing;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Transport {
    runtime: Runtime,
    /// How long the server may say nothing.
    pub patience: Option<Duration>,
    hung: AtomicBool,
}

impl Transport {
    /// `tls` is the remedy for a certificate that cannot be verified.
    pub fn open<T>(place: &str, tls: &str, connect: impl Future<Output = Result<T>>) -> Result<(T, Self)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let transport = Self { runtime, patience: Some(CONNECT_TIMEOUT), hung: AtomicBool::new(false) };
        let connection = transport.wait(connect).map_err(|error| match error.to_string() {
            text if text.contains("certificate") || text.contains("TLS") => anyhow::anyhow!("{text}; {tls}"),
            _ => error.context("check the host, port, database, user and password"),
        });
        let connection = connection.with_context(|| format!("cannot connect to {place}"))?;
        Ok((connection, Self { patience: None, ..transport }))
    }

    /// Runs a future that is one exchange with the server.
    pub fn wait<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        self.run(self.in_time(exchange))
    }

    /// Runs a future that makes each of its exchanges [`in_time`](Self::in_time).
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        let silent =
            || Passing::Unreachable(format!("the server gave no answer in {:?}", self.patience.unwrap_or_default()));
        ensure!(!self.hung.load(Ordering::Relaxed), silent());
        let Some(patience) = self.patience else { return exchange.await };
        // A timer costs more than reading a row that has already arrived.
        let mut exchange = std::pin::pin!(exchange);
        if let std::task::Poll::Ready(result) = futures_util::poll!(&mut exchange) {
            return result;
        }
        tokio::time::timeout(patience, exchange).await.unwrap_or_else(|_| {
            self.hung.store(true, Ordering::Relaxed);
            Err(silent().into())
        })
    }
}
