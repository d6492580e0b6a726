"""Measure katalyst-threads beside its peers, and print Markdown tables. Needs Linux."""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from contenders import CONTENDERS

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))


def store_rows(stack):
    from support.servers import KINDS

    return {"no store": [""]} | {
        name: [stack.enter_context(closing(kind())).url] for name, kind in KINDS.items()
    }


def app_database_rows(stack):
    from support.servers import MariaDB, Postgres, SQLite

    postgres, mariadb, sqlite = (
        stack.enter_context(closing(kind())).url for kind in (Postgres, MariaDB, SQLite)
    )
    return {
        "Django, postgres, psycopg 3": [f"django {postgres}"],
        "SQLAlchemy, postgres, psycopg 2": [f"sqlalchemy {postgres.replace(':', '+psycopg2:', 1)}"],
        "Django, mariadb, PyMySQL": [f"django {mariadb}"],
        "SQLAlchemy, mariadb, PyMySQL": [f"sqlalchemy {mariadb.replace(':', '+pymysql:', 1)}"],
        "Django, sqlite": [f"django {sqlite}"],
    }


def distant_postgres(stack):
    from support.proxy import Proxy
    from support.servers import Postgres

    proxy = stack.enter_context(closing(Proxy(stack.enter_context(closing(Postgres())))))
    return {"postgres, 20 ms away": [proxy.url]}


def herd_rows(stack):
    from support.proxy import Proxy
    from support.servers import KINDS

    servers = {name: stack.enter_context(closing(KINDS[name]())) for name in ("postgres", "redis")}
    urls = {name: stack.enter_context(closing(Proxy(each))).url for name, each in servers.items()}
    return {
        f"{name}, {count:,} jobs": [url, str(count)]
        for name, url in urls.items()
        for count in (600, 2000)
    }


def urls(stack):
    return {name: arguments for name, arguments in store_rows(stack).items() if arguments[0]}


def call_rows(stack):
    rows, peers = {"katalyst-threads, memory": ["katalyst", ""]}, ["floor", "APScheduler", "huey"]
    others = {"sqlite": peers, "postgres": [*peers, "procrastinate"], "redis": []}
    for kind, (url,) in urls(stack).items():
        rows |= {f"{name}, {kind}": [name, url] for name in ["katalyst-threads", *others[kind]]}
    for name, (address,) in app_database_rows(stack).items():
        rows[f"katalyst-threads, {name}"] = ["katalyst", address]
    return rows


def distant_rows(stack):
    from support.proxy import Proxy
    from support.servers import SERVERS

    rows = {}
    for name, kind, address, cases in [
        ("postgres", "postgres", "{}", [(1, 8), (20, 1), (20, 32), (20, 64)]),
        ("psycopg 2", "postgres", "sqlalchemy {}", [(20, 1), (20, 32)]),
        ("mariadb", "mysql", "django {}", [(20, 1), (20, 32)]),
        ("redis", "redis", "{}", [(20, 1), (20, 32)]),
    ]:
        server = stack.enter_context(closing(SERVERS[kind]()))
        for delay, threads in cases:
            url = stack.enter_context(closing(Proxy(server, delay / 1000))).url
            url = url.replace(":", "+psycopg2:", 1) if name == "psycopg 2" else url
            direct = address.format(server.url) if kind == "mysql" else server.url
            rows[f"{name}, {delay} ms away, {threads} thread(s)"] = [
                direct,
                address.format(url),
                str(threads),
            ]
    return rows


def idle_rows(stack):
    from support.servers import pooler

    server = postgres(stack)
    url, pooled = server.url, stack.enter_context(pooler(server))
    return {
        "300 tasks, behind PgBouncer": [url, pooled, "300", "1"],
        "3 tasks, 8 processes": [url, url, "3", "8"],
        "200 tasks, 8 processes": [url, url, "200", "8"],
    }


def postgres(stack):
    from support.servers import Postgres

    return stack.enter_context(closing(Postgres()))


def on_postgres(cases):
    def rows(stack):
        url = postgres(stack).url
        return {name: [url, argument] for name, argument in cases.items()}

    return rows


def bulk_rows(stack):
    from support.proxy import Proxy
    from support.servers import SERVERS

    rows = {f"katalyst-threads, {kind}": ["katalyst", url] for kind, (url,) in urls(stack).items()}
    rows["huey, sqlite"] = ["huey", rows["katalyst-threads, sqlite"][1]]
    for kind, address in (("postgres", "{}"), ("mysql", "django {}"), ("redis", "{}")):
        server = stack.enter_context(closing(SERVERS[kind]()))
        url = stack.enter_context(closing(Proxy(server, 0.02))).url
        rows[f"katalyst-threads, {kind.replace('mysql', 'mariadb')}, 20 ms away"] = [
            "distant",
            address.format(url),
        ]
    return rows


def with_mariadb(stack):
    from support.servers import MariaDB

    return urls(stack) | {"mariadb": [f"django {stack.enter_context(closing(MariaDB())).url}"]}


def on_each_store(cases):
    def rows(stack):
        return {
            f"{kind}, {name}": [url, str(value)]
            for kind, (url,) in with_mariadb(stack).items()
            for name, value in cases.items()
        }

    return rows


