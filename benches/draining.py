"""How fast a backlog clears."""

import os
import time
from functools import partial
from itertools import product

from bench import Bench, backlog, check, create_orders, insert_orders, lines, rate, report
from database import Cost, Database, timed


def wal2json(bench: Bench) -> None:
    """Postgres to JSON Lines, beside wal2json. Its table is a twin, so that its log has no change table."""
    for name, update in [("inserts", False), ("updates", True)]:
        peer, ours, megabytes = bench.medians(partial(race_wal2json, bench, update))
        ours_text = f"{rate(bench.rows, ours)}, {megabytes:.0f} MB"
        report(f"Postgres to JSON Lines, {name}", ours_text, f"wal2json {rate(bench.rows, peer)}", peer / ours)


def race_wal2json(bench: Bench, update: bool) -> tuple[float, ...]:
    with bench.database("postgres") as db:
        work, out = backlog(db, bench.rows, update), bench.scratch / "wal2json.jsonl"
        db.sql("alter table orders replica identity full")
        allow = "select set_config(name, 'wal2json', false) from pg_settings where name = 'output_plugin_libraries'"
        if db.sql(allow):
            db.sql(f"alter database {db.url.rsplit('/', 1)[1]} set output_plugin_libraries = 'wal2json'")
        db.sql("select pg_create_logical_replication_slot('peer', 'wal2json')")
        end = db.sql(f"{work}; select pg_current_wal_lsn()")
        db.settle()
        options = ["-o", "format-version=2", "-o", "include-transaction=0", "-o", "include-types=0"]
        peer = timed(
            [str(db.bin / "pg_recvlogical"), "-d", db.url, "-S", "peer", "--start", "-E", end, "-f", str(out), *options]
        )
        check(lines(out) == bench.rows, "wal2json missed changes")
        out.unlink()
        time.sleep(0.5)
        db.sql("select pg_drop_replication_slot('peer')")
    with bench.database("postgres") as db:
        work = backlog(db, bench.rows, update)
        bench.capture(db)
        db.sql(work)
        ours = bench.drain(db, bench.rows)
    return peer.seconds, ours.seconds, ours.megabytes


def memory(bench: Bench) -> None:
    """Ten times the backlog."""
    with bench.database("postgres") as db:
        db.sql(create_orders(db))
        bench.capture(db)
        db.sql(insert_orders(db, bench.rows * 10))
        cost = bench.drain(db, bench.rows * 10)
        report(
            "Postgres to JSON Lines, ten times as many",
            f"{rate(bench.rows * 10, cost.seconds)}, {cost.megabytes:.0f} MB",
        )


def engines(bench: Bench) -> None:
    """The other engines, beside their own client reading and deleting the same change rows."""
    for engine, update in product(["mysql", "mariadb", "sqlite"], [False, True]):
        peer, peer_cleanup, _, ours, cleanup, megabytes = race_client(bench, engine, update)
        name = f"{engine} to JSON Lines, {'updates' if update else 'inserts'}"
        ours_text, peer_text = f"{rate(bench.rows, ours)}, {megabytes:.0f} MB", f"bare client {rate(bench.rows, peer)}"
        report(name, ours_text, peer_text, peer / ours)
        if engine != "sqlite":
            ours, peer = ours + cleanup, peer + peer_cleanup
            report("The same, until InnoDB has removed the rows", f"{ours:.1f} s", f"{peer:.1f} s", peer / ours)


def race_client(bench: Bench, engine: str, update: bool) -> list[float]:
    def client(db: Database) -> Cost:
        out, changes = bench.scratch / "bare.txt", "_rowtap_changes_1_orders"
        db.settle()
        cost = timed(db.client, f"select * from {changes}; delete from {changes} where seq > 0;", out)
        check(lines(out) >= bench.rows, "the client missed rows")
        out.unlink()
        return cost

    figures = []
    for drain in [client, lambda db: bench.drain(db, bench.rows)]:
        with bench.database(engine) as db:
            work = backlog(db, bench.rows, update)
            bench.capture(db)
            db.sql(work)
            db.rest()
            cost = drain(db)
            figures += [cost.seconds, db.rest() - cost.ended, cost.megabytes]
    return figures


def snapshot(bench: Bench) -> None:
    """A table's first drain, beside COPY."""
    with bench.database("postgres") as db:
        db.sql(create_orders(db) + insert_orders(db, bench.rows) + "vacuum analyze orders")
        bench.capture(db)

        def race() -> tuple[float, ...]:
            out = bench.scratch / "copy.txt"
            peer = timed(db.client, "copy orders to stdout", out)
            os.unlink(out)
            bench.rowtap(db, "resend", "orders")
            return peer.seconds, bench.drain(db, bench.rows + 1).seconds

        peer, ours = bench.medians(race)
        report("Postgres snapshot to JSON Lines", rate(bench.rows, ours), f"COPY {rate(bench.rows, peer)}", peer / ours)
