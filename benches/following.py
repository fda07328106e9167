"""A drain that follows: its latency, its cost when idle, and what the application loses."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from statistics import median, quantiles
from urllib.parse import urlsplit

from bench import UPDATE, Bench, check, create_orders, insert_orders, rate, report
from database import Database, cpu_of


@contextmanager
def follow(bench: Bench, db: Database, output: int = subprocess.DEVNULL) -> Iterator[subprocess.Popen[bytes]]:
    command = [bench.binary, "drain", "--source", db.url, "--to", "-", "--follow"]
    with subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL) as drain:
        try:
            yield drain
        finally:
            drain.terminate()
    check(drain.returncode == 0, f"the drain exited {drain.returncode}")


def server_cpu(db: Database) -> float:
    if db.engine == "postgres":
        pids = db.sql("select pid from pg_stat_activity where application_name = 'rowtap'").split()
        return sum(cpu_of(Path("/proc", pid)) for pid in pids)
    return sum(cpu_of(task) for task in db.server_process().glob("task/*"))


def latency(bench: Bench) -> None:
    """200 tables, of which one gets about four rows a second."""
    for engine in ["postgres", "mysql"]:
        with bench.database(engine) as db:
            db.sql("".join(create_orders(db, f"orders_{number}") for number in range(200)))
            bench.rowtap(db, "install", "orders_*")
            db.age()
            bench.rowtap(db, "drain", "--to", "-")
            with follow(bench, db, subprocess.PIPE) as drain:
                time.sleep(5)
                before = server_cpu(db)
                time.sleep(40)
                report(f"{engine}, following 200 idle tables", f"{(server_cpu(db) - before) / 40:.1%} of a core")
                delays = commit_to_delivery(db, drain)
                times = f"median {median(delays):.0f} ms, 95th percentile {quantiles(delays, n=20)[-1]:.0f} ms"
                report(f"{engine}, from a write to its delivery", times)


def commit_to_delivery(db: Database, drain: subprocess.Popen[bytes]) -> list[float]:
    """The clock starts as the statement is sent, so its own time counts too."""
    delays, rng = [], Random(1)
    with subprocess.Popen(db.client, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as client:
        assert client.stdin and drain.stdout
        for number in range(100):
            time.sleep(rng.uniform(0.05, 0.4))
            started = time.perf_counter()
            client.stdin.write(f"insert into orders_7(id) values ({number});\n".encode())
            check(f'"id":{number}}}'.encode() in drain.stdout.readline(), "another event came")
            delays.append((time.perf_counter() - started) * 1000)
    return delays


def workload(db: Database, seconds: int | None) -> list[str]:
    """The command that runs it for so long, or else the one that makes its tables."""
    if db.engine == "postgres":
        arguments = ["-n", "-c4", "-Mprepared", f"-T{seconds}"] if seconds else ["-iq", "-s5"]
        return [str(db.bin / "pgbench"), *arguments, db.url]
    url = urlsplit(db.url)
    login = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password, "db": url.path[1:]}
    options = [f"--mysql-{name}={value}" for name, value in login.items()] + ["--table-size=100000", "--threads=4"]
    return ["sysbench", "oltp_read_write", *options, *([f"--time={seconds}", "run"] if seconds else ["prepare"])]


def prepare(db: Database) -> None:
    subprocess.run(workload(db, None), capture_output=True, check=True)


def capture(bench: Bench, db: Database) -> None:
    bench.rowtap(db, "install", "pgbench_*" if db.engine == "postgres" else "sbtest*")
    db.age()
    bench.rowtap(db, "drain", "--to", "-")


def transactions(output: str) -> float:
    """A second."""
    return float(re.findall(r"^(?:tps = | +transactions: +\d+ +\()([\d.]+)", output, re.MULTILINE)[0])


def throughput(db: Database) -> float:
    """After a warm-up, since a virtual disk is faster for a while after a rest."""
    db.settle()
    runs = [subprocess.run(workload(db, seconds), capture_output=True, text=True, check=True) for seconds in [5, 10]]
    return transactions(runs[-1].stdout)


def application(bench: Bench) -> None:
    """The application, its server and the drain share the same cores. Waiting for a disk can hide what they take."""
    for engine, name in [("postgres", "pgbench"), ("mysql", "sysbench"), ("mysql", "sysbench without fsync")]:
        with bench.database(engine) as db, ExitStack() as stack:
            if name.endswith("without fsync"):
                db.sql("set global sync_binlog = 0, innodb_flush_log_at_trx_commit = 2")
                stack.callback(db.sql, "set global sync_binlog = default, innodb_flush_log_at_trx_commit = default")

            def run(db: Database = db) -> tuple[float, ...]:
                plain = throughput(db)
                capture(bench, db)
                captured = throughput(db)
                bench.rowtap(db, "drain", "--to", "-")
                with follow(bench, db):
                    followed = throughput(db)
                bench.rowtap(db, "uninstall", "--all", "--force")
                return plain, captured, followed

            prepare(db)
            plain, captured, followed = bench.medians(run)
            for how, ours in [("captured", captured), ("captured and followed", followed)]:
                report(f"{name}, {how}", f"{ours:,.0f} tps", f"no capture {plain:,.0f} tps", ours / plain)


@contextmanager
def snapshot_held(db: Database) -> Iterator[None]:
    """With a lock on every table, as pg_dump has."""
    tables = db.sql("select string_agg(relid::regclass::text, ', ') from pg_stat_user_tables")
    statement = f"lock table {tables} in access share mode; select 1"
    with subprocess.Popen(db.client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as holder:
        assert holder.stdin and holder.stdout
        holder.stdin.write(f"begin isolation level repeatable read; {statement};\n".encode())
        holder.stdout.readline()
        yield


def steady(bench: Bench) -> None:
    """Ten minutes of three loads at once, as the largest backlog and size in each two minutes."""
    loads = {"pgbench": "postgres", "pgbench under an old snapshot": "postgres", "sysbench": "mysql"}
    with ExitStack() as stack:
        databases = {name: stack.enter_context(bench.database(engine)) for name, engine in loads.items()}
        for db in databases.values():
            prepare(db)
            capture(bench, db)
        stack.enter_context(snapshot_held(databases["pgbench under an old snapshot"]))
        for db in databases.values():
            stack.enter_context(follow(bench, db))
        running = [subprocess.Popen(workload(db, 600), stdout=subprocess.PIPE, text=True) for db in databases.values()]
        started, peaks = time.monotonic(), {name: [[0, 0] for _ in range(5)] for name in loads}
        while (period := int((time.monotonic() - started) // 120)) < 5:
            for name, db in databases.items():
                pending = sum(table["pending"] for table in bench.status(db)["tables"])
                peaks[name][period] = list(map(max, peaks[name][period], [pending, size_on_disk(db)]))
            time.sleep(5)
        for name, load in zip(loads, running, strict=True):
            levels = "; ".join(f"{rows:,} changes, {size / 1e6:.1f} MB" for rows, size in peaks[name])
            report(f"Ten minutes of {name}, at {transactions(load.communicate()[0]):,.0f} tps", levels)


def size_on_disk(db: Database) -> int:
    if db.engine == "postgres":
        tables = "pg_class where relname ~ '^(changes|spill)_' and relkind = 'r'"
        return int(db.sql(f"select sum(pg_total_relation_size(oid)) from {tables}"))
    folder = Path(db.sql("select concat(@@datadir, database())"))
    return sum(file.stat().st_size for file in folder.glob("_rowtap_changes_*"))


def old_snapshot(bench: Bench) -> None:
    """Equal backlogs, and then one change each time, while their rows cannot go and after they have gone."""
    rows = bench.rows // 5
    for name in ["An old snapshot", "A consumer that does not drain"]:
        with bench.database("postgres") as db, ExitStack() as obstacle:
            db.sql(create_orders(db))
            bench.capture(db)
            if name == "An old snapshot":
                obstacle.enter_context(snapshot_held(db))
            else:
                bench.rowtap(db, "drain", "--to", "-", "--consumer", "slow")
                obstacle.callback(bench.rowtap, db, "drop-consumer", "slow")

            def cycle(number: int, db: Database = db) -> str:
                db.sql(insert_orders(db, rows, 1 + number * rows))
                bulk = rate(rows, bench.drain(db, rows).seconds)
                db.sql(f"{UPDATE} where id = 1")
                return f"{bulk}, {bench.drain(db, 1).seconds:.2f} s, {size_on_disk(db) / 1e6:.0f} MB"

            held = [cycle(number) for number in range(30)]
            obstacle.close()
            db.sql("vacuum rowtap.changes_1_orders, rowtap.spill_1_orders")
            report(f"{name}: drains 1, 10 and 30; then after it", "; ".join([held[0], held[9], held[29], cycle(30)]))
