"""What a text file or a workbook holds is what is loaded; what is in doubt is said, with a way out that works."""

import codecs
import gzip
import io
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
import xlsxwriter
from loader import Loader, workbook
from workspace import FIXTURES

from headwater.errors import StepError


@pytest.fixture
def read(tmp_path):
    return Loader(tmp_path)


def refused(read, message, files, **options):
    with pytest.raises(StepError, match=f"(?s){message}"):
        read(files, **options)


@pytest.mark.parametrize("value", ["€5", "ÅÄÖ", "Ã©", "東京", "\x1b[0m", '<meta charset="cp1252">é'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("setting", [None, "cp1251"])
def test_unicode_is_read_as_what_it_is(read, value, encoding, setting):
    content = f"id,name\n1,{value}\n2,plain\n".encode(encoding)
    assert read({"a.csv": content}, default_encoding=setting) == {"id": [1, 2], "name": [value, "plain"]}
    assert read.warnings == []


@pytest.mark.parametrize("header", ["PAR1", "OTTO", "BZh", "ID3", "MZ", "dex"])
def test_a_header_like_the_start_of_a_binary_format_is_utf8_too(read, header):
    assert read({"a.csv": f"{header}\nZoë\n"}) == {header: ["Zoë"]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("before", [(1 << 20) - 1, 3 << 20])
def test_the_first_accent_may_come_late(read, encoding, before):
    start = "name\n" + ("x" * 63 + "\n") * (before // 64 - 1)
    values = read({"a.csv": (start.ljust(before, "y") + "é\n").encode(encoding)})["name"]
    assert values[-1].lstrip("y") == "é"


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "id,town\n1,Москва\n"), ("a.jsonl", '{"id": 1, "town": "Москва"}\n')]
)
def test_a_code_page_is_a_guess_until_it_is_named(read, name, text):
    read({name: text.encode("cp1251")})
    (warning,) = read.warnings
    assert all(part in warning for part in (name, "Windows-1252", "`Ìîñêâà`", "`encoding`"))
    assert read({name: text.encode("cp1251")}, encoding="cp1251")["town"] == ["Москва"]
    assert read.warnings == []


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "euc_jp", "iso2022_jp"])
def test_a_named_encoding_may_have_several_bytes(read, encoding):
    assert read({"a.csv": "id,town\n1,東京＠\n".encode(encoding)}, encoding=encoding)["town"] == ["東京＠"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("start", ["id,text\n1,".ljust(256, "x") + "gustar mucho\n", "ID3,text\n\x1b,x\n", "MZ,text\n"])
def test_text_that_resembles_a_binary_format_is_text(read, start, encoding):
    assert read({"a.csv": f"{start}2,€5\n".encode(encoding)})["text"][-1] == "€5"
    assert any("Windows-1252" in warning for warning in read.warnings) == (encoding == "cp1252")


def test_a_code_page_whose_first_text_is_valid_utf8_is_read_as_named(read):
    content = ("a,b\n小说,1\n" + "customer,2\n" * 150_000 + "北京,2\n").encode("gbk")
    values = read({"a.csv": content}, encoding="gbk")["a"]
    assert (values[0], values[-1], read.warnings) == ("小说", "北京", [])


def test_a_sources_encoding_that_gives_way_to_utf8_is_said(read):
    read({"a.csv": "unit,n\n元,1\n".encode("gbk")}, encoding="gbk")
    (warning,) = read.warnings
    assert "`encoding` is gbk, but the file is valid UTF-8" in warning and "`Ԫ`" in warning
    assert (read({"a.csv": "unit,n\n元,1\n"}, default_encoding="gbk")["unit"], read.warnings) == (["元"], [])
    assert (read({"a.csv": "\ufeffunit,n\nkg,1\n"}, encoding="gbk")["unit"], read.warnings) == (["kg"], [])


@pytest.mark.parametrize("filler", [0, 300_000])
def test_a_stray_byte_in_utf8_is_located(read, filler):
    read({"a.csv": "id,name\n1,Zoë\n".encode() + b"3,plain\n" * filler + b"2,\xa35\n"})
    (warning,) = read.warnings
    assert f"line {filler + 3} is not UTF-8" in warning and "`ZoÃ«`" in warning


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_stray_nul_is_no_sign_of_utf16(read, encoding):
    refused(read, "line 2 holds a NUL", {"a.csv": "id,name\n1,Zoë\0x\n2,Anna\n".encode(encoding)})


@pytest.mark.parametrize("name", ["Zoe", "Zoë"])
def test_utf8_needs_no_detector(read, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "chardet", None)  # which makes its import fail
    assert read({"a.csv": f"id,name\n1,{name}\n"})["name"] == [name]


def test_advice_for_a_file_read_by_its_path_leads_to_a_source(ws):
    ws.write("data/t.csv", "k,v\na,1\nb,2\nc,4\nTotal,7\n")
    ws.write("data/u.csv", "k,v\na,1\nb,2\nc,few\n")
    ws.sql(strayed="FROM 'data/u.csv'")
    assert '[sources.NAME] with path = "data/u.csv"' in " ".join(ws.cli("build").stderr.split())
    ws.sql(direct="FROM 'data/t.csv'")
    assert 'declare [sources.NAME] with path = "data/t.csv"' in str(ws.failure())
    ws.settings('[sources.t]\npath = "data/t.csv"\ntotal_row = true')
    ws.sql(direct="FROM t")
    ws.build()
    assert ws.rows("direct") == [("a", 1), ("b", 2), ("c", 4)]


def test_the_projects_encoding_is_the_default_of_its_sources(ws):
    ws.csv(polish="town\nŁódź\n".encode("cp1250"), russian="town\nМосква\n".encode("cp1251"), modern="town\nŁódź\n")
    ws.settings('encoding = "cp1250"\n[sources.russian]\nencoding = "cp1251"')
    ws.build()
    assert [ws.rows(name) for name in ("polish", "russian", "modern")] == [[("Łódź",)], [("Москва",)], [("Łódź",)]]


def test_the_build_its_log_and_show_say_how_a_file_was_read(ws):
    ws.csv(a="price\n£5\n".encode("cp1252"))
    for output in (ws.cli("build").stderr, ws.cli("show", "a").stdout, ws.cli("builds", "logs", "a").stdout):
        assert "read as Windows-1252, which gives `£5`" in output


def test_naming_no_null_word_is_a_change_of_settings(ws):
    ws.csv(a="k,v\na,1\nb,NA\n")
    ws.build()
    ws.settings("[sources.a]\nnulls = []")
    ws.build()
    assert ws.rows("a") == [("a", "1"), ("b", "NA")]


@pytest.mark.parametrize("count", [1, 6000])
@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        ("1.5", "1e400", "1e400"),
        ("1.5", "-1.5E-400", "-1.5E-400"),
        ("1.5", "1.23456789e-320", "1.23456789e-320"),
        ("1.5", "1.2345678901234567890123e5", "1.2345678901234567890123e5"),
        ("1.5", "0." + "0" * 400 + "1", "0." + "0" * 400 + "1"),
        ("1.5", "1" + "0" * 400 + ".0", "1" + "0" * 400 + ".0"),
        ("1.5", "1." + "23" * 20, "1." + "23" * 20),
        ("1.5", "0.123456789012345678", Decimal("0.123456789012345678")),
        ("1.5", "1.7976931348623157e+308", 1.7976931348623157e308),
        ("1.5", "5e-324", 5e-324),
        ("1.5", repr(2**-44), 2**-44),
        ("1.5", "9007199254740993", Decimal(9007199254740993)),
        ("1.5", "0.0e+000", 0.0),
        ("1.5", f"{0.1:.18e}", 0.1),
        ("1.1", "1.10", "1.10"),
        ("1.10", "1.1", "1.1"),
        ("2.50", "3.1", 3.1),
        ("3.1", "2.50", 2.5),
        ("2.0", "2.00", "2.00"),
        ("2.00", "2.0", "2.0"),
        ("2.00", "3.0", 3.0),
        ("2", "2.00", 2.0),
        ("-1.1", "-1.10", -1.1),
        ("2024-01-02T03:04:05Z", "2024-01-02T03:04:05.123456789Z", "2024-01-02T03:04:05.123456789Z"),
        ("2024-01-02 03:04:05", "2400-01-02 03:04:05.123456789", "2400-01-02 03:04:05.123456789"),
        ("03:04:05", "03:04:05.123456789", "03:04:05.123456789"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_no_digit_is_lost(read, count, usual, last, expected):
    assert read({"a.csv": "v,k\n" + f"{usual},x\n" * count + f"{last},x\n"})["v"][-1] == expected


@pytest.mark.parametrize("number", ["1e400", "1e-400", "1." + "23" * 20])
def test_a_json_number_that_no_type_holds_is_text(read, number):
    assert read({"a.jsonl": '{"v": 1.5}\n' * 9 + f'{{"v": {number}}}'})["v"][-1] == number
    assert f"because of `{number}`" in read.warnings[0]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("DOUBLE", "1e400"),
        ("DOUBLE", "1e-400"),
        ("FLOAT", "1e39"),
        ("BIGINT", "1.00000000000000000001"),
        ("BIGINT", "1e-400"),
        ("DECIMAL(38,2)", "12345678901234567890.125"),
        ("TIMESTAMP", "2024-01-02 03:04:05.123456789"),
        ("TIMESTAMP_S", "2024-01-02 03:04:05.5"),
        ("TIMESTAMPTZ", "2024-01-02 03:04:05.123456789Z"),
        ("TIMESTAMP", "2024-01-02 03:04:05 Europe/Berlin"),
        ("TIME", "03:04:05+05:00"),
        ("INTERVAL", "00:00:01.123456789"),
    ],
)
def test_a_declared_type_cuts_nothing(read, kind, value):
    refused(read, "which is no", {"a.csv": f"k,v\nx,{value}\n"}, types={"v": kind})


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("DOUBLE", "0.00", 0.0),
        ("DOUBLE", "-inf", float("-inf")),
        ("INTEGER", "0.000000000000000000", 0),
        ("DECIMAL(38,2)", "12345678901234567890.120", Decimal("12345678901234567890.12")),
        ("TIMESTAMP", "2024-01-02 03:04:05.123456000", datetime(2024, 1, 2, 3, 4, 5, 123456)),
    ],
)
def test_a_declared_type_takes_what_it_holds(read, kind, value, expected):
    assert read({"a.csv": f"k,v\nx,{value}\n"}, types={"v": kind})["v"] == [expected]


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "v,k\n1.10,x\n1.1,x\n"},
        {"a.csv": "v,k\n1.10,x\n", "b.csv": "v;k\n1.1;x\n"},
        {"a.xlsx": workbook(x=[["v"], ["1.10"], [1.1]])},
    ],
)
def test_codes_are_not_merged(read, files):
    assert read(files)["v"] == ["1.10", "1.1"]
    assert "`1.10` and `1.1` would be one number" in read.warnings[0]
    assert read(files, types={"v": "DOUBLE"})["v"] == [1.1, 1.1]
    assert read(files, types={"v": "VARCHAR"})["v"] == ["1.10", "1.1"]
    assert read.warnings == []


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "v;price\n192.168.100.200;1,5\n"},
        {"a.xlsx": workbook(x=[["v", "price"], ["192.168.100.200", "1,5"]])},
        {"a.json": '{"v": "192.168.100.200", "price": 1.5}'},
    ],
)
def test_an_address_is_no_number(read, files):
    assert read(files) == {"v": ["192.168.100.200"], "price": [1.5]}