def rate_rows(stack):
    from support.proxy import Proxy
    from support.servers import SERVERS

    rows = {"sqlite": [stack.enter_context(closing(SERVERS["sqlite"]())).url]}
    for kind, address in (("postgres", "{}"), ("mysql", "django {}"), ("redis", "{}")):
        server, name = (
            stack.enter_context(closing(SERVERS[kind]())),
            kind.replace("mysql", "mariadb"),
        )
        distant = stack.enter_context(closing(Proxy(server, 0.02)))
        rows |= {
            name: [address.format(server.url)],
            f"{name}, 20 ms away": [address.format(distant.url)],
        }
    return rows


def task_backend_rows(stack):
    url = postgres(stack).url
    return {name: [name, url] for name in ("katalyst-threads", "django-ox", "django-tasks-db")}


OF_ARGUMENTS = {
    "bulk": bulk_rows,
    "priorities": on_each_store({"1,000 waiting": 1000, "1,000,000 waiting": 1_000_000}),
    "large": on_each_store({"10 bytes": 10, "1 MiB": 2**20 - 10}),
}
OF_KEEPING = {
    "keep": urls,
    "kept": on_each_store({"1,000": 1000, "1,000,000": 1_000_000}),
    "pruning": urls,
    "repair": with_mariadb,
}
ON_A_BUSY_DATABASE = {
    "distant": distant_rows,
    "idle": idle_rows,
    "backlog_after": on_postgres(
        {
            "nothing": "usual",
            "an analyze of the empty table": "analyzed",
            "100,000 calls under a held snapshot": "snapshot",
        }
    ),
    "locked": on_postgres({f"{count} threads": str(count) for count in (0, 3, 8)}),
    "shared_limit": urls,
    "django_connections": on_postgres({f"CONN_MAX_AGE={age}": str(age) for age in (0, 600)}),
}
OF_TASKS = {
    "calls": call_rows,
    "backlog": lambda stack: {
        f"{kind}, {count:,} waiting": [url, str(count)]
        for kind, (url,) in urls(stack).items()
        for count in (1000, 1_000_000)
    },
    "promptness": urls,
    "processes": urls,
}
ROWS = {
    "load": lambda stack: {name: [name] for name in CONTENDERS},
    "cron": lambda stack: {
        f"{name}, {kind}": [name, kind]
        for kind in ("zoneinfo", "pytz")
        for name in ("katalyst-threads", "cronsim", "croniter")
    },
    "stuck": lambda stack: {name: [name] for name in CONTENDERS},
    "scale": lambda stack: {
        f"{name}, {count:,} jobs": [name, str(count)]
        for name in CONTENDERS
        for count in (1000, 10_000)
    },
    "year": lambda stack: {"hourly": ["0 0 * * * ?"]},
    "store": lambda stack: store_rows(stack) | app_database_rows(stack),
    "sharing": lambda stack: {
        f"{kind}, {count} process(es)": [url, str(count)]
        for kind, (url,) in urls(stack).items()
        for count in (1, 4)
    },
    "page": distant_postgres,
    "replace": lambda stack: {
        "katalyst-threads": ["katalyst-threads"],
        "APScheduler": ["APScheduler"],
    },
    "importing": lambda stack: {"katalyst-threads": []},
    "parallel": lambda stack: {sys.version.split()[0] + getattr(sys, "abiflags", ""): []},
    "herd": herd_rows,
    "memory": lambda stack: {"1,000,000 runs": ["runs"], "100,000 one-time jobs": ["jobs"]},
    **OF_TASKS,
    **ON_A_BUSY_DATABASE,
    **OF_ARGUMENTS,
    **OF_KEEPING,
    "rate": rate_rows,
    "django_tasks": task_backend_rows,
}
SCRIPTS = {
    "calls.py": OF_TASKS,
    "busy.py": ON_A_BUSY_DATABASE,
    "arguments.py": OF_ARGUMENTS,
    "keeping.py": OF_KEEPING,
    "rates.py": ["rate"],
    "task_backends.py": ["django_tasks"],
}


def medians(measure, rows, rounds):
    """Take turns, so that a noisy minute falls on every contender alike."""
    script = next((name for name, own in SCRIPTS.items() if measure in own), "measures.py")
    samples = {name: [] for name in rows}
    for _ in range(rounds):
        for name, arguments in rows.items():
            output = subprocess.check_output([sys.executable, HERE / script, measure, *arguments])
            samples[name].append(json.loads(output))
    return {
        name: {column: statistics.median(each[column] for each in taken) for column in taken[0]}
        for name, taken in samples.items()
    }


def table(measure, rows):
    columns = list(next(iter(rows.values())))
    lines = [[measure, *columns], ["---", *["--:"] * len(columns)]]
    lines += [
        [
            name,
            *(f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in row.values()),
        ]
        for name, row in rows.items()
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rows", default="", help="only the rows whose name has this in it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--plot", metavar="PNG", help="draw load, cron and scale into this file")
    arguments, results = parser.parse_args(), {}
    for measure in arguments.only:
        with ExitStack() as stack:
            rows = {
                name: row for name, row in ROWS[measure](stack).items() if arguments.rows in name
            }
            results[measure] = medians(measure, rows, arguments.rounds)
        print(table(measure, results[measure]), flush=True)
    if arguments.plot:
        from plot import plot

        plot(results, arguments.plot)


main()
