"""Data of other shapes, to files and to a mirror on the same engine, at two sizes."""

import re
from collections.abc import Callable
from itertools import product

from bench import Bench, check, create_orders, insert_orders, order, rate, report
from database import ENGINES, Database

# Makes the table `orders`, and returns the work that logs so many changes.
Shape = Callable[[Database, int], str]


def wide(db: Database, rows: int) -> str:
    db.sql(f"create table orders(id int primary key, {', '.join(f'c{n} int' for n in range(300))})")
    return f"insert into orders select g, {', '.join(f'g + {n}' for n in range(300))} from {db.series(1, rows)}"


def large_values(db: Database, rows: int) -> str:
    kind, body = {
        "postgres": ("text", "repeat(md5(g::text), 32768)"),
        "sqlite": ("text", "hex(randomblob(524288))"),
    }.get(db.engine, ("longtext", "repeat(md5(g), 32768)"))
    db.sql(f"create table orders(id int primary key, body {kind})")
    return f"insert into orders select g, {body} from {db.series(1, rows)}"


def keyed_by(kind: str) -> Shape:
    def shape(db: Database, rows: int) -> str:
        key = {"postgres": f"md5(g::text)::{kind}", "sqlite": "hex(randomblob(16))"}.get(db.engine, "md5(g)")
        db.sql(re.sub(r"\w+ primary key", f"{kind} primary key", create_orders(db)))
        return f"insert into orders select {order(db).replace('g', key, 1)} from {db.series(1, rows)}"

    return shape


def hot_rows(db: Database, rows: int) -> str:
    db.sql(create_orders(db) + insert_orders(db, 100))
    return "update orders set quantity = quantity + 1;\n" * (rows // 100)


def one_transaction(db: Database, rows: int) -> str:
    db.sql(create_orders(db))
    return insert_orders(db, rows, each=rows)


def small_transactions(db: Database, rows: int) -> str:
    db.sql(create_orders(db))
    loop = f"for g in 1..{rows} loop insert into orders values ({order(db)}); commit; end loop"
    return f"set synchronous_commit = off; do $$ begin {loop}; end $$"


def no_key(db: Database, rows: int) -> str:
    db.sql(create_orders(db).replace(" primary key", ""))
    return insert_orders(db, rows)


# Each with its larger size on Postgres, as a share of --rows, and the engines on which it differs from the others.
SHAPES: dict[str, tuple[Shape, float, list[str]]] = {
    "300 columns": (wide, 0.1, ENGINES),
    "1 MB values": (large_values, 0.0005, ENGINES),
    "text keys": (keyed_by("varchar(32)"), 0.5, ENGINES),
    "UUID keys": (keyed_by("uuid"), 0.5, ["postgres"]),
    "100 hot rows": (hot_rows, 0.5, ENGINES),
    "no key": (no_key, 0.5, ENGINES),
    "one transaction": (one_transaction, 5, ["postgres"]),
    "one-row transactions": (small_transactions, 1, ["postgres"]),
}


def drain_both(bench: Bench, engine: str, shape: Shape, rows: int) -> list[str]:
    """The files' consumer goes first, and the mirror's purges."""
    with bench.database(engine) as db, bench.database(engine) as copy:
        work, to_copy = shape(db, rows), ["drain", "--to", copy.destination, "--consumer", "copy"]
        bench.capture(db)
        bench.rowtap(db, *to_copy)
        db.sql(work)
        costs = [bench.drain(db, rows), bench.rowtap(db, *to_copy)]
        check(copy.sql("select count(*) from orders") == db.sql("select count(*) from orders"), "the copy lacks rows")
        return [f"{rate(rows, cost.seconds)}, {cost.megabytes:.0f} MB" for cost in costs]


def shapes(bench: Bench) -> None:
    for name, (shape, share, engines) in SHAPES.items():
        for engine, size in product(engines, [0.1, 1]):
            rows = int(bench.rows * share * size * (1 if engine == "postgres" else 0.2))
            costs = "; ".join(drain_both(bench, engine, shape, rows))
            report(f"{engine}, {name}, {rows:,} changes: to files; to a mirror", costs)


def consumers(bench: Bench) -> None:
    with bench.database("postgres") as db:
        db.sql(create_orders(db))
        bench.rowtap(db, "install", "orders")
        for name in "abc":
            bench.drain(db, 0, "--consumer", name)
        db.sql(insert_orders(db, bench.rows))
        rates = [rate(bench.rows, bench.drain(db, bench.rows, "--consumer", name).seconds) for name in "abc"]
        report("Three consumers, of which the last purges", ", ".join(rates))