@pytest.mark.parametrize("count", [1, 6000])
def test_codes_with_zeros_or_a_comma_are_not_merged(read, count):
    table = read({"a.csv": "v,k\n" + "250.01,x\n" * count + "250.0,x\n250.00,x\n250,x\n"})
    assert table["v"][-3:] == ["250.0", "250.00", "250"]
    assert read({"a.csv": "v;k\n" + "1,10;x\n" * count + "1,1;x\n"})["v"][-2:] == ["1,10", "1,1"]
    assert "`1,10` and `1,1` would be one number" in read.warnings[0]
    prices = read({"a.csv": "v;k\n" + "2,50;x\n" * count + "1,1;x\n1.100;x\n5;x\n5,00;x\n"})
    assert (prices["v"][-5:], read.warnings) == ([2.5, 1.1, 1100, 5, 5], [])


def test_a_whole_number_beside_its_twin_is_a_number_and_is_said(read):
    files = {"a.csv": "v,k\n250,x\n250.0,x\n250.1,x\n"}
    assert read(files)["v"] == [250, 250, 250.1]
    assert "`250.0` and `250` are equal" in read.warnings[0]
    assert (read(files, types={"v": "VARCHAR"})["v"], read.warnings) == (["250", "250.0", "250.1"], [])


def test_billions_are_numbers(read):
    assert read({"a.csv": "v;k\n192.168.100.200;x\n1.500.000.000;y\n"})["v"] == [192_168_100_200, 1_500_000_000]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("v\n1\n\n3\n", {}, [1, None, 3]),
        ("v\r\n\r\n1\r\n\r\n", {}, [None, 1, None]),
        ('v\n""\nx\n""\n', {}, [None, "x", None]),
        ("\nv\n1\n\n3\n\n", {}, [1, None, 3, None]),
        ("v\r\n1\n\n3\r\n\x1a", {}, [1, None, 3]),
        ("v\n\n\n", {}, [None, None]),
        ("\n1\n\n", {"header_row": 0}, [None, 1, None]),
    ],
)
def test_a_blank_line_of_one_column_is_a_null(read, text, options, expected):
    assert list(read({"a.csv": text}, **options).values()) == [expected]


