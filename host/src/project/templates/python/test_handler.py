from decimal import Decimal

from handler import handler

from semel import SKIP_EVENT, Column
from semel.testing import Write, make_event, run


def test_saved_order_is_written_if_it_is_newer() -> None:
    event = make_event("OrderSaved", {"id": "order-1", "version": 2, "total": Decimal("59.90")})
    assert run(handler, event) == [
        Write(
            "upsert",
            "orders",
            {"id": "order-1"},
            {"total": Decimal("59.90"), "version": 2},
            when=[Column("version").less_than(2, SKIP_EVENT)],
        )
    ]
