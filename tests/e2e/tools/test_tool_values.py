"""A result, a host tool's arguments and what it returns are mapped to JSON alike (docs/agents.md)."""

import asyncio
import json
import subprocess
import sys

import pytest

import hutch

IMPORTS = "import collections, datetime as dt, decimal, enum, pathlib, uuid, numpy as np, pandas as pd"
# What has a JSON form as a result.
PLAIN = """[
    float('nan'), float('-inf'), 1.5, True, None, 'é\\ud800', (1, [2]), collections.Counter('aab'),
    decimal.Decimal('1.10'), decimal.Decimal('NaN'), dt.date(2024, 2, 29), dt.time(1, 2),
    dt.datetime(2024, 1, 2, 3, 4, 5, 6, dt.UTC), pd.Timestamp('2024-01-02 03:04', tz='UTC'), pd.NaT,
    np.int8(3), np.float32(0.5), np.float64('nan'), np.bool_(True), np.str_('a'), np.arange(4).reshape(2, 2),
    np.datetime64('2024-01-02T03:04:05', 'ns'), np.array(['NaT'], 'datetime64[s]'),
    enum.IntEnum('Size', 'BIG').BIG, {enum.Enum('Kind', {'A': 'a'}, type=str).A: 1},
    {1: 1, None: 2, False: 3, 2.5: 4, (1, 2): 5, dt.date(2024, 1, 1): 6, np.int64(7): 7},
]"""
FRAME = """pd.DataFrame({
    'when': pd.to_datetime(['2024-01-02', None]), 'price': [1.5, None], 'count': pd.array([1, None], 'Int64'),
    'raw': [b'ab', b'\\xff'], 'took': pd.to_timedelta(['1s', None]),
    'month': pd.period_range('2024-01', periods=2, freq='M'),
    'band': pd.cut([1, 3], [0, 2, 4]), 'other': [uuid.UUID(int=1), pathlib.PurePath('a/b')], 7: ['x', None],
})"""
SALES = "pd.DataFrame({'shop': ['a', 'b', 'a'], 'sold': [1, 2, 3]})"
LABELLED = {
    f"{SALES}.groupby('shop').sum()": {"shop": ["a", "b"], "sold": [4, 2]},
    f"{SALES}.groupby('shop').sold.sum()": {"a": 4, "b": 2},
    f"{SALES}.query('sold > 1').sold": [2, 3],
    f"{SALES}.shop.unique()": ["a", "b"],
    f"{SALES}.columns": ["shop", "sold"],
}


def make(expression):
    exec(IMPORTS, names := {})
    return eval(expression, names)


@pytest.fixture
def box(server):
    with hutch.Sandbox.create(**server.sdk_options) as created:
        created.run_code(f"{IMPORTS}, json")
        yield created


def both_ways(box, expression):
    """What the host gets as an argument, which must be what the cell gets when the host returns the same."""
    taken = []
    tools = [make, hutch.host_tool(lambda value: taken.append(value), name="take")]
    execution = box.run_code(f"take({expression}); print(json.dumps(make({expression!r})))", tools=tools)
    assert execution.error is None, execution.error.traceback
    assert "".join(execution.logs.stdout) == json.dumps(taken[0]) + "\n"
    return taken[0]


def test_values_are_mapped_as_in_a_result(box):
    assert json.dumps(both_ways(box, PLAIN)) == json.dumps(box.run_code(PLAIN).results[0].json)


def test_a_frame_and_its_records_are_mapped_as_in_a_results_data(box):
    data = box.run_code(FRAME).results[0].data
    assert data["when"] == ["2024-01-02T00:00:00", None]
    assert both_ways(box, FRAME) == data
    records = [{name: column[row] for name, column in data.items()} for row in range(2)]
    assert both_ways(box, f"{FRAME}.to_dict('records')") == records


def test_labels_are_kept(box):
    for expression, expected in LABELLED.items():
        assert both_ways(box, expression) == expected
    for frame in f"{SALES}.set_index('shop', drop=False)", f"{SALES}.set_index('shop', append=True)":
        assert json.dumps(both_ways(box, frame)) == json.dumps(box.run_code(frame).results[0].data)
    repeated = f"{SALES}.set_index('shop').sold"
    for argument in repeated, repr(repeated):
        assert "labels are the same" in box.run_code(f"make({argument})", tools=[make]).error.value


def test_a_returned_integer_stays_exact(box):
    assert box.run_code("make('2**70') == 2**70", tools=[make]).text == "True"


def test_the_async_client_maps_them_too(server):
    async def main():
        async with await hutch.AsyncSandbox.create(**server.sdk_options) as box:
            return await box.run_code(f"{IMPORTS}\ndisplay({PLAIN}, make({PLAIN!r}))", tools=[make])

    direct, returned = asyncio.run(main()).results
    assert returned.json == direct.json


def test_the_client_imports_neither_numpy_nor_pandas():
    code = "import sys, hutch._values as v; print(v.convert([b'a']), {'numpy', 'pandas'} & set(sys.modules))"
    path = f"import sys; sys.path[:] = {sys.path!r}"
    assert subprocess.check_output([sys.executable, "-c", f"{path}; {code}"], text=True) == "[\"b'a'\"] set()\n"
