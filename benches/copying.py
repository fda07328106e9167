"""How fast a backlog reaches a database."""

from itertools import product

from bench import Bench, backlog, check, rate, report
from database import ENGINES

MODES = ["mirror", "soft-delete", "history", "append"]
SUM = "select count(*), sum(quantity), sum(total) from orders"


def replication(bench: Bench) -> None:
    """Postgres to a Postgres mirror, beside logical replication in binary."""
    for name, update in [("inserts", False), ("updates", True)]:
        peer, ours, megabytes = bench.medians(lambda update=update: (replicate(bench, update), *mirror(bench, update)))
        ours_text, peer_text = (
            f"{rate(bench.rows, ours)}, {megabytes:.0f} MB",
            f"logical replication {rate(bench.rows, peer)}",
        )
        report(f"Postgres to a mirror, {name}", ours_text, peer_text, peer / ours)


def replicate(bench: Bench, update: bool) -> float:
    with bench.database("postgres") as db, bench.database("postgres") as copy:
        work, _ = backlog(db, bench.rows, update), backlog(copy, bench.rows, update)
        done = "create table done(id int primary key);"
        db.sql(done + "create publication peer for all tables")
        db.sql("select pg_create_logical_replication_slot('peer', 'pgoutput')")
        options = "create_slot = false, enabled = false, copy_data = false, binary = true"
        copy.sql(f"{done} create subscription peer connection '{db.url}' publication peer with ({options})")
        db.sql(f"{work}; insert into done values (1)")
        db.settle()
        copy.sql("alter subscription peer enable")
        # The clock starts once the worker has, which the server may put off for seconds.
        wait = (
            "do $$ begin while not exists (%s) loop perform pg_stat_clear_snapshot(), pg_sleep(0.01); end loop; end $$;"
        )
        clock = "select extract(epoch from clock_timestamp());"
        working = "select from pg_stat_subscription where pid is not null"
        started, ended = map(float, copy.sql(wait % working + clock + wait % "select from done" + clock).split())
        check(copy.sql(SUM) == db.sql(SUM), "replication missed changes")
        copy.sql("drop subscription peer")
        return ended - started


def mirror(bench: Bench, update: bool, engine: str = "postgres", mode: str = "mirror") -> tuple[float, float]:
    with bench.database("postgres") as db, bench.database(engine) as copy:
        work, to = backlog(db, bench.rows, update), ["--to", copy.destination, "--mode", mode]
        bench.rowtap(db, "install", "orders")
        bench.rowtap(db, "drain", *to)
        db.sql(work)
        db.settle()
        cost = bench.rowtap(db, "drain", *to)
        rows = bench.rows * (2 if update and mode in ("history", "append") else 1)
        check(copy.sql("select count(*) from orders") == str(rows), "the copy lacks rows")
        if mode == "mirror":
            check(copy.sql("select sum(quantity) from orders") == db.sql(SUM).split("|")[1], "the copy differs")
        return cost.seconds, cost.megabytes


def destinations(bench: Bench) -> None:
    """Every engine and mode, once, on a hundredth and on a tenth of the rows."""
    for engine, mode, small in product(ENGINES, MODES, [bench.scaled(0.01), bench.scaled(0.1)]):
        (inserts, first), (updates, second) = (mirror(small, update, engine, mode) for update in [False, True])
        rates = f"{rate(small.rows, inserts)}, {rate(small.rows, updates)}, {max(first, second):.0f} MB"
        report(f"Postgres to {engine}, {mode}, {small.rows:,} changes: inserts, updates", rates)
