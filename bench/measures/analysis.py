"""An analyst's session on a table of a million orders, beside ipykernel."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bench.backends import Session, expect, hutch, ipykernel, plain, run_checked, sdk
from bench.figures import Goal, Row, Series
from bench.plan import Plan

_GAP_SECONDS = 1
_SLOW_CELL_MS = 20

# Writes the two tables, and works out the revenue of the valid orders without pandas.
_MAKE_TABLES = """
import numpy as np, pandas as pd
random, count, customers = np.random.default_rng(0), 995_000, 50_000
quantity, cents = random.integers(0, 10, count), random.integers(100, 20_000, count)
percent = random.choice([0, 0, 5, 10, 20], count)
orders = pd.DataFrame({
    'order_id': np.arange(count),
    'date': np.datetime64('2023-01-01') + random.integers(0, 730, count),
    'customer_id': random.integers(0, customers, count),
    'region': random.choice(['North', 'north ', 'South', 'SOUTH', 'East', 'West', ' West'], count),
    'product': random.choice([f'P{number:03}' for number in range(200)], count),
    'quantity': quantity,
    'price': cents / 100,
    'discount': np.where(percent, percent / 100, np.nan),
})
pd.concat([orders, orders[:5000]]).to_csv(f'{folder}/orders.csv', index=False)
pd.DataFrame({
    'customer_id': np.arange(customers),
    'segment': random.choice(['consumer', 'business', 'public'], customers),
    'age': random.integers(18, 80, customers),
}).to_csv(f'{folder}/customers.csv', index=False)
round(int((quantity * cents * (100 - percent)).sum()) / 10_000)"""


class _Cell(NamedTuple):
    name: str
    code: str
    charts: int = 0


_CELLS = (
    _Cell("import", "import numpy as np\nimport pandas as pd\nimport matplotlib.pyplot as plt"),
    _Cell("load", "df = pd.read_csv('orders.csv')\ndf.shape"),
    _Cell("look", "df.head()"),
    _Cell("describe", "df[['quantity', 'price', 'discount']].describe().round(2)"),
    _Cell("count gaps", "df.isna().sum()"),
    _Cell("drop duplicates", "df.drop_duplicates('order_id', inplace=True)\nlen(df)"),
    _Cell("fill gaps", "df.fillna({'discount': 0}, inplace=True)\ndf.drop(df.index[df.quantity <= 0], inplace=True)"),
    _Cell("tidy text", "df['region'] = df.region.str.strip().str.title()\ndf.region.value_counts()"),
    _Cell("parse dates", "df['date'] = pd.to_datetime(df.date)\ndf['month'] = df.date.dt.to_period('M')"),
    _Cell("derive", "df['revenue'] = df.quantity * df.price\ndf['revenue'] *= 1 - df.discount"),
    _Cell("group", "regions = df.groupby('region').revenue.agg(['count', 'sum', 'median'])\nregions.round(1)"),
    _Cell("rank", "products = df.groupby('product').revenue.sum().nlargest(20)\nproducts.round(1)"),
    _Cell("pivot", "monthly = df.pivot_table('revenue', 'month', 'region', aggfunc='sum')\nmonthly.tail().round(1)"),
    _Cell("join", "df = df.merge(pd.read_csv('customers.csv'), on='customer_id', how='left')\ndf.shape"),
    _Cell(
        "group by customer",
        "customers = df.groupby(['segment', 'customer_id']).agg(orders=('order_id', 'count'), spent=('revenue', 'sum'))"
        "\ncustomers.groupby('segment').mean().round(2)",
    ),
    _Cell("import a model", "from sklearn.linear_model import LinearRegression"),
    _Cell(
        "fit",
        "features = df[['quantity', 'price', 'discount', 'age']]\nmodel = LinearRegression().fit(features, df.revenue)"
        "\nround(model.score(features, df.revenue), 4)",
    ),
    _Cell("line chart", "monthly.plot(title='Revenue by month')\nplt.show()", charts=1),
    _Cell("histogram", "plt.hist(df.revenue, bins=50)\nplt.xlabel('Revenue of an order')\nplt.show()", charts=1),
    _Cell(
        "workbook",
        """with pd.ExcelWriter('report.xlsx') as workbook:
    regions.to_excel(workbook, sheet_name='Regions')
    products.to_excel(workbook, sheet_name='Products')
    monthly.to_excel(workbook, sheet_name='Months')
    customers.nlargest(1000, 'spent').to_excel(workbook, sheet_name='Customers')""",
    ),
)
_READ_REVENUE = "round(float(pd.read_excel('report.xlsx', 'Regions')['sum'].sum()))"


def _analyse(session: Session, times: dict[str, Series], results: dict[str, str], revenue: str) -> None:
    """Each cell must give what it gave in the first session, on either side."""
    for cell in _CELLS:
        time.sleep(_GAP_SECONDS)
        with times[cell.name].timing():
            output = session.run(cell.code)
        expect(output.text.split(), results.setdefault(cell.name, output.text).split(), cell.code)
        expect(len(output.pngs), cell.charts, f"counting the charts of {cell.code}")
    run_checked(session, _READ_REVENUE, revenue)


def _total(times: dict[str, Series]) -> Series:
    return Series([sum(round_) for round_ in zip(*(series.samples for series in times.values()), strict=True)])


def twenty_cells(plan: Plan) -> Iterator[Row]:
    names = [hutch.NAME, ipykernel.NAME] if plan.with_peers else [hutch.NAME]
    times = {name: {cell.name: Series() for cell in _CELLS} for name in names}
    results: dict[str, str] = {}
    processor_count = len(os.sched_getaffinity(0))
    with (
        TemporaryDirectory(prefix="hutch-bench-", dir=hutch.DISK_FOLDER) as folder,
        # pandas reads a large file on every processor that it has, so both sides get them all.
        sdk.serve(f"--cpus={processor_count}") as server,
        ipykernel.serve(pool_threads=processor_count) as jupyter,
    ):
        with closing(plain.Interpreter()) as maker:
            revenue = maker.run(f"folder = {folder!r}{_MAKE_TABLES}").text
        tables = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
        for _ in range(plan.rounds):
            with closing(server.create()) as session:
                for name, content in tables.items():
                    session.sandbox.files.write(name, content)
                _analyse(session, times[hutch.NAME], results, revenue)
            if plan.with_peers:
                with closing(jupyter.create()) as kernel:
                    run_checked(kernel, f"import os\nos.chdir({folder!r})")
                    _analyse(kernel, times[ipykernel.NAME], results, revenue)

    title = f"A {len(_CELLS)}-cell analysis"
    yield Row(f"{title}: in total", "ms", {name: _total(times[name]) for name in names}, Goal("Faster", min_ratio=1))
    cells = [Row(cell.name, "ms", {name: times[name][cell.name] for name in names}) for cell in _CELLS]
    if plan.with_peers:
        slow = [row for row in cells if row.median(ipykernel.NAME) > _SLOW_CELL_MS]
        worst = min(slow, key=lambda row: row.ratio(ipykernel.NAME))
        goal = Goal("Within 1.15 times", min_ratio=1 / 1.15)
        yield Row(f"{title}: its worst cell ({worst.title})", "ms", worst.sides, goal)
    for number, row in enumerate(cells, 1):
        yield Row(f"Analysis, cell {number}: {row.title}", "ms", row.sides, is_detail=True)
