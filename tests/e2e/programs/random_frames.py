"""Runs in a cell. Makes seeded families of arrays and frames that share memory, and writes to them."""

import random
import warnings

import numpy as np
import pandas as pd

DERIVATIONS = {
    pd.DataFrame: [
        lambda df: df.rename(columns=lambda name: f"{name}x"),
        lambda df: df.reset_index(drop=True),
        lambda df: df.reset_index(allow_duplicates=True),
        lambda df: df.assign(new=1.5),
        lambda df: df.copy(deep=False),
        lambda df: df.iloc[1:],
        lambda df: df.iloc[::2],
        lambda df: df.iloc[:, ::2],
        lambda df: df.iloc[:, -1],
        lambda df: df.iloc[:, len(df) % df.shape[1]],
        lambda df: df.iloc[:, :1].T,
        lambda df: df.iloc[:, :2].to_numpy(),
        lambda df: df.set_axis(df.iloc[:, len(df) % df.shape[1]]),
        lambda df: df.set_axis(pd.MultiIndex.from_arrays([df.iloc[:, 0], range(len(df))])),
        lambda df: pd.concat([df, df.add_suffix("_")], axis=1),
    ],
    pd.Series: [
        lambda series: series.to_frame(),
        lambda series: series.rename("other"),
        lambda series: series.iloc[2:],
        lambda series: series.to_numpy(),
        pd.Index,
    ],
    np.ndarray: [
        lambda array: array[1:],
        lambda array: array[::-3],
        lambda array: array.T,
        lambda array: array.reshape(-1),
        lambda array: pd.DataFrame(array[:, :9] if array.ndim == 2 else array, copy=False),
    ],
    pd.Index: [lambda index: index[1:], lambda index: index.to_series()],
}


def family(seed):
    rng = random.Random(seed)
    numbers = np.arange(rng.choice([40, 3000]))
    columns = {
        "a": numbers * 0.5,
        "b": numbers * 2.0,
        "text": pd.array(numbers.astype(str), "str"),
        "nullable": pd.array(numbers, "Int64"),
        "kind": pd.Categorical(numbers % 7),
        "time": pd.to_datetime(numbers, utc=True),
        "things": numbers.astype(object),
    }
    members = [pd.DataFrame(columns), numbers.reshape(-1, 4)]
    for _ in range(14):
        source = rng.choice([member for member in members if len(member) > 3])
        kind = next(kind for kind in DERIVATIONS if isinstance(source, kind))
        derived = rng.choice(DERIVATIONS[kind])(source)
        members += [derived] if derived.shape[-1] < 50 or not isinstance(derived, pd.DataFrame) else []
    return [member for member in members if rng.random() < 0.8]


def overwrite(member):
    """Its last row's values go to its first rows."""
    if isinstance(member, np.ndarray) and member.flags.writeable:
        member[:3] = member[-1]
    elif isinstance(member, pd.Series):
        member.iloc[:3] = member.iloc[-1]
    elif isinstance(member, pd.DataFrame):
        for column in range(member.shape[1]):
            member.iloc[:3, column] = member.iloc[-1, column]


def is_writable(member):
    try:
        overwrite(member)
    except ValueError:  # It is made of a read-only array.
        return False
    return True


def same(one, other):
    if isinstance(one, np.ndarray):
        return one.flags.writeable == other.flags.writeable and np.array_equal(one, other)
    return type(one) is type(other) and one.equals(other)


def behaves_as_new(seed, copied):
    """Whether each write reaches the same members as in a family that was never copied."""
    members = family(seed)
    order = random.Random(seed).sample(range(len(members)), len(members))
    with warnings.catch_warnings(action="ignore"):
        outcomes = [[is_writable(each[number]) for number in order] for each in (members, copied)]
    return outcomes[0] == outcomes[1] and all(same(*pair) for pair in zip(members, copied, strict=True))
