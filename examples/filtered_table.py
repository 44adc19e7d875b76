"""A table that is filtered, with a derived column and a lookup in a side table."""

import csv
import tempfile
from pathlib import Path

import shardwright as sw

ORDERS = """order,product,quantity,status
1,tea,2,paid
2,rice,1,refunded
3,rice,4,paid
4,salt,1,paid
"""
PRICES = """product,cents
tea,350
rice,120
"""


class WithTotal:
    """Each worker makes one, and so reads the side table once."""

    def __init__(self):
        with open(folder / "prices.csv", newline="") as file:
            self.cents = {row["product"]: int(row["cents"]) for row in csv.DictReader(file)}

    def __call__(self, order):
        if order.pop("status") != "paid":
            return None
        return order | {"total": order["quantity"] * self.cents[order["product"]]}


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "orders.csv").write_text(ORDERS)
    (folder / "prices.csv").write_text(PRICES)

    # Salt has no price, so its order is a bad record.
    result = sw.convert(folder / "orders.csv", folder / "out", map=WithTotal, max_errors=1)

    print((folder / "out" / result.span / "rejected.jsonl").read_text())
    assert (result.read, result.written, result.dropped, result.rejected) == (4, 2, 1, 1)
    totals = {int(one["order"]): int(one["total"]) for one in sw.load(folder / "out")}
    assert totals == {1: 700, 3: 480}
