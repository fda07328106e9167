//! Reads, delivers and purges.
//!
//! `session` is the main loop. It connects, takes the consumer over (`start`), and then makes passes over the tables
//! (`pass`). In a pass, changes and rows flow through three stages:
//!
//! 1. `read` fetches them from the source.
//! 2. `transform` turns them into batches of events.
//! 3. `commit` journals, delivers and purges each batch, on a thread and a connection of its own, while the next batch
//!    is being read.

mod commit;
mod options;
mod pass;
mod peek;
mod progress;
pub(crate) mod read;
mod session;
pub(crate) mod start;
pub(crate) mod table_state;
mod threads;
pub(crate) mod transform;

use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::Result;

pub(crate) use self::options::DEFAULT_BATCH_SIZE;
pub use self::options::Options;
#[doc(hidden)]
pub use self::options::Unchosen;
#[doc(hidden)]
pub use self::peek::peek;
pub use self::progress::{Progress, Summary};
use crate::bookkeeping::Consumer;
#[doc(inline)]
pub use crate::bookkeeping::Gap;
use crate::destination::Destination;
use crate::dialect::Address;
use crate::fault::Passing;
use crate::retry::Backoff;

/// Delivers every pending change to `destination`, and purges it.
///
/// A table that cannot be drained is named in the summary and does not stop the others. An error that is
/// [`Passing`] may be gone when this is called again.
pub fn drain(
    source: &Address,
    destination: &mut dyn Destination,
    options: &Options,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Summary> {
    let options = &Options { consumer: Consumer::parse_name(&options.consumer)?, ..options.clone() };
    let mut total = Summary::default();
    let mut backoff = Backoff::endless();
    let mut retried = false;
    loop {
        let (started, batches) = (Instant::now(), total.batches);
        let Err(error) = session::run(source, destination, options, &mut total, progress) else { return Ok(total) };
        // Once this drain has lost a connection, the lock that it finds taken may be its own.
        match Passing::of(&error) {
            Some(passing) if options.follow && (retried || !matches!(passing, Passing::Running(_))) => retried = true,
            // Ctrl-C reaches a destination's command too.
            None if options.stop.load(Ordering::Relaxed) => return Ok(Summary { cut_short: true, ..total }),
            _ => return Err(error),
        }
        // After a session that made progress, or that lasted long, the pauses start short again.
        let worked = total.batches > batches
            || started.elapsed() > options.timeout.unwrap_or_default().saturating_add(backoff.longest_pause());
        if worked {
            backoff = Backoff::endless();
        }
        let pause = backoff.next_pause();
        progress(Progress::Retrying { error: &error, pause });
        if !options.sleep(pause) {
            return Ok(Summary { cut_short: true, ..total });
        }
    }
}