def test_one_column_with_commas_is_not_cut_in_two(read):
    files = {"a.tsv": "name\nSmith,John\nDoe,Jane\n"}
    refused(read, "`name` could be a title, or the name of one column", files)
    assert read(files, separator="\t") == {"name": ["Smith,John", "Doe,Jane"]}
    assert read(files, header_row=2) == {"Smith": ["Doe"], "John": ["Jane"]}
    assert read({"a.csv": "Prices\nitem,price\nlamp,5\n"}) == {"item": ["lamp"], "price": [5]}


def test_a_blank_cell_of_one_column_is_a_null(read):
    assert read({"a.xlsx": workbook(x=[["v"], [1], [None], [3]])}) == {"v": [1, None, 3]}


def test_an_export_of_one_column_loads_again(ws):
    ws.sql(a="FROM (VALUES (NULL), (1), (NULL)) t(v)")
    ws.settings('[exports.out]\ndataset = "a"\npath = "out.csv"')
    ws.build()
    ws.csv(back=(ws.root / "out.csv").read_bytes())
    ws.build()
    assert ws.rows("back") == [(None,), (1,), (None,)]


def test_rows_keep_the_order_of_their_files(read):
    assert read({"a.csv": "n,k\n1,x\n", "b.csv": "n;k\n2;x\n", "c.csv": "n,k\n3,x\n"})["n"] == [1, 2, 3]


