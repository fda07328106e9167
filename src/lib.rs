//! Trigger-based change capture for Postgres, MySQL, MariaDB, SQL Server and SQLite.
//!
//! The `rowtap` command installs capture. This library drains it: [`drain::drain`] reads the changes at an
//! [`Address`], hands them as [`model::Batch`]es to a [`destination::Destination`], and purges them. Every call
//! blocks; from async code, use a blocking thread.
//!
//! ```no_run
//! use rowtap::Address;
//! use rowtap::destination::Directory;
//! use rowtap::drain::{Options, drain};
//!
//! let source = Address::parse("postgres://etl@localhost/shop")?;
//! let mut directory = Directory::new("changes".into(), Default::default())?;
//! let summary = drain(&source, &mut directory, &Options::default(), &mut |_| {})?;
//! println!("{} events", summary.events());
//! # anyhow::Ok(())
//! ```
//!
//! `examples/own_destination.rs` implements a destination. What these pages do not show serves the command
//! alone, and may change in any release.

#[doc(hidden)]
pub mod bookkeeping;
#[doc(hidden)]
pub mod capture;
pub mod destination;
#[doc(hidden)]
pub mod dialect;
pub mod drain;
pub mod fault;
mod filter;
pub mod format;
mod migration;
pub mod model;
#[doc(hidden)]
pub mod path;
mod retry;
#[doc(hidden)]
pub mod verify;

#[doc(inline)]
pub use dialect::{Address, Password};
