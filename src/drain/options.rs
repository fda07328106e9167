//! What the caller of a drain can choose.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::bookkeeping::Consumer;
use crate::capture::Declared;

/// The most events that are in memory as one batch, unless the user says.
pub(crate) const DEFAULT_BATCH_SIZE: usize = 50_000;

#[derive(Clone, Debug)]
pub struct Options {
    pub consumer: String,
    /// Names or patterns. If there are none, the drain takes the consumer's own tables. A new consumer's are all tables.
    pub tables: Vec<String>,
    /// The most events in one batch.
    pub batch_size: Option<usize>,
    /// Go on until told to stop, and try again after a failure that may pass.
    pub follow: bool,
    /// The least time between passes, when following.
    pub interval: Option<Duration>,
    /// How long to wait for an answer from the source before giving the connection up.
    pub timeout: Option<Duration>,
    /// When this has come, or `stop` is set, the drain finishes the batch that is on its way and returns.
    pub deadline: Option<Instant>,
    pub stop: Arc<AtomicBool>,
    /// Take over a directory, a bucket's prefix or a copy from the source that feeds it, such as the one that this
    /// source was cloned from.
    pub adopt: bool,
    #[doc(hidden)]
    pub unchosen: Unchosen,
    /// The tables of `rowtap.toml`, whose exclusions and filters a drain must not go against.
    #[doc(hidden)]
    pub declared: BTreeMap<String, Declared>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            consumer: Consumer::DEFAULT.into(),
            tables: Vec::new(),
            batch_size: None,
            follow: false,
            interval: None,
            timeout: Some(Duration::from_secs(300)),
            deadline: None,
            stop: Arc::default(),
            adopt: false,
            unchosen: Unchosen::default(),
            declared: BTreeMap::new(),
        }
    }
}

impl Options {
    pub(crate) fn must_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Sleeps for `time`, or until the drain must stop. Returns false in that case.
    pub(crate) fn sleep(&self, time: Duration) -> bool {
        let started = Instant::now();
        while !self.must_stop()
            && let Some(left) = time.checked_sub(started.elapsed())
        {
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        !self.must_stop()
    }
}

/// The parts of a destination's encoding that its user did not choose, and that stay as the consumer had them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unchosen {
    pub format: bool,
    pub compression: bool,
}