@pytest.mark.parametrize("before", [0, 40_000])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        (r'"say \"hi\", ok"', 'say "hi", ok'),
        (r"say \"hi\"", 'say "hi"'),
        (r"\"hi\"", '"hi"'),
        (r'"5\""', '5"'),
        ('"two\n\\"lines\\""', 'two\n"lines"'),
        (r'"\"C:\\data\\\""', '"C:\\data\\"'),
        (r'"see \"C:\temp\new\""', r'see "C:\temp\new"'),
        (r'"C:\data\"', "C:\\data\\"),
        (r'"\\server\share\"', "\\\\server\\share\\"),
        (r'"{""a"": ""x\""y""}"', r'{"a": "x\"y"}'),
        (r'{"a":"x\"y"}', r'{"a":"x\"y"}'),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_it_must(read, before, field, value):
    table = read({"a.csv": "id,v,k\n" + "1,a,b\n" * before + f'2,{field},"x"\n3,D:\\e,"y"\n'})
    assert (table["v"][-2:], table["k"][-2:]) == ([value, "D:\\e"], ["x", "y"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"id": 1, "Id": 2}', {"id": [1], "Id_2": [2]}),
        ('{"id": 1}\n{"ID": 2}', {"id": [1, 2]}),
        ('{"a": 1}\n{"A": "x"}\n{"A": "y", "a": 3}', {"a": [1, None, 3], "A_2": [None, "x", "y"]}),
        ('{"a": 1, "A": 2, "a_2": 3}\n' * 5, {"a": [1] * 5, "A_3": [2] * 5, "a_2": [3] * 5}),
        ('{"s": {"a": 1, "A": 2}}', {"s": ['{"a":1,"A":2}']}),
    ],
)
def test_json_keys_may_differ_only_in_case(read, text, expected):
    assert read({"a.jsonl": text}) == expected


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 123456\n"
PAGE = "<!DOCTYPE html>\n<html>\n<body>Please sign in</body>\n</html>\n"


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.xlsx", "a.parquet", "a.csv.gz", "a.zip"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POINTER.encode(), "Git LFS pointer.*git lfs pull"),
        (PAGE.encode(), "web page"),
        (codecs.BOM_UTF8 + b"\n<!-- a\n note -->\n" + PAGE.encode(), "web page"),
        (PAGE.encode("utf-16"), "web page"),
        (b'<HTML lang="en"><p>Sign in', "web page"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "web page"),
        (b"<Error><Code>AccessDenied</Code></Error>\n", "web page"),
        (b'<form action="/login">\n<input name="u">\n</form>\n', "web page"),
        (b'<a href="https://login">Found</a>.\n\n', "web page"),
        (b"404: Not Found", "server's message"),
        (b"Unauthorized\n", "server's message"),
    ],
    ids=range(11),
)
def test_what_is_not_the_data_is_refused(read, name, content, message):
    refused(read, f"{name}: .*{message}", {name: content})


