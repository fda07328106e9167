"""What the sections share: the workload, the binary, and how results are printed."""

import json
import shutil
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from database import Cost, Database, database, timed

COLUMNS = ["id", "customer", "state", "total", "quantity", "rate", "paid", "placed", "note", "code"]

UPDATE = "update orders set state = 'paid', quantity = quantity + 1"


def create_orders(db: Database, name: str = "orders") -> str:
    key = "integer" if db.engine == "sqlite" else "bigint"
    instant = "timestamptz" if db.engine == "postgres" else "datetime(6)"
    return (
        f"create table {name}(id {key} primary key, customer int, state varchar(12), total decimal(12, 2), "
        f"quantity int, rate double precision, paid boolean, placed {instant}, note varchar(100), code varchar(32));"
    )


def order(db: Database) -> str:
    """The values of the order numbered `g`."""
    placed, note, code = {
        "postgres": ("now() - g * interval '1.001 s'", "'Leave it at the door of number ' || g", "md5(g::text)"),
        "sqlite": (
            "datetime(1700000000 + g, 'unixepoch')",
            "'Leave it at the door of number ' || g",
            "hex(randomblob(16))",
        ),
    }.get(db.engine, ("now(6) - interval g second", "concat('Leave it at the door of number ', g)", "md5(g)"))
    return f"g, g % 50000, 'new', g % 100000 / 100.0, g % 7, g / 7e0, g % 2 = 0, {placed}, {note}, {code}"


def insert_orders(db: Database, rows: int, first: int = 1, each: int = 10_000) -> str:
    """In transactions of `each` rows."""
    starts = range(first, first + rows, each)
    series = (db.series(start, min(start + each, first + rows) - 1) for start in starts)
    return "".join(f"insert into orders select {order(db)} from {numbers};\n" for numbers in series)


def backlog(db: Database, rows: int, update: bool) -> str:
    """Makes the table, and returns the work."""
    db.sql(create_orders(db) + (insert_orders(db, rows) if update else ""))
    return UPDATE + ";" if update else insert_orders(db, rows)


@dataclass
class Bench:
    binary: str
    scratch: Path
    rows: int
    runs: int

    def database(self, engine: str) -> AbstractContextManager[Database]:
        return database(engine, self.scratch)

    def rowtap(self, db: Database, command: str, *arguments: str) -> Cost:
        return timed([self.binary, command, "--source", db.url, *arguments])

    def scaled(self, share: float) -> "Bench":
        return replace(self, rows=int(self.rows * share))

    def status(self, db: Database) -> dict[str, Any]:
        command = [self.binary, "status", "--source", db.url, "--format", "json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    def capture(self, db: Database, *tables: str) -> None:
        self.rowtap(db, "install", *(tables or ["orders"]))
        db.age()
        self.drain(db, None)

    def drain(self, db: Database, events: int | None, *arguments: str) -> Cost:
        """Drains to a directory, and checks that it got that many events."""
        out = self.scratch / "out"
        db.settle()
        cost = self.rowtap(db, "drain", "--to", str(out), *arguments)
        files = [file for path in out.glob("_manifests/*") for file in json.loads(path.read_text())["files"]]
        found = sum(lines(out / file["path"]) if file["path"].endswith("jsonl") else file["rows"] for file in files)
        check(events in (None, found), f"{found} events arrived, not {events}")
        shutil.rmtree(out)
        return cost

    def medians(self, run: Callable[[], tuple[float, ...]]) -> list[float]:
        return [median(column) for column in zip(*(run() for _ in range(self.runs)), strict=True)]


def lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(piece.count(b"\n") for piece in iter(lambda: file.read(1 << 20), b""))


def check(holds: bool, fault: str) -> None:
    if not holds:
        raise SystemExit(f"wrong output: {fault}")


def report(measure: str, ours: str, peer: str = "", ratio: float | None = None) -> None:
    print(f"| {measure} | {ours} | {peer} | {'' if ratio is None else f'{ratio:.2f}x'} |", flush=True)


def rate(rows: int, seconds: float) -> str:
    return f"{float(f'{rows / seconds:.3g}'):,.0f}/s"
