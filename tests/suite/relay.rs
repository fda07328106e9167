//! A stand-in for the network between rowtap and a server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use url::Url;

/// Longer than any test waits.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub struct Relay {
    /// The server's, by way of the relay.
    pub url: String,
    /// A connection from an earlier era passes nothing on. If that era is even, it closes too.
    era: Arc<AtomicU32>,
    passed: Arc<AtomicU64>,
}

impl Relay {
    /// Cuts each connection once `bytes` have come back on it.
    pub fn new(url: &str, bytes: u64) -> Self {
        let (mut url, listener) = (Url::parse(url).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (server, era) = (url.socket_addrs(|| None).unwrap()[0], Arc::new(AtomicU32::new(0)));
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let passed = Arc::new(AtomicU64::new(0));
        let relay = Self { url: url.into(), era: era.clone(), passed: passed.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, born) = (TcpStream::connect(server).unwrap(), era.load(Ordering::Relaxed));
                for (from, mut to, limit) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap(), u64::MAX), (server, client, bytes)]
                {
                    let (era, mut from, mut buffer) = (era.clone(), from.take(limit), [0; 8192]);
                    let passed = passed.clone();
                    std::thread::spawn(move || {
                        to.set_nodelay(true).ok();
                        from.get_ref().set_read_timeout(Some(LONGEST_SILENCE)).ok();
                        while let Ok(read @ 1..) = from.read(&mut buffer) {
                            passed.fetch_add(read as u64, Ordering::Relaxed);
                            let current = era.load(Ordering::Relaxed) == born;
                            if (current && to.write_all(&buffer[..read]).is_err()) || (!current && born % 2 == 0) {
                                break;
                            }
                        }
                        to.shutdown(Shutdown::Both).ok();
                    });
                }
            }
        });
        relay
    }

    /// How many bytes have passed, in both directions, since this was last called.
    pub fn take_count(&self) -> u64 {
        self.passed.swap(0, Ordering::Relaxed)
    }

    /// The first time, the connections that are open break. The second time, they hang.
    pub fn upset(&self) {
        self.era.fetch_add(1, Ordering::Relaxed);
    }
}