def test_a_packed_page_is_refused_and_markup_in_a_table_is_not(read):
    refused(read, "web page", {"a.csv.gz": gzip.compress(PAGE.encode())})
    assert read({"a.csv": "<title>,<body>\n<html>,<p>\n"}) == {"<title>": ["<html>"], "<body>": ["<p>"]}


def test_json_under_the_name_of_a_csv_is_refused(read):
    refused(read, "holds JSON.*extension .json", {"a.csv": '{"error":"unauthorized"}\n'})
    assert read({"a.json": '{"error":"unauthorized"}\n'}) == {"error": ["unauthorized"]}


def test_a_table_may_begin_like_a_message(read):
    assert read({"a.csv": "<b>Name</b>,<b>Age</b>\nann,3\n"}) == {"<b>Name</b>": ["ann"], "<b>Age</b>": [3]}
    assert read({"a.csv": "404,Not Found\n"}, header_row=0) == {"column1": [404], "column2": ["Not Found"]}
    assert read({"a.csv": "Forbidden\nfruit\n"}) == {"Forbidden": ["fruit"]}


def by_xlsxwriter(*rows):
    """A cell that is a pair is a formula and its stored value."""
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet("x")
        for number, row in enumerate(rows):
            for column, cell in enumerate(row):
                if isinstance(cell, tuple):
                    sheet.write_formula(number, column, cell[0], None, cell[1])
                else:
                    sheet.write(number, column, cell)
    return stream.getvalue()


def edited(content, member, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream := io.BytesIO(), "w") as copy:
        assert old in source.read(member)
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new) if name == member else source.read(name))
    return stream.getvalue()


def test_a_formulas_filler_is_not_its_value(read):
    unset = by_xlsxwriter(["a", "b", "c"], [3, ("=A2*2", 6), "=A2*3"], [0, ("=A3*2", 0), "=A3*3"])
    refused(read, "C2 of `x` holds a formula that was never calculated", {"a.xlsx": unset})
    refused(read, "B3 of `x` holds a formula", {"a.xlsx": by_xlsxwriter(["a", "b"], [3, ("=1+1", 2)], [4, "=2+2"])})
    assert read({"a.xlsx": by_xlsxwriter(["a", "b"], [3, ("=A2*2", 6)], [0, ("=A3+2", 2)])})["b"] == [6, 2]
    assert read({"a.xlsx": by_xlsxwriter(["a", "b"], [0, 0])}) == {"a": [0], "b": [0]}
    saved = edited(by_xlsxwriter(["a", "b"], [0, "=A2*2"]), "xl/workbook.xml", b' fullCalcOnLoad="1"', b"")
    assert read({"a.xlsx": saved}) == {"a": [0], "b": [0]}


def test_a_total_that_is_dropped_needs_no_value(read):
    rows = [["k", "v"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]]
    for content in (by_xlsxwriter(*rows), workbook(x=rows)):
        refused(read, "B4 of `x` holds a formula", {"a.xlsx": content})
        assert read({"a.xlsx": content}, total_row=True) == {"k": ["a", "b"], "v": [1, 2]}


def test_a_workbooks_times_are_whole(read):
    rows = [
        ["took", "at", "when"],
        [timedelta(hours=36, microseconds=123456), time(6, 0, 0, 999_600), datetime(2024, 1, 2, 3, 4, 5, 250_000)],
        [timedelta(hours=-6), time(23, 59, 59), datetime(2024, 1, 2, 23, 59, 59)],
    ]
    assert read({"a.xlsx": workbook(x=rows)}) == {
        "took": ["36:00:00.123456", "-06:00:00"],
        "at": [row[1] for row in rows[1:]],
        "when": [row[2] for row in rows[1:]],
    }


