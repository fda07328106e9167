//! Runs the binary.

use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::database::Database;
use crate::replay::{Event, Replay};
use crate::server::Engine;

pub const BINARY: &str = env!("CARGO_BIN_EXE_rowtap");

#[derive(Debug)]
pub struct Outcome {
    /// `None` if it was killed.
    pub exit: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Self::from(command.output().unwrap())
    }

    #[track_caller]
    pub fn exits(self, expected: i32) -> Self {
        assert_eq!(self.exit, Some(expected), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text) || self.stdout.contains(text), "no {text:?} in: {self:.2000?}");
        self
    }

    /// A last line that was cut short is no event.
    pub fn events(&self) -> Vec<Event> {
        parse(&self.stdout[..self.stdout.rfind('\n').map_or(0, |end| end + 1)])
    }
}

impl From<Output> for Outcome {
    #[track_caller]
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(
            !stdout.contains("test-password") && !stderr.contains("test-password"),
            "a password was shown: {stderr}"
        );
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { exit: output.status.code(), stdout, stderr }
    }
}

/// A command in the background, which is killed if its test fails.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(mut command: Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    #[track_caller]
    pub fn terminate(self) -> Outcome {
        self.signal(Signal::TERM)
    }

    #[track_caller]
    pub fn signal(mut self, signal: Signal) -> Outcome {
        let child = self.0.as_mut().unwrap();
        kill_process(Pid::from_child(child), signal).unwrap();
        until("the command ends", || child.try_wait().unwrap().is_some());
        Outcome::from(self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().ok();
            eprintln!("{}", String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr));
        }
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Counts from `first` for a loop that is left in another way, and fails the test if that takes five minutes.
pub fn rounds(first: u32) -> impl Iterator<Item = u32> {
    let deadline = Instant::now() + Duration::from_secs(300);
    (first..).inspect(move |round| assert!(Instant::now() < deadline, "a loop was still running in round {round}"))
}

fn parse(lines: &str) -> Vec<Event> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `arguments` are split as a shell would.
pub fn command(source: &str, arguments: &str) -> Command {
    command_of(BINARY.as_ref(), source, arguments)
}

fn command_of(binary: &Path, source: &str, arguments: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(shlex::split(arguments).unwrap()).env("ROWTAP_SOURCE", source);
    // No client may look for a cloud's metadata address, whatever a test leaves out.
    command.envs([
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("AWS_ACCESS_KEY_ID", "none"),
        ("AWS_SECRET_ACCESS_KEY", "none"),
    ]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

impl Database {
    /// It runs in the database's scratch folder.
    pub fn command(&self, arguments: &str) -> Command {
        match &self.etl {
            Some((role, _)) if arguments.starts_with("install") => {
                self.command_as(&self.url, &format!("{arguments} --grant {role}"))
            }
            Some((_, url)) if !arguments.starts_with("uninstall") => self.command_as(url, arguments),
            _ => self.command_as(&self.url, arguments),
        }
    }

    pub fn command_as(&self, source: &str, arguments: &str) -> Command {
        self.asked.lock().unwrap().note_command(&shlex::split(arguments).unwrap());
        let mut command = command_of(&self.binary, source, arguments);
        if self.engine == Engine::SqlServer && arguments.starts_with("install") {
            command.arg("--yes");
        }
        command.current_dir(self.path("")).envs(self.environment.clone());
        command
    }

    #[track_caller]
    pub fn rowtap(&self, arguments: &str) -> Outcome {
        let asked = self.asked.lock().unwrap().clone();
        let outcome = Outcome::of(&mut self.command(arguments));
        if arguments.contains("install") && !matches!(outcome.exit, Some(0 | 3)) {
            *self.asked.lock().unwrap() = asked;
        }
        outcome
    }

    #[track_caller]
    pub fn copy_to(&self, copy: &Database, arguments: &str) -> Outcome {
        self.rowtap(&format!("drain --to {} {arguments}", copy.as_destination()))
    }

    #[track_caller]
    fn drained(&self) -> Vec<Event> {
        let printed = self.rowtap(&format!("drain --to {}", self.to)).exits(0).events();
        if self.to == "-" { printed } else { load(&self.path(self.to)) }
    }

    /// Drains, and applies the events.
    #[track_caller]
    pub fn drain(&self, replay: &mut Replay) -> Vec<Event> {
        let events = self.drained();
        replay.apply_all(&events);
        events
    }

    /// Installs, and drains the snapshot into a new replay.
    #[track_caller]
    pub fn install(&self, arguments: &str) -> Replay {
        self.rowtap(&format!("install {arguments}")).exits(0);
        let mut replay = Replay::default();
        self.drain(&mut replay);
        replay
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.rowtap("status --format json").stdout).unwrap()
    }

    /// Drains once more, and shows that the replay is right, that nothing else is pending, and that rowtap goes.
    #[track_caller]
    pub fn conclude(&self, replay: &mut Replay) {
        self.drain(replay);
        replay.compare_all(self, &[]);
        self.remove_rowtap();
    }

    #[track_caller]
    pub fn remove_rowtap(&self) {
        assert_eq!(self.drained(), [], "a drain with nothing new sent events");
        self.rowtap("uninstall --all").exits(0);
        assert_eq!(self.traces(), [""; 0]);
    }
}

/// Loads each published batch and removes its files, as a user's loader would.
pub fn load(directory: &Path) -> Vec<Event> {
    use sha2::Digest;
    let manifests = std::fs::read_dir(directory.join("_manifests")).into_iter().flatten();
    let mut manifests: Vec<_> = manifests.map(|entry| entry.unwrap().path()).collect();
    manifests.sort();
    let mut events = Vec::new();
    for path in manifests {
        let manifest: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        for file in manifest["files"].as_array().unwrap() {
            let path = directory.join(file["path"].as_str().unwrap());
            let text = std::fs::read_to_string(&path).unwrap();
            let checksum: String = sha2::Sha256::digest(&text).iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!((&file["rows"], &file["bytes"]), (&text.lines().count().into(), &text.len().into()));
            assert_eq!(file["sha256"], checksum);
            events.extend(parse(&text));
            std::fs::remove_file(path).unwrap();
        }
        std::fs::remove_file(path).unwrap();
    }
    events
}
