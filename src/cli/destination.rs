//! Turns `--to`, and the flags that go with it, into a destination.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use regex_lite::Regex;
use rowtap::Address;
use rowtap::destination::{Bucket, CopyOptions, Database, Destination, Directory, Exec, Mode, Stdout};
use rowtap::drain::Unchosen;
use rowtap::fault::usage;
use rowtap::format::{Compression, Encoding, Format};
use rowtap::path::{read_text, within};

use super::config::ConsumerConfig;
use super::source::{log_in, parse_address, password};

/// Every kind of destination, as a message lists them.
const KINDS: &str = "a directory, s3://BUCKET/PREFIX, kafka://BROKER/PREFIX, a database (postgres://, mysql://, \
                     mariadb:// or sqlserver://USER@HOST/DATABASE, or sqlite:PATH), - for standard output, or --exec \
                     COMMAND in place of --to";

#[derive(Args)]
#[command(next_help_heading = "Database destination")]
pub struct CopyArgs {
    /// What the copy holds. By default, the mode that the copy already has, or mirror for a new copy
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    /// Put every copied table in this schema of the destination
    #[arg(long)]
    schema: Option<String>,
    /// Start the name of every copied table with this prefix
    #[arg(long)]
    prefix: Option<String>,
    /// Take over a copy, a directory or a bucket's prefix that another source writes to, or tables that rowtap did not
    /// create
    #[arg(long)]
    pub adopt: bool,
    /// Store a column as TYPE, which is text or binary, in this and later runs. May be repeated
    #[arg(long, value_name = "TABLE.COLUMN=TYPE")]
    store: Vec<String>,
    /// Read the destination's password from this file. Or set ROWTAP_TO_PASSWORD to the password itself
    #[arg(long, value_name = "FILE", conflicts_with = "to_password_command")]
    to_password_file: Option<PathBuf>,
    /// Run this shell command, and use its output as the destination's password
    #[arg(long, value_name = "COMMAND")]
    to_password_command: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Files and streams")]
pub struct StreamArgs {
    /// Run this shell command for each batch, with the events on its standard input. The batch counts as delivered only
    /// if the command exits 0
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// How events are written. By default, the format that this consumer last used, or else jsonl
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// How the output is compressed. By default, the compression that this consumer last used, or else none
    #[arg(long, value_enum)]
    compression: Option<Compression>,
    /// Read librdkafka settings from this file, one NAME=VALUE on each line
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
}

/// Where a destination's settings come from: `--to`, and the consumer's section of the `rowtap.toml` in `folder`.
pub struct Chosen<'a> {
    pub to: Option<String>,
    pub file: &'a ConsumerConfig,
    pub folder: &'a Path,
}

impl Chosen<'_> {
    /// The destination as it was written, and the folder to which it is relative.
    fn to(&self) -> Result<(&str, &Path)> {
        match (&self.to, &self.file.to) {
            (Some(to), _) => Ok((to, Path::new(""))),
            (None, Some(to)) => Ok((to, self.folder)),
            (None, None) => Err(usage("no destination; give --to, or name a --consumer that has one in rowtap.toml")),
        }
    }

    pub fn database(&self, args: CopyArgs, timeout: Option<Duration>) -> Result<Database> {
        let (to, folder) = self.to()?;
        let file = self.file;
        ensure!(
            Address::is_meant(to),
            usage("the destination must be a database; for a SQLite file, write sqlite:PATH")
        );
        let address = parse_address(to, folder, "the destination")?;
        let flags = password(Path::new(""), &args.to_password_file, &args.to_password_command);
        let address = log_in(
            address,
            flags,
            "ROWTAP_TO_PASSWORD",
            password(self.folder, &file.password_file, &file.password_command),
        );
        let options = CopyOptions {
            mode: args.mode.or(file.mode),
            schema: args.schema.or(file.schema.clone()),
            prefix: args.prefix.or(file.prefix.clone()).unwrap_or_default(),
            adopt: args.adopt || file.adopt,
            store: [file.store.clone(), args.store].concat(),
            timeout,
        };
        ensure!(
            options.schema.is_none() || address.has_schemas(),
            usage(
                "this engine has no schemas, so leave --schema out; name another database in the URL, or use --prefix"
            )
        );
        ensure!(
            options.schema.as_deref() != Some(""),
            usage("--schema is empty; name a schema, or leave the flag out")
        );
        Database::new(address, options).map_err(usage)
    }

    /// Which of the format and the compression neither a flag nor the file chooses.
    pub fn unchosen(&self, stream: &StreamArgs) -> Unchosen {
        let format = stream.format.or(self.file.format).is_none();
        Unchosen { format, compression: stream.compression.or(self.file.compression).is_none() }
    }

    pub fn destination(
        &self,
        copy: CopyArgs,
        stream: StreamArgs,
        timeout: Option<Duration>,
    ) -> Result<Box<dyn Destination>> {
        let format = stream.format.or(self.file.format);
        let compression = stream.compression.or(self.file.compression);
        let encoding = Encoding::new(format.unwrap_or_default(), compression.unwrap_or_default()).map_err(usage)?;
        ensure!(
            self.file.to.is_none() || self.file.exec.is_none(),
            usage("the consumer has both `to` and `exec` in rowtap.toml; keep one")
        );
        let exec = stream.exec.or(self.file.exec.clone().filter(|_| self.to.is_none()));
        let for_a_copy = copy.mode.or(self.file.mode).is_some()
            || copy.schema.is_some()
            || copy.prefix.is_some()
            || !copy.store.is_empty()
            || copy.to_password_file.is_some()
            || copy.to_password_command.is_some();
        let to_kafka = exec.is_none() && has_scheme(self.to()?.0, &["kafka"]);
        ensure!(
            to_kafka || stream.kafka_config.is_none(),
            usage("--kafka-config is for a kafka:// destination; leave it out")
        );
        let adopt = copy.adopt;
        let mut destination: Box<dyn Destination> = match exec {
            Some(command) => Box::new(Exec::new(command, encoding).map_err(usage)?),
            None => match self.to()? {
                ("-", _) => Box::new(Stdout::new(encoding).map_err(usage)?),
                ("", _) => {
                    bail!(usage(format!("the destination is empty; give {KINDS}")))
                }
                (url, _) if has_scheme(url, &["s3", "s3a"]) => Box::new(Bucket::new(url, encoding).map_err(usage)?),
                (url, _) if to_kafka => {
                    let path =
                        stream.kafka_config.or(self.file.kafka_config.as_ref().map(|path| within(self.folder, path)));
                    let read = |path: PathBuf| read_text(&path).with_context(|| format!("cannot read {path:?}"));
                    kafka(url, &path.map(read).transpose()?.unwrap_or_default(), encoding).map_err(usage)?
                }
                (url, _) if has_unknown_scheme(url) => {
                    bail!(usage(format!("the destination's URL has a scheme that rowtap does not know; give {KINDS}")))
                }
                (url, _) if Address::is_meant(url) => {
                    ensure!(
                        format.is_none() && compression.is_none(),
                        usage("--format and --compression are not for a database; leave them out")
                    );
                    return Ok(Box::new(self.database(copy, timeout)?));
                }
                (path, folder) => {
                    let root = within(folder, path);
                    if let Some(mistake) = mistake_in(path).filter(|_| !root.is_dir()) {
                        bail!(usage(mistake));
                    }
                    Box::new(Directory::new(root, encoding)?)
                }
            },
        };
        ensure!(
            !for_a_copy,
            usage("--mode, --schema, --prefix, --store and --to-password-… are for a database; leave them out")
        );
        ensure!(
            !adopt || destination.file_store().is_some(),
            usage("--adopt is for a database, a directory or a bucket; leave it out")
        );
        Ok(destination)
    }
}