@pytest.mark.parametrize(("value", "shown"), [(-0.25, "h:mm"), (date(1850, 1, 2), "yyyy-mm-dd")])
def test_a_negative_serial_number_is_no_time_of_day(read, value, shown):
    book = openpyxl.Workbook()
    book.active.append(["v"])
    book.active.append([value])
    book.active["A2"].number_format = shown
    book.save(stream := io.BytesIO())
    refused(read, "A2 .* a date before 1900 or a negative time", {"a.xlsx": stream.getvalue()})


def test_an_open_document_duration_is_written_as_excels_is(read):
    day = b'office:value-type="date" office:date-value="2023-03-30"'
    duration = b'office:value-type="time" office:time-value="PT36H05M00S"'
    content = edited((FIXTURES / "files/clean.ods").read_bytes(), "content.xml", day, duration)
    assert read({"a.ods": content})["day"][0] == "36:05:00"


SALES = "shop,units,price\nnorth,10,2.5\nsouth,20,4.25\neast,5,1.5\n"
SOLD = {"shop": ["north", "south", "east"], "units": [10, 20, 5], "price": [2.5, 4.25, 1.5]}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SALES + "Total,35,8.25\n", 5),
        (SALES + "\nGrand total:,35,2.75\n\n", 6),
        (SALES + "Total (3 shops),35,\nSource: the tills\n", 5),
        (SALES + ",35,8.25\n", 5),
        (SALES + "Total,35,8.25\nAverage,11.67,2.75\n", 5),
        (SALES + "Average,11.67,2.75\nTotal,35,8.25\n", 6),
        (SALES + "Total,35,8.25\nPrinted,,2\nSource:,ONS,\n" + "* a note\n" * 8, 5),
        (SALES + "All,35,8.25\n", 5),
        (SALES + "Total,36,8.3\n", 5),
        (SALES + "Total sold,35,8.3\n", 5),
        (SALES + "Total,50,9\n", 5),
        (SALES.replace("north", "Total,35,8.25\nnorth"), 2),
        (SALES.replace("east", "Subtotal,30,6.75\neast") + "Subtotal,5,1.5\nTotal,35,8.25\n", 7),
        (SALES.replace("east", "A total,30,6.75\neast") + "B total,5,1.5\n", 6),
        ((SALES + "Summe,35,8.25\n").replace(",", ";").replace(".", ","), 5),
    ],
)
def test_a_total_stops_the_load_until_it_is_dropped(read, text, line):
    refused(read, f"a.csv:{line}: line {line} looks like a total.*`total_row`", {"a.csv": text})
    assert read({"a.csv": text}, total_row=True) == SOLD


def test_a_total_is_dropped_from_each_file_that_has_one(read):
    files = {
        "long.csv": "day,n\n" + "2024-01-02,3\n" * 30_000 + "Total,7\n",
        "none.csv": "day,n\n2024-01-03,4\n",
        "one.csv": "day,n\n2024-01-04,5\nTotal,5\n",
        "quiet.csv": "day,n\nTotal,0\n",
    }
    refused(read, "long.csv:30002: .* `Total, 7`", files)
    table = read(files, total_row=True)
    assert (table["n"], table["day"][-1]) == ([3] * 30_000 + [4, 5], date(2024, 1, 4))


@pytest.mark.parametrize(("last", "is_total"), [("Total War,3", False), ("Total sold,90000", True)])
def test_a_long_files_last_row_is_judged_by_its_numbers(read, last, is_total):
    text = "game,sold\n" + "Chess,3\n" * 30_000 + last
    assert len(read({"a.csv": text}, total_row=True)["sold"]) == (30_000 if is_total else 30_001)


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("y,m,item,v\n2020,1,a,10\n2020,1,b,20\n2020,1,c,35\n2020,1,Total,65\n", [10, 20, 35]),
        ("k,v\nN,10\nTotal,10\n", [10]),
        ("k,v\nN,10\nS,20\nE,35\nTotal sales,66\n", [10, 20, 35]),
        ("k,v,All\nN,10,10\nS,20,20\nAll,15,15\n", [10, 20]),
        ("k,v\n" + "a,100\n" * 300 + "b,-1\n" * 29_000 + "Total for 2023,1000\n", [100] * 300 + [-1] * 29_000),
        ("k,v\n" + "a,100\n" * 300 + "b,-1\n" * 29_000 + "Total owed,1000\n", [100] * 300 + [-1] * 29_000),
        ("k,v\n" + "abc,3\n" * 30_000 + "Total,90000\nAverage,3\n", [3] * 30_000),
    ],
    ids=range(7),
)
def test_a_total_is_found_in_other_shapes(read, text, amounts):
    refused(read, "looks like a total", {"a.csv": text})
    assert read({"a.csv": text}, total_row=True)["v"] == amounts


