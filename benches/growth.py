"""Every command on every engine, as the tables or the rows grow tenfold."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from threading import Event

from bench import Bench, create_orders, insert_orders, report
from database import ENGINES, Cost, Database, timed


def create_tables(db: Database, tables: int) -> None:
    names = [f"orders_{number}" for number in range(tables)]
    db.sql("".join(f"{create_orders(db, name)} insert into {name}(id) values (0);" for name in names))


def summary(costs: dict[str, Cost]) -> str:
    times = ", ".join(f"{name} {cost.seconds:.2f} s" for name, cost in costs.items())
    return f"{times}; at most {max(cost.megabytes for cost in costs.values()):.0f} MB"


@contextmanager
def writer(db: Database) -> Iterator[list[float]]:
    """Writes ten rows a second meanwhile, and lists how long each took."""
    waits, done = [], Event()
    prompt = {"postgres": [], "sqlite": ["-cmd", ".timeout 60000"]}.get(db.engine, ["--unbuffered"])

    def write() -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*db.client, *prompt], bufsize=0, **pipes) as client:
            while not done.wait(0.1):
                started = time.perf_counter()
                client.stdin.write(b"update orders_0 set quantity = 1; select 1;\n")
                if client.stdout.readline() != b"1\n":
                    raise SystemExit("the application's write failed")
                waits.append(time.perf_counter() - started)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            yield waits
        finally:
            done.set()
            writing.result()


def idle(bench: Bench) -> None:
    """200 tables, and nothing to do."""
    for engine in ENGINES:
        with bench.database(engine) as db:
            create_tables(db, 200)
            bench.rowtap(db, "install", "orders_*")
            db.age()
            bench.drain(db, 200)
            (seconds,) = bench.medians(lambda db=db: (bench.drain(db, 0).seconds,))
            report(f"{engine}, a drain of 200 tables with nothing to do", f"{seconds:.2f} s")


def tables(bench: Bench) -> None:
    """Tables of one row each."""
    for engine, count in product(ENGINES, [100, 1000]):
        with bench.database(engine) as db, bench.database(engine) as copy:
            create_tables(db, count)
            to_copy = ["--to", copy.destination, "--consumer", "copy"]
            with writer(db) as waits:
                costs = {"install": bench.rowtap(db, "install", "orders_*")}
            db.age()
            costs["first drain"] = bench.drain(db, count)
            costs["idle drain"] = bench.drain(db, 0)
            costs["status"] = bench.rowtap(db, "status")
            costs["first copy"] = bench.rowtap(db, "drain", *to_copy)
            costs["verify"] = bench.rowtap(db, "verify", *to_copy)
            costs["uninstall"] = bench.rowtap(db, "uninstall", "--all")
            longest = f"a write waited at most {max(waits, default=0):.2f} s during install"
            report(f"{engine}, {count:,} tables", f"{summary(costs)}; {longest}")


def rows(bench: Bench) -> None:
    """One table, with as many rows as it then has pending changes."""
    for engine, count in product(ENGINES, [bench.rows // 40, bench.rows // 4]):
        with bench.database(engine) as db, bench.database(engine) as copy:
            db.sql(create_orders(db) + insert_orders(db, count))
            costs, to_copy = {"install": bench.rowtap(db, "install", "orders")}, ["--to", copy.destination]
            db.age()
            db.settle()
            costs["first copy"] = bench.rowtap(db, "drain", *to_copy)
            costs["verify"] = bench.rowtap(db, "verify", *to_copy)
            bench.rowtap(db, "resend", "orders")
            costs["resend and drain"] = bench.rowtap(db, "drain", *to_copy)
            db.sql(insert_orders(db, count, count + 1))
            db.settle()
            costs |= {command: bench.rowtap(db, command) for command in ["status", "peek"]}
            costs["uninstall"] = bench.rowtap(db, "uninstall", "--all", "--force")
            report(f"{engine}, {count:,} rows", summary(costs))
    report("`demo`", f"{timed(['env', f'TMPDIR={bench.scratch}', bench.binary, 'demo']).seconds:.2f} s")