/// If `path` looks like a mistake rather than a new directory, says what to write instead. The message does not repeat
/// `path`, which may hold a password.
fn mistake_in(path: &str) -> Option<&'static str> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        let scheme = r"^(jdbc|postgres(ql)?|mysql|mariadb|mssql|sqlserver|sqlite3?|s3a?|kafka)(\+\w+)?(:|;?//)";
        let settings = r"(^|[\s;])(host|hostaddr|dbname|server|password|pwd)\s*=";
        Regex::new(&format!(r"(?i){scheme}|{settings}|^[^/]*:[^/]*@|:/")).expect("the pattern is valid")
    });
    let extension = path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    match extension.as_deref() {
        _ if ADDRESS.is_match(path.trim()) => Some(
            "the destination looks like a mistyped address; write it as a URL, such as postgres://USER@HOST/DATABASE \
             or s3://BUCKET/PREFIX, or create the directory first if you mean one",
        ),
        Some("db" | "sqlite" | "sqlite3") => {
            Some("the destination looks like a SQLite file; write sqlite:PATH for one, or end a directory with /")
        }
        Some("parquet" | "csv" | "json" | "jsonl" | "ndjson" | "gz" | "zst") => Some(
            "the destination looks like a file, but a drain writes many; give a directory, ending it with / if it has \
             such a name, and choose the kind of file with --format",
        ),
        _ => None,
    }
}

/// Whether `url` is no database's address, and does not even name an engine. A faulty URL of an engine gets the more
/// exact message of [`Address::parse`].
fn has_unknown_scheme(url: &str) -> bool {
    const ENGINES: [&str; 7] = ["postgres", "postgresql", "mysql", "mariadb", "mssql", "sqlserver", "sqlite"];
    let Some((scheme, _)) = url.trim().split_once("://") else { return false };
    // JDBC writes `jdbc:mysql`, and SQLAlchemy `mysql+pymysql`.
    let names_engine = scheme.to_ascii_lowercase().split([':', '+']).any(|part| ENGINES.contains(&part));
    !names_engine && Address::parse(url).is_err()
}

fn has_scheme(url: &str, schemes: &[&str]) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| schemes.contains(&&*scheme.to_ascii_lowercase()))
}

#[cfg(feature = "kafka")]
fn kafka(url: &str, properties: &str, encoding: Encoding) -> Result<Box<dyn Destination>> {
    Ok(Box::new(rowtap::destination::Kafka::new(url, properties, encoding)?))
}

#[cfg(not(feature = "kafka"))]
fn kafka(_url: &str, _properties: &str, _encoding: Encoding) -> Result<Box<dyn Destination>> {
    bail!("this rowtap was built without Kafka; build it with `--features kafka`")
}