def test_a_last_row_called_total_never_passes_in_silence(read):
    files = {"a.csv": "customer,v\nShell,10\nBP,20\nTotal,17\n"}
    assert read(files)["v"] == [10, 20, 17]
    assert read.warnings[0].startswith("a.csv:4: `Total, 17` was kept as data")
    assert (read(files, total_row=False)["v"], read.warnings) == ([10, 20, 17], [])
    assert read(files, total_row=True)["v"] == [10, 20]
    assert read({"a.csv": "sex,v\nTotal,9\nMale,4\nMale,70\nTotal,8\n"}, total_row=True)["v"] == [9, 4, 70, 8]
    assert "was kept as data" in read.warnings[0]
    assert read({"a.csv": "k,v\na,9\nTotal,4\nb,70\n"}, total_row=True)["v"] == [9, 4, 70]
    assert "`Total, 4` was kept as data" in read.warnings[0]


def test_only_sure_totals_are_dropped_and_each_is_named(read):
    files = {
        "1.csv": "title,v\nHalo,10\nDoom,20\nTotal,30\n",
        "2.csv": "title,v\nMyst,7\nTotal Recall,7\n",
        "3.csv": "title,v\nRez,4\nIco,2\nTotal,6\nOkami,\n",
    }
    assert read(files, total_row=True)["title"] == ["Halo", "Doom", "Myst", "Total Recall", "Rez", "Ico", "Okami"]
    dropped, named, below = read.warnings
    assert dropped == "1.csv:4: `Total, 30`, with 1 more row like it, was dropped by `total_row`"
    assert named.startswith("2.csv:3: `Total Recall, 7` was kept") and below.startswith("3.csv:5: `Okami` stands below")


@pytest.mark.parametrize("units_row", [None, True])
@pytest.mark.parametrize(
    "first",
    ["1e-05,2e-03", ".5,.25", "inf,-inf", "(7.75),(1.5)", "<0.5,>9", "NA,NA", ",", "unknown,pending", "2 kg,3 kg"],
)
def test_a_first_row_of_odd_numbers_is_data(read, first, units_row):
    assert read({"a.csv": f"k,p,q\nx,{first}\ny,0.5,0.25\nz,0.75,0.125\n"}, units_row=units_row)["k"] == list("xyz")


def test_a_workbook_may_begin_with_tiny_numbers(read):
    rows = [["k", "p", "q"], ["x", 0.00001, 0.00002], ["y", 0.5, 0.25], ["z", 0.75, 0.125]]
    assert read({"a.xlsx": workbook(x=rows)})["p"] == [0.00001, 0.5, 0.75]


def test_units_are_dropped_only_from_the_files_that_have_them(read):
    files = {
        "1.csv": "k,p,q\n,mg,mg\na,1.5,2.5\n",
        "2.csv": "k,p,q\nb,1e-05,2e-05\nc,0.5,0.25\n",
        "3.csv": "k,p,q\nd,NA,NA\ne,0.5,0.25\n",
        "4.csv": "k,p,q\n,mg,mg\n",
    }
    assert read(files, units_row=True)["p"] == [1.5, 0.00001, 0.5, None, 0.5]
    assert read.warnings == ["1.csv:2: `mg, mg`, with 1 more row like it, was dropped by `units_row`"]
    one_word = {"a.csv": "k,v\nboat,knots\na,1\nb,2\n"}
    assert read(one_word, units_row=True)["v"] == [1, 2]
    assert read(one_word, pattern="*.csv", units_row=True)["v"] == ["knots", "1", "2"]


def test_a_total_can_be_data(read):
    assert read({"a.csv": SALES + "Total,35,8.25\n"}, total_row=False)["shop"][-1] == "Total"
    refused(read, "looks like a total", {"a.xlsx": workbook(x=[["k", "v"], ["a", 1], ["b", 5], ["Total", 6]])})


