//! `rowtap demo`: a scripted tour on a new SQLite file.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use rowtap::dialect::run_on_sqlite;

use super::terminal::say;
use super::{Cli, Config, Exit};

#[derive(Args)]
pub struct Demo {
    /// The directory for the demo's databases and output. By default, a new temporary directory
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
}

enum Step {
    Sql(&'static str),
    Rowtap(&'static str),
}

const SHOP: &str = "shop.db";

const STORY: &[(&str, &[Step])] = &[
    (
        "A small shop, with rows in it already.",
        &[
            Step::Sql("create table customers (id integer primary key, name text, card text)"),
            Step::Sql("create table orders (id integer primary key, customer int, cents int, state text)"),
            Step::Sql("insert into customers values (1, 'Corner Cafe', '4111-1111')"),
            Step::Sql("insert into orders values (1, 1, 950, 'new')"),
        ],
    ),
    (
        "The DBA installs capture, and keeps card numbers out of it.",
        &[Step::Rowtap("install --source shop.db --all --exclude-column customers.card")],
    ),
    ("The first drain sends the rows that exist.", &[Step::Rowtap("drain --source shop.db --to changes")]),
    (
        "The application goes on as before.",
        &[
            Step::Sql("insert into orders values (2, 1, 1200, 'new')"),
            Step::Sql("update orders set state = 'paid' where id = 1"),
            Step::Sql("delete from orders where id = 2"),
        ],
    ),
    (
        "Its changes are waiting. Looking consumes nothing.",
        &[Step::Rowtap("status --source shop.db"), Step::Rowtap("peek --source shop.db")],
    ),
    (
        "The ETL job drains them into a directory, exactly once.",
        &[Step::Rowtap("drain --source shop.db --to changes"), Step::Rowtap("drain --source shop.db --to changes")],
    ),
    (
        "A second consumer keeps a copy in another database.",
        &[
            Step::Rowtap("drain --source shop.db --to sqlite:warehouse.db --consumer warehouse"),
            Step::Rowtap("verify --source shop.db --to sqlite:warehouse.db --consumer warehouse"),
        ],
    ),
];

impl Demo {
    pub(super) fn run(self) -> Result<Exit> {
        let directory = match self.directory {
            Some(directory) => directory,
            None => tempfile::Builder::new().prefix("rowtap-demo-").tempdir()?.keep(),
        };
        let place = shlex::try_quote(&directory.to_string_lossy())?.into_owned();
        ensure!(
            !directory.join(SHOP).exists(),
            "directory {place} already has a file \"{SHOP}\"; give the demo another directory"
        );
        std::fs::create_dir_all(&directory)
            .and_then(|()| std::env::set_current_dir(&directory))
            .with_context(|| format!("cannot use {place}"))?;
        say(format!("$ cd {place}"));
        for (caption, steps) in STORY {
            say("");
            say(format!("# {caption}"));
            steps.iter().try_for_each(Step::run)?;
        }
        say("");
        say(format!("# The files are in {place}/changes. Write to {SHOP} and drain again, or remove capture:"));
        say(format!("#   rowtap uninstall --source {SHOP} --all"));
        Ok(Exit::Done)
    }
}

impl Step {
    fn run(&self) -> Result<()> {
        match self {
            Step::Sql(sql) => {
                say(format!("$ sqlite3 {SHOP} \"{sql}\""));
                run_on_sqlite(SHOP.as_ref(), sql)
            }
            Step::Rowtap(arguments) => {
                say(format!("$ rowtap {arguments}"));
                let exit = Cli::try_parse_from(["rowtap"].into_iter().chain(arguments.split(' ')))?
                    .command
                    .run(|| Ok(Config::default()))?;
                ensure!(exit == Exit::Done, "that step did not finish");
                Ok(())
            }
        }
    }
}
