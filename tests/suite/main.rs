//! Runs the `rowtap` binary against real databases: SQLite always, and each server that the environment names.
//! `tests/run` starts those servers.

mod asked;
mod backups;
mod bloat;
mod bucket;
mod cascades;
mod cases;
mod config;
mod consumers;
mod copies;
mod crash;
mod credentials;
mod database;
mod delivery;
mod differential;
mod evolving;
mod faults;
mod following;
mod formats;
mod gaps;
mod installing;
#[cfg(feature = "kafka")]
mod kafka;
mod linked;
mod locks;
mod model;
mod modes;
mod monitoring;
mod mysql;
mod nesting;
mod owners;
mod pairs;
mod postgres;
mod relay;
mod replay;
mod restores;
mod rights;
mod rowtap;
mod server;
mod session;
mod sharing;
mod sqlite;
mod sqlserver;
mod upgrade;
mod verifying;

use libtest_mimic::{Arguments, Trial};

use self::database::Database;
use self::server::{Engine, Server};

/// A test, and the engines that it is for.
pub struct Test {
    name: String,
    engines: Vec<Engine>,
    /// It needs what only a real SQL Server has.
    beyond_babelfish: bool,
    /// It also runs with a DBA who is no superuser, and an ETL role behind a pooler.
    hosted: bool,
    run: std::sync::Arc<dyn Fn(&mut Database) + Send + Sync>,
}

impl Test {
    fn runs_on(&self, server: &Server) -> bool {
        let in_scope =
            !server.triggers_only || ["cases::", "differential::"].iter().any(|part| self.name.starts_with(part));
        self.engines.contains(&server.engine) && (self.hosted || !server.hosted) && in_scope
    }
}

/// The tests whose name has the first text need the `ROWTAP_TEST_` variable that ends in the second.
const NEEDS: [(&str, &str); 9] = [
    ("bucket::", "S3_URL"),
    ("duckdb", "DUCKDB"),
    ("kafka::", "KCAT"),
    ("real_broker", "KAFKA_URL"),
    ("certificate", "CA"),
    ("sysbench", "SYSBENCH"),
    ("upgrade::", "RELEASED"),
    ("after_an_upgrade", "RELEASED"),
    ("other_users", "SQLITE_BIN"),
];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(format!("ROWTAP_TEST_{}", name.to_uppercase())).ok()
}

/// The seeds of `ROWTAP_TEST_SEEDS=FROM..TO`, or else the `usual` ones.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    variable("seeds").map_or(usual, |seeds| {
        let (from, to) = seeds.split_once("..").expect("ROWTAP_TEST_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    })
}

/// Lists functions that take a new database, under the engines that they are for.
#[macro_export]
macro_rules! tests {
    ($($engines:expr => [$($test:ident),* $(,)?]),* $(,)?) => {
        pub fn tests() -> Vec<$crate::Test> {
            let module = module_path!().trim_start_matches("suite::");
            vec![$($($crate::Test {
                name: format!("{module}::{}", stringify!($test)),
                engines: $engines.to_vec(),
                beyond_babelfish: $crate::sqlserver::BEYOND_BABELFISH.contains(&stringify!($test)),
                hosted: matches!(module, "consumers" | "upgrade") || stringify!($test).starts_with("a_directory_gets"),
                run: std::sync::Arc::new($test),
            }),*),*]
        }
    };
}

fn main() -> std::process::ExitCode {
    let tests = [
        backups::tests(),
        bloat::tests(),
        bucket::tests(),
        cascades::tests(),
        cases::tests(),
        config::tests(),
        consumers::tests(),
        copies::tests(),
        crash::tests(),
        credentials::tests(),
        delivery::tests(),
        differential::tests(),
        evolving::tests(),
        faults::tests(),
        following::tests(),
        formats::tests(),
        gaps::tests(),
        installing::tests(),
        #[cfg(feature = "kafka")]
        kafka::tests(),
        linked::tests(),
        locks::tests(),
        model::tests(),
        modes::tests(),
        monitoring::tests(),
        mysql::tests(),
        nesting::tests(),
        owners::tests(),
        postgres::tests(),
        restores::tests(),
        rights::tests(),
        sharing::tests(),
        sqlite::tests(),
        sqlserver::tests(),
        upgrade::tests(),
        verifying::tests(),
    ];
    let (servers, absent) = Server::all();
    let mut trials = pairs::trials(&servers);
    for test in tests.iter().flatten() {
        for server in servers.iter().filter(|server| test.runs_on(server)) {
            let (run, server) = (test.run.clone(), server.clone());
            let ignored = server.babelfish && test.beyond_babelfish;
            let trial = Trial::test(format!("{}::{}", server.name, test.name), move || {
                run(&mut Database::new(&server));
                Ok(())
            });
            trials.push(trial.with_ignored_flag(ignored));
        }
    }
    let unless_lacking = |trial: Trial| {
        let lacks = NEEDS.iter().any(|(part, name)| trial.name().contains(part) && variable(name).is_none());
        let lacks = lacks || (trial.name().contains("other_users") && !rustix::process::geteuid().is_root());
        if lacks { trial.with_ignored_flag(true) } else { trial }
    };
    let mut arguments = Arguments::from_args();
    // Many tests spend their time waiting for a lock or a timeout. One more thread keeps the cores busy meanwhile.
    arguments.test_threads.get_or_insert_with(|| std::thread::available_parallelism().unwrap().get() + 1);
    let conclusion = libtest_mimic::run(&arguments, trials.into_iter().map(unless_lacking).collect());
    if !absent.is_empty() {
        eprintln!("not run, for want of a server: {}", absent.join(", "));
    }
    conclusion.exit_code()
}
