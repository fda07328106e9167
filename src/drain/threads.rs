//! Runs two pieces of work at once.

/// Runs `aside`, if there is one, on a thread of its own while `main` runs.
pub(crate) fn beside<A: Send, M>(aside: Option<impl FnOnce() -> A + Send>, main: impl FnOnce() -> M) -> (Option<A>, M) {
    std::thread::scope(|scope| {
        let thread = aside.map(|aside| scope.spawn(aside));
        let main = main();
        let aside = thread.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (aside, main)
    })
}
