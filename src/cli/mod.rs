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
   1  Failed or refused; nothing lost
   2  Wrong usage
   3  A table needs attention; everything sound was delivered
  75  Try again later";

/// Captures the rows that change in a database, with triggers, and delivers them to files, streams or a warehouse.
#[derive(Parser)]
#[command(name = "rowtap", version, after_help = EPILOGUE)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The file of settings. By default, rowtap.toml if there is one here
    #[arg(long, global = true, env = "ROWTAP_CONFIG", value_name = "FILE", help_heading = "General")]
    config: Option<PathBuf>,
    /// How messages are written to standard error
    #[arg(long, global = true, env = "ROWTAP_LOG_FORMAT", value_enum, default_value_t, help_heading = "General")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Create change tables and triggers, or bring them in line with their tables
    Install(install::Install),
    /// Remove change tables and triggers
    Uninstall(uninstall::Uninstall),
    /// Deliver the pending changes and purge them
    Drain(Box<drain::Drain>),
    /// Show each table's health and backlog, and each consumer's lag
    Status(status::Status),
    /// Show pending changes without consuming them
    Peek(peek::Peek),
    /// Have the next drain send tables whole again
    Resend(resend::Resend),
    /// Compare a copy in a database with its source, and mend it
    Verify(Box<verify::Verify>),
    /// Stop keeping changes for a consumer
    DropConsumer(drop_consumer::DropConsumer),
    /// Run the whole cycle on a new SQLite file
    Demo(demo::Demo),
    /// Print the script that completes rowtap's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory, or print the first
    Man { directory: Option<PathBuf> },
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
                std::fs::create_dir_all(&directory)
                    .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))?;
            }
        }
        print(str::from_utf8(&text)?).map(|()| Exit::Done)
    }
}

pub fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Err(help) if !help.use_stderr() => help.exit(),
        // A misplaced URL is quoted in clap's message, so that goes through the same filter as any other.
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
