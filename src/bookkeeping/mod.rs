//! The state store: rowtap's own tables in the source. `migrations/` creates them, and `docs/format.md` describes them.

mod capture;
mod consumer;
mod format;
mod position;
mod rows;
mod run;
mod subscription;

pub use capture::{Capture, Settings};
pub use consumer::{Consumer, Holder, JournalEntry};
pub use format::{FORMAT_VERSION, Format, INSTALL_LOCK, Installation};
pub use position::{Checksum, Position, Scan};
pub use run::{Gap, Outcome, Run, Seconds};
pub use subscription::Subscription;
