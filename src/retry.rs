//! The one policy by which rowtap tries again: pauses that double, up to a limit.

use std::time::{Duration, Instant};

pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
    /// When to stop trying, if ever.
    deadline: Option<Instant>,
}

impl Backoff {
    /// Long enough for the writers that queued behind a failed attempt to get through.
    const FIRST_PAUSE: Duration = Duration::from_millis(250);

    /// For a lock that another session holds. It gives up after about ten seconds.
    pub fn for_locks() -> Self {
        let deadline = Some(Instant::now() + Duration::from_secs(10));
        Self { next: Self::FIRST_PAUSE, longest: Duration::from_secs(2), deadline }
    }

    /// For a drain that follows. It never gives up.
    pub fn endless() -> Self {
        Self { next: Self::FIRST_PAUSE, longest: Duration::from_secs(30), deadline: None }
    }

    pub fn longest_pause(&self) -> Duration {
        self.longest
    }

    /// The pause before the next attempt.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = self.longest.min(pause * 2);
        pause
    }

    /// Waits for the next attempt. Returns false at once if there should be none.
    pub fn sleep(&mut self) -> bool {
        let pause = self.next_pause();
        let tries_again = self.deadline.is_none_or(|deadline| Instant::now() + pause < deadline);
        if tries_again {
            std::thread::sleep(pause);
        }
        tries_again
    }
}
