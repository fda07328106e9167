//! Text for people.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use itertools::Itertools;
use rowtap::drain::{Progress, Summary};
use rowtap::fault::masked;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    /// Plain lines
    #[default]
    Text,
    /// One JSON object on each line
    Json,
}

impl LogFormat {
    /// The drivers' own events are left out, as they may quote a URL.
    pub fn start(self) {
        if self == Self::Json {
            let lines =
                tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_writer(io::stderr);
            let own = Targets::new().with_target("rowtap", tracing::Level::INFO);
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(own)).ok();
        }
    }
}

pub fn logs_json() -> bool {
    tracing::dispatcher::has_been_set()
}

/// Writes one line to standard error. With `--log-format json`, the line's first word gives its level.
pub fn say(line: impl AsRef<str>) {
    let line = plain(line.as_ref());
    match line.split_once(": ") {
        _ if !logs_json() => drop(writeln!(io::stderr(), "{line}")),
        Some(("error", message)) => tracing::error!("{message}"),
        Some(("attention" | "warning" | "unfinished", _)) => tracing::warn!("{line}"),
        _ => tracing::info!("{line}"),
    }
}

/// Shows a drain's progress. The bar hides itself off a terminal.
#[derive(Default)]
pub struct Watcher(Option<ProgressBar>);

impl Watcher {
    pub fn show(&mut self, progress: Progress<'_>, report: fn(&Summary)) {
        let bar = self.0.take();
        match progress {
            Progress::Scanning { table, sending, rows, estimate } if rows < estimate && !logs_json() => {
                let style =
                    || ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} rows, {eta} left");
                let bar = self.0.insert(
                    bar.unwrap_or_else(|| ProgressBar::new(estimate).with_style(style().expect("it is valid"))),
                );
                bar.set_message(plain(&format!("{} {table}", if sending { "sending" } else { "checking" })));
                bar.set_length(estimate);
                bar.set_position(rows);
            }
            other => {
                drop(bar);
                match other {
                    Progress::Resending { table, reason } => say(format!("sending {table} again: {reason}")),
                    Progress::Followed(summary) => report(summary),
                    Progress::Retrying { error, pause } => {
                        say(format!("warning: {error:#}; trying again in {pause:?}"))
                    }
                    Progress::Note(note) => say(format!("note: {note}")),
                    Progress::Warning(warning) => say(format!("warning: {warning}")),
                    _ => {}
                }
            }
        }
    }
}

/// Writes to standard output. A reader that has gone away is no fault.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Asks a yes-or-no question. The answer is no unless standard input is a terminal.
pub fn confirm(question: &str) -> Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        write!(io::stderr(), "{question} [y/N] ")?;
        io::stdin().read_line(&mut answer)?;
    }
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// Masks anything that looks like a password, and shows control characters rather than obeying them.
pub fn plain(text: &str) -> String {
    masked(text).chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `1 table`, `2,500 tables`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", HumanCount(number))
}

/// Lines of aligned cells. The columns in `numbers` are aligned to the right.
pub fn columns(rows: &[Vec<String>], numbers: std::ops::Range<usize>) -> Vec<String> {
    let rows = rows.iter().map(|row| row.iter().map(|cell| plain(cell)).collect_vec()).collect_vec();
    let widths =
        (0..rows[0].len()).map(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0)).collect_vec();
    let cell = |(index, (cell, width)): (usize, (&String, &usize))| {
        if numbers.contains(&index) { format!("{cell:>width$}") } else { format!("{cell:width$}") }
    };
    rows.iter().map(|row| row.iter().zip(&widths).enumerate().map(cell).join("  ").trim_end().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn passwords_and_control_characters_do_not_get_through() {
        assert_eq!(plain("no table postgres://app:p@ss/w d@db/shop"), "no table postgres://app:***@db/shop");
        assert_eq!(plain("host=db Password={hun; ter}"), "host=db Password=***");
        assert_eq!(plain("a\x1b[2J\nb"), r"a\u{1b}[2J\nb");
    }
}
