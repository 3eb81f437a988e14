"""JSON that DuckDB reads by itself gives the table, or the error, that reading every value in Python gives."""

import os
from random import Random

import pytest
from loader import Loader

from headwater.config import ReadOptions, Settings
from headwater.connectors.files import Evidence, MustLoadAll, json_files, load
from headwater.connectors.files.evidence import together
from headwater.connectors.files.plain_json import NotPlain
from headwater.errors import StepError
from headwater.run.engines.duckdb.engine import Engine
from headwater.store import parquet

CASES = 3000 if os.environ.get("TORTURE") else 40
# The first of each is the usual value of a column; the others come late and seldom.
VALUES = [
    ["1", "-7", "0", "9007199254740993", "9223372036854775808", "-9223372036854775808", "1.5", "true", '"NA"', '"5"'],
    [
        "1.5",
        "2",
        "1.50",
        "1e-05",
        "0.30000000000000004",
        "0.10000000000000001",
        "0.1234567890123456789",
        "1e400",
        "NaN",
    ],
    ["2.5", "9007199254740993", "123456789012345678901234", "1.2345678901234567e-05", "1e-400", "0.1e1"],
    ['"x"', '""', '"NA"', '"2024-01-02"', '"a,1.2345678901234567890"', '"\\u00e9\\u0000"', '"\\ud83d"', "1.50", "[1]"],
    ['"2024-01-02"', '""', '"NA"', '"2024-02-30"', '"0000-01-01"', '"2024-01-02 03:04:05"', '"2024-1-2"', '"x"'],
    ['"2024-01-02T03:04:05Z"', '"2024-01-02T03:04:05.5+05:30"', '"2024-01-02T24:00:00Z"', '"2024-01-02T03:04:05"'],
    ['""', '"2024-01-02"', '"25/02/2024"', '"-"', "3"],
    ["true", "false", "1", '"true"'],
    ["null", "1", '"x"', "[]", "{}"],
    ['{"p": 1}', '{"q": "2024-01-02", "p": 2}', '{"P": 1}', "{}", '{"p": 1, "p": 2}', '{"p": 1, "p": 1}', '{"p": 0.5}'],
    ['["2024-01-02"]', "[]", '["x"]', '[""]', "[null]", '[1, "x"]', "[[1]]"],
    ['[{"p": [1]}]', '[{"q": 1}, {"p": [2.5]}]', "[{}]", '[{"p": []}, null]', "[1, true]"],
]
KEYS = ["a", "b c", "filename", "d'\"", "json"]


def lines(random, columns):
    for number in range(80):
        pairs = [(key, values[0]) for key, values in columns.items()]
        if number > 55 and random.random() < 0.08:
            at = random.randrange(len(pairs))
            key = pairs[at][0]
            odd = [(key, random.choice(["null", *columns[key]]))]
            pairs[at : at + 1] = random.choice([odd] * 12 + [[], [(key.upper(), pairs[at][1])], [*odd, ("new", "1")]])
        yield "{" + ", ".join(f'"{key.replace(chr(34), chr(92) + chr(34))}": {value}' for key, value in pairs) + "}"


def outcomes(session, files, options):
    """Of the first file, and then of the second as a source gains it."""

    def read(files, *earlier):
        named = {file.name: str(file) for file in files}
        loaded = load(session.cursor, named, options, session.engine.aside, session.write, *earlier)
        rows = parquet.select(loaded.paths, loaded.columns)
        return loaded.columns, session.cursor.sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({rows})").fetchall()

    try:
        yield (first := read(files[:1], None, evidence := Evidence()))
        try:
            parts = [*evidence.parts, {}]
            yield read(files[1:], first[0], Evidence(parts, {files[1].name: 1}, evidence.chosen, together(parts)))
        except MustLoadAll:
            yield read(files)
    except StepError as error:
        yield str(error)


def refuse(*_):
    raise NotPlain


def test_both_ways_agree(ws, tmp_path, monkeypatch):
    real, was_plain = json_files._read_by_duckdb, []

    def counted(*given):
        was_plain.append(real(*given))
        return was_plain[-1]

    with Engine(ws.project.store, Settings(), str(tmp_path)).session() as session:
        for random in map(Random, range(CASES)):
            columns = {key: random.choice(VALUES) for key in random.sample(KEYS, 2)}
            options = ReadOptions(types={"a": "VARCHAR"} if "a" in columns and random.random() < 0.3 else {})
            files = [
                ws.write("1.jsonl", "\n".join(lines(random, columns))),
                ws.write("2.json", "[" + ",\n".join(lines(random, columns)) + "]"),
            ]
            monkeypatch.setattr(json_files, "_read_by_duckdb", counted)
            quick = list(outcomes(session, files, options))
            monkeypatch.setattr(json_files, "_read_by_duckdb", refuse)
            assert quick == list(outcomes(session, files, options)), [file.read_text() for file in files]
    assert len(was_plain) > CASES / 2


@pytest.mark.parametrize("end", [",", "", ', {"a": 1', '] {"a"'])
def test_an_array_that_was_cut_off_is_refused(ws, end):
    ws.write("sources/t.json", "[" + ",".join(['{"a": 1}'] * 9) + end)
    assert "not valid JSON" in ws.failure()


@pytest.mark.parametrize(
    ("late", "last"),
    [
        ('{"n": 1.5}', {"n": 1.5}),
        ('{"n": 1, "new": true}', {"new": True}),
        ('{"d": "2023-02-29"}', {"d": "2023-02-29"}),
        ('{"l": [12345678901234567890]}', {"l": ["12345678901234567890"]}),
        ('{"f": 0.12345678901234567891}', {"f": "0.12345678901234567891"}),
        ('{"n": 1, "n": 1}', {"n": 1}),
        ('{"n": 1, "n": 2}', "two values"),
        ('{"n": 1,, "f": 2}', "not valid JSON"),
    ],
)
def test_one_odd_row_among_many_is_noticed(tmp_path, late, last):
    read = Loader(tmp_path)
    files = {"t.jsonl": '{"n": 1, "d": "2024-01-02", "l": [1, 2], "f": 0.30000000000000004}\n' * 6000 + late}
    if isinstance(last, str):
        with pytest.raises(StepError, match=last):
            read(files)
    else:
        assert {key: values[-1] for key, values in read(files).items() if key in last} == last
