"""TOSA, and StableHLO's complex and bit-level ops, at NaN, infinities and extremes."""

import pytest
from spec_ops import TABLES, differences, rows_of

CASES = [(dialect, table) for dialect, tables in TABLES.items() for table in tables]


@pytest.mark.parametrize(("dialect", "table"), CASES)
def test_each_op_gives_the_values_of_its_specification(dialect, table):
    assert differences(rows_of(dialect, table, TABLES[dialect][table][0])) == []
