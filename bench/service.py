"""A long-running Python workload that tours the standard library.

It writes one byte to standard output for each round of work.
"""

import ast
import base64
import bz2
import csv
import difflib
import hashlib
import heapq
import io
import json
import os
import pickle
import random
import re
import sqlite3
import statistics
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, astuple, dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

SOURCE = Path(__file__).read_text()
WORDS = re.findall(r"[a-z]{4,}", SOURCE)
EPOCH = datetime(2020, 1, 1, tzinfo=timezone.utc)


@dataclass
class Order:
    number: int
    customer: str
    note: str
    cents: int
    placed: str


def make_orders(dice: random.Random) -> list[Order]:
    return [
        Order(
            number,
            dice.choice(WORDS),
            " ".join(dice.choices(WORDS, k=8)),
            dice.randrange(100_000),
            (EPOCH + timedelta(seconds=dice.randrange(10**8))).isoformat(),
        )
        for number in range(200)
    ]


def serialise(orders: list[Order]) -> object:
    documents = json.loads(json.dumps([asdict(order) for order in orders]))
    table = io.StringIO()
    csv.writer(table).writerows(astuple(order) for order in orders)
    return pickle.loads(pickle.dumps(documents)), list(csv.reader(table.getvalue().splitlines()))


def query(orders: list[Order]) -> object:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table orders (number primary key, customer, note, cents, placed)")
        database.executemany("insert into orders values (?, ?, ?, ?, ?)", map(astuple, orders))
        return database.execute(
            "select a.customer, sum(b.cents) from orders a join orders b using (customer)"
            " where a.note like '%or%' group by 1 order by 2"
        ).fetchall()


def archive(orders: list[Order]) -> object:
    text = repr(orders).encode()
    with tempfile.TemporaryFile() as file:
        file.write(base64.b64encode(zlib.compress(text) + bz2.compress(text[:8000])))
        file.seek(0)
        return hashlib.sha256(file.read()).digest(), hashlib.blake2b(text).digest()


def mark_up(orders: list[Order]) -> object:
    root = ElementTree.Element("orders")
    for order in orders:
        ElementTree.SubElement(root, "order", customer=order.customer).text = order.note
    return ElementTree.fromstring(ElementTree.tostring(root)).findall("order[@customer='list']")


def search(orders: list[Order]) -> object:
    notes = [re.sub(r"(\w+)er\b", r"\1", order.note) for order in orders]
    counts = Counter(word for note in notes for word in note.split())
    return counts.most_common(9), difflib.get_close_matches(notes[0], notes[1:30], cutoff=0.3)


def account(orders: list[Order]) -> object:
    prices = [Decimal(order.cents) / 100 * Decimal("1.19") for order in orders]
    days = {datetime.fromisoformat(order.placed).strftime("%a %d %b") for order in orders}
    return statistics.stdev(prices), heapq.nlargest(9, prices), sorted(days)


def compile_source(_: list[Order]) -> object:
    return compile(ast.parse(SOURCE), __file__, "exec")


JOBS: list[Callable[[list[Order]], object]] = [
    serialise,
    query,
    archive,
    mark_up,
    search,
    account,
    compile_source,
]


def main() -> None:
    dice = random.Random(1)
    while True:
        orders = make_orders(dice)
        for job in JOBS:
            job(orders)
        os.write(1, b".")


if __name__ == "__main__":
    main()