@pytest.mark.parametrize(
    "text",
    [
        "customer,amount\nShell,10\nBP,20\nTotal,17\n",
        "id,customer,amount\n1,Shell,10\n2,BP,20\n3,Total,17\n",
        "customer,town,amount\nTotal,Paris,17\nShell,London,10\nBP,London,20\n",
        "name,n\na,1\nb,2\nc,3\nd,6\n",
        "name,n\na,1\nb,2\n,3\n",
        "id,state\n1,new\n2,paid\n3,total loss\n",
        "id,size,weight\n1,m,kg\n2,38,5\n3,40,6\n",
        "name,a,b\nann,unknown,unknown\nbo,1,2\ncy,3,4\n",
        "name,a\nann,pending\nbo,1\ncy,3\n",
    ],
)
def test_rows_that_only_resemble_a_summary_are_data(read, text):
    assert len(next(iter(read({"a.csv": text}).values()))) == text.count("\n") - 1


@pytest.mark.parametrize("units", [",pcs,EUR", "-,[1],[€]", "name,count,money", ",crates,"])
def test_a_row_of_units_stops_the_load_until_it_is_dropped(read, units):
    files = {"a.csv": SALES.replace("north", f"{units}\nnorth")}
    refused(read, "a.csv:2: line 2 looks like a row of units.*`units_row`", files)
    assert read(files, units_row=True) == SOLD
    assert read(files | {"b.csv": SALES}, units_row=True)["units"] == SOLD["units"] * 2
    assert read(files, units_row=False)["units"][1:] == ["10", "20", "5"]


@pytest.mark.parametrize("count", [2, 6000])
@pytest.mark.parametrize(("usual", "stray"), [("7", "12 kg"), ("2.5", "#REF!"), ("2024-01-02", "2024-02-30")])
def test_a_stray_value_is_named(read, count, usual, stray):
    files = {"a.csv": "k,v\n" + f"x,{usual}\n" * count + f"x,{stray}\n"}
    assert read(files)["v"][-1] == stray
    (warning,) = read.warnings
    assert warning.startswith("a.csv: column `v` is text") and f"because of `{stray}`" in warning
    assert (read(files, nulls=[stray])["v"][-1], read.warnings) == (None, [])
    assert (read(files, types={"v": "VARCHAR"})["v"][-1], read.warnings) == (stray, [])


def test_a_stray_value_is_named_in_json_and_in_a_workbook(read):
    for files in ({"a.json": '[{"v": 1}, {"v": 2}, {"v": "few"}]'}, {"a.xlsx": workbook(x=[["v"], [1], [2], ["few"]])}):
        read(files)
        assert "`v` is text, not numbers" in read.warnings[0] and "few" in read.warnings[0]


def test_ordinary_text_is_no_cause_for_a_warning(read):
    read({"a.csv": "zip,name,street\n02134,ann,1 High St\n10001,7,2 Low Rd\n00501,bo,3 Mid Ln\n10002,cy,4 Bay\n"})
    assert read.warnings == []
    read({"a.csv": f"card\n{10**24}\n{10**24 + 1}\n"})
    assert read.warnings == []


def test_a_null_word_that_is_a_number_is_missing(read):
    assert read({"t.csv": "a,b\n1,2.5\n-999,-999\n"}, nulls=["-999"]) == {"a": [1, None], "b": [2.5, None]}


@pytest.mark.parametrize(
    ("kind", "usual", "late", "expected"),
    [
        ("INTEGER", "7", "1,200", "1200"),
        ("INTEGER", "7", "007", "7"),
        ("INTEGER", "7", "1.6", None),
        ("TINYINT", "7", "300", None),
        ("DECIMAL(9,2)", "7.25", "1.005", None),
        ("DECIMAL(4,2)", "7.25", "100.25", None),
        ("DECIMAL(9,2)", "7", "1.5", "1.50"),
        ("DOUBLE", "7.25", "1e400", None),
        ("DATE", "", "25/02/2024", "2024-02-25"),
        ("DATE", "2024-01-02", "2024-01-02 03:04:05", None),
    ],
)
def test_a_declared_type_holds_a_late_value_exactly_or_refuses_it(read, kind, usual, late, expected):
    files = {"t.csv": "t,a\n" + f"some longer text here,{usual}\n" * 8000 + f'x,"{late}"\ny,{usual}\n'}
    if expected:
        assert str(read(files, types={"a": kind})["a"][-2]) == expected
    else:
        with pytest.raises(StepError, match="which is no"):
            read(files, types={"a": kind})
