"""How fast a backlog reaches a lake or a stream."""

import os
import subprocess
from urllib.parse import urlsplit

from bench import Bench, check, create_orders, insert_orders, rate, report


def formats(bench: Bench) -> None:
    """Each format and stream, beside JSON Lines files from the same source."""
    s3 = urlsplit(os.environ["ROWTAP_TEST_S3_URL"])
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{s3.hostname}:{s3.port}",
        AWS_ACCESS_KEY_ID=s3.username or "",
        AWS_SECRET_ACCESS_KEY=s3.password or "",
    )
    # kcat's mock cluster says where it listens.
    mock = subprocess.Popen(
        ["kcat", "-P", "-b", "127.0.0.1:1", "-t", "idle", "-X", "test.mock.num.brokers=1"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    broker = mock.stderr.readline().split()[-1] if mock.stderr else ""
    ways = {
        "JSON Lines": [],
        "CSV": ["--format", "csv"],
        "Parquet": ["--format", "parquet"],
        "Debezium": ["--format", "debezium"],
        "JSON Lines, gzip": ["--compression", "gzip"],
        "JSON Lines, zstd": ["--compression", "zstd"],
        "`--exec`": ["--exec", "cat >/dev/null"],
        "S3 on loopback, JSON Lines": ["--to", f"s3:/{s3.path}/jsonl", "--adopt"],
        "S3 on loopback, Parquet": ["--to", f"s3:/{s3.path}/parquet", "--format", "parquet", "--adopt"],
        "Kafka's mock cluster": ["--to", f"kafka://{broker}/shop"],
    }

    def run(bench: Bench, arguments: list[str]) -> tuple[float, float]:
        with bench.database("postgres") as db:
            to_files = not {"--to", "--exec"} & set(arguments)
            db.sql(create_orders(db))
            bench.rowtap(db, "install", "orders")
            _ = bench.drain(db, 0) if to_files else bench.rowtap(db, "drain", *arguments)
            db.sql(insert_orders(db, bench.rows))
            db.settle()
            cost = bench.drain(db, bench.rows, *arguments) if to_files else bench.rowtap(db, "drain", *arguments)
            check(bench.status(db)["consumers"][0]["runs"][0]["events"] == bench.rows, "events are missing")
            return cost.seconds, cost.megabytes

    try:
        times = {name: (run(bench.scaled(0.01), way)[0], *run(bench, way)) for name, way in ways.items()}
    finally:
        mock.kill()
        mock.wait()
    for name, (small, seconds, megabytes) in times.items():
        ours = f"{rate(bench.rows, seconds)}, {megabytes:.0f} MB; a hundredth of it in {small:.2f} s"
        report(f"Postgres to {name}", ours, "JSON Lines files", times["JSON Lines"][1] / seconds)
