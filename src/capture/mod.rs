//! What to install on a source, and whether what is installed is healthy.

mod arguments;
mod consumers;
mod grants;
mod health;
mod install;
mod naming;
pub(crate) mod outdated;
mod planner;
mod remnants;
mod removal;
mod request;
mod restrictions;
mod script;
mod settings;
mod status;
mod trigger_fault;
mod uninstall;

pub(crate) use arguments::{installed, matching, named};
pub(crate) use consumers::withdraw;
pub use consumers::{drop_consumer, resend};
pub use health::{CaptureHealth, Verdict};
pub use install::InstallPlan;
pub use planner::Action;
pub use request::{Declared, InstallRequest};
pub use restrictions::Restrictions;
pub use script::Script;
pub(crate) use status::stragglers;
pub use status::{ConsumerStatus, Lag, Status, TableStatus};
pub use uninstall::{UninstallPlan, UninstallRequest};
