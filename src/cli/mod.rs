//! The command line. Each command parses, calls the library and prints.

mod config;
mod demo;
mod destination;
mod drain;
mod drop_consumer;
mod install;
mod peek;
mod prometheus;
mod resend;
mod source;
mod status;
mod terminal;
mod uninstall;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use rowtap::fault::{Passing, Usage};

use self::config::Config;
use self::source::SourceArgs;
use self::terminal::{LogFormat, print, say};

const EPILOGUE: &str = "\
Examples:
  rowtap demo
  rowtap install --source postgres://dba@db/shop orders customers
  rowtap drain --source postgres://etl@db/shop --to changes/

Exit status:
   0  Done
   1  Failed or refused; no change was lost
   2  An argument or a setting is wrong
   3  A table needs attention; the other tables were handled as usual
  75  A temporary failure, or work is left; run the command again";

/// Captures the rows that change in a database, using triggers, and delivers them to files, streams or another
/// database.
#[derive(Parser)]
#[command(name = "rowtap", version, after_help = EPILOGUE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Read settings from this file. By default, rowtap.toml in the current directory, if it exists
    #[arg(long, global = true, env = "ROWTAP_CONFIG", value_name = "FILE", help_heading = "General")]
    config: Option<PathBuf>,
    /// How messages are written to standard error
    #[arg(long, global = true, env = "ROWTAP_LOG_FORMAT", value_enum, default_value_t, help_heading = "General")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Start capturing tables, or update their triggers after a schema change
    Install(install::Install),
    /// Stop capturing tables, and remove their triggers and change tables
    Uninstall(uninstall::Uninstall),
    /// Deliver the pending changes to a destination, then purge them from the source
    Drain(Box<drain::Drain>),
    /// Show each table's health and backlog, and each consumer's lag
    Status(status::Status),
    /// Show pending changes without consuming them
    Peek(peek::Peek),
    /// Make the next drain send every row of some tables again
    Resend(resend::Resend),
    /// Compare a copy in a database with its source, and optionally repair the copy
    Verify(Box<verify::Verify>),
    /// Remove a consumer, so that changes are no longer kept for it
    DropConsumer(drop_consumer::DropConsumer),
    /// Try rowtap on a new SQLite file: install, change some rows, drain and verify
    Demo(demo::Demo),
    /// Print a tab-completion script for a shell
    Completions {
        /// The shell that will run the script
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a directory, or print the main page
    Man {
        /// Where to write one page for each command
        directory: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Attention = 3,
    TryAgain = 75,
}

impl Command {
    fn run(self, config: impl FnOnce() -> Result<Config>) -> Result<Exit> {
        let mut text = Vec::new();
        match self {
            Command::Install(command) => return command.run(config()?),
            Command::Uninstall(command) => return command.run(&config()?),
            Command::Drain(command) => return command.run(config()?),
            Command::Status(command) => return command.run(&config()?),
            Command::Peek(command) => return command.run(&config()?),
            Command::Resend(command) => return command.run(&config()?),
            Command::Verify(command) => return command.run(config()?),
            Command::DropConsumer(command) => return command.run(&config()?),
            Command::Demo(command) => return command.run(),
            Command::Completions { shell } => clap_complete::generate(shell, &mut Cli::command(), "rowtap", &mut text),
            Command::Man { directory: None } => clap_mangen::Man::new(Cli::command()).render(&mut text)?,
            Command::Man { directory: Some(directory) } => {
                std::fs::create_dir_all(&directory)?;
                clap_mangen::generate_to(Cli::command(), directory)?;
            }
        }
        print(str::from_utf8(&text)?)?;
        Ok(Exit::Done)
    }
}

pub fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Err(help) if !help.use_stderr() => help.exit(),
        // clap's message quotes a misplaced URL, so it goes through `say`, which masks passwords.
        Err(usage) => {
            usage.render().to_string().lines().for_each(say);
            Exit::Usage
        }
        Ok(Cli { command, config, log_format }) => {
            log_format.start();
            command.run(|| Config::load(config)).unwrap_or_else(|error| {
                say(format!("error: {error:#}"));
                match Passing::of(&error) {
                    Some(_) => Exit::TryAgain,
                    None if error.is::<Usage>() => Exit::Usage,
                    None => Exit::Failed,
                }
            })
        }
    };
    ExitCode::from(exit as u8)
}
