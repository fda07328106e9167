"""Scratch databases, driven through each engine's own client."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

ENGINES = ["postgres", "mysql", "mariadb", "sqlite"]
NUMBERS = count()


@dataclass
class Cost:
    seconds: float
    cpu: float
    megabytes: float
    ended: float


def timed(command: list[str], script: str = "", output: Path = Path(os.devnull)) -> Cost:
    """Runs a command that must succeed."""
    with output.open("wb") as out:
        # A child starts with its parent's peak memory, so a small process stands between.
        measured = ["/usr/bin/time", "--format", "%U %S %M", *command]
        started = time.perf_counter()
        done = subprocess.run(measured, input=script.encode(), stdout=out, stderr=subprocess.PIPE, check=False)
        seconds = time.perf_counter() - started
    if done.returncode:
        raise SystemExit(f"{Path(command[0]).name} failed: {done.stderr.decode()[-2000:]}")
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return Cost(seconds, user + system, kilobytes / 1024, started + seconds)


class Database:
    def __init__(self, engine: str, name: str, scratch: Path) -> None:
        self.engine, self.numbers = engine, 0
        self.bin = Path(os.environ.get(f"ROWTAP_TEST_{engine.upper()}_BIN", ""))
        if engine == "sqlite":
            self.url = str(scratch / f"{name}.db")
            self.destination = f"sqlite:{self.url}"
            self.client = ["sqlite3", "-bail", self.url]
            return
        server = urlsplit(os.environ[f"ROWTAP_TEST_{engine.upper()}_URL"])
        self.url = self.destination = server._replace(path=name).geturl()
        if engine == "postgres":
            self.client = [str(self.bin / "psql"), "-XqAt", "-vON_ERROR_STOP=1", self.url]
        else:
            login = [f"-h{server.hostname}", f"-P{server.port}", f"-u{server.username}", f"-p{server.password}"]
            self.client = [str(self.bin / "mysql"), "--no-defaults", "--quick", "-BN", *login, name]

    def sql(self, script: str) -> str:
        done = subprocess.run(self.client, input=script, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{done.stderr}\nin: {script[:300]}")
        return done.stdout.strip()

    def series(self, first: int, last: int) -> str:
        """A table of the numbers `g` in that range, of at most a million."""
        if self.engine == "postgres":
            return f"generate_series({first}::int8, {last}) g"
        if last - first >= self.numbers:
            self.numbers, digits = last - first + 1, " union all ".join(f"select {digit} as d" for digit in range(100))
            self.sql(
                "drop table if exists numbers; create table numbers(n integer primary key); insert into numbers "
                f"select a.d * 10000 + b.d * 100 + c.d from ({digits}) a, ({digits}) b, ({digits}) c "
                f"where a.d <= {(last - first) // 10000} order by 1"
            )
        return f"(select n + {first} as g from numbers where n <= {last - first}) s"

    def age(self) -> None:
        """MySQL dates a table in whole seconds, so one that is newer than that at a drain is audited by the next."""
        if self.engine in ("mysql", "mariadb"):
            time.sleep(2)

    def settle(self) -> None:
        """Leaves no dirty pages of the set-up for a measurement to pay for."""
        if self.engine == "postgres":
            self.sql("checkpoint")
        os.sync()

    def rest(self) -> float:
        """Waits until InnoDB has finished in the background, and returns when that was."""
        while self.engine in ("mysql", "mariadb"):
            since, process = time.perf_counter(), self.server_process()
            before = sum(map(cpu_of, process.glob("task/*")))
            time.sleep(0.5)
            if sum(map(cpu_of, process.glob("task/*"))) - before < 0.1:
                return since
        return time.perf_counter()

    def server_process(self) -> Path:
        return Path("/proc", Path(self.sql("select @@pid_file")).read_text().strip())

    def server_cpu(self, script: str) -> float:
        """The CPU seconds that the engine spends on a script."""
        if self.engine == "sqlite":
            return timed(self.client, script).cpu
        if self.engine == "postgres":
            clock = "select split_part(pg_read_file('/proc/self/schedstat'), ' ', 1);"
            lines = self.sql(f"set synchronous_commit = off; {clock} {script}; {clock}").split()
            return (int(lines[-1]) - int(lines[0])) / 1e9
        process = self.server_process()
        before = {task: cpu_of(task) for task in process.glob("task/*")}
        self.sql(script)
        return sum(cpu_of(task) - before.get(task, 0) for task in process.glob("task/*"))


def cpu_of(task: Path) -> float:
    """Zero for a thread that has just ended."""
    try:
        return int((task / "schedstat").read_text().split()[0]) / 1e9
    except (FileNotFoundError, ProcessLookupError):
        return 0


@contextmanager
def database(engine: str, scratch: Path) -> Iterator[Database]:
    name = f"bench_{os.getpid()}_{next(NUMBERS)}"
    db, server = (
        Database(engine, name, scratch),
        Database(engine, "postgres" if engine == "postgres" else "sys", scratch),
    )
    if engine == "sqlite":
        db.sql("pragma journal_mode = wal")
    else:
        server.sql(f"create database {name}")
    try:
        yield db
    finally:
        if engine == "sqlite":
            for file in scratch.glob(f"{name}.db*"):
                file.unlink()
        else:
            server.sql(f"drop database {name}")
