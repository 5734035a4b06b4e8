"""Formatting variants of a file produce the same rows. Malformed files produce an error with the path and the cause."""

import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from blockx._sources import SourceError

from .chain import make_chain
from .formats import to_etl_rows, write_aws, write_csv, write_json_lines
from .source_reader import drop_empty_values, normalize_rows, read_sources

CHAIN = make_chain()
LOGS = to_etl_rows(CHAIN, "event")
EXPECTED = normalize_rows(CHAIN.rows["event"], without={"block_timestamp"})


def transform_header(transform):
    return lambda text: transform(text[: text.index("\n")]) + text[text.index("\n") :]


CSV_VARIANTS = {
    "upper-case header": transform_header(str.upper),
    "spaced header": transform_header(lambda line: line.replace("_", " ").replace(",", ", ")),
    "byte order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "doubled carriage returns": lambda text: text.replace("\n", "\r\r\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,,,,\n"),
    "blank lines": lambda text: text.replace("\n", "\n  \n\t\n ,\n") + " ",
    "blank lines with crlf": lambda text: (" \n" + text + " \n").replace("\n", "\r\n"),
    "blank last line": lambda text: text + "  ",
    "title": lambda text: '\nLogs of "May", by number\n\n' + text,
    "repeated header": lambda text: text + text[: text.index("\n") + 1],
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_produces_same_rows(tmp_path, variant):
    path = write_csv(tmp_path / "export.csv", LOGS)
    path.write_bytes(CSV_VARIANTS[variant](path.read_text()).encode())
    assert normalize_rows(read_sources(path).rows["event"]) == EXPECTED


def test_blank_lines_in_gzip_are_skipped_and_short_row_is_rejected(tmp_path):
    text = write_csv(tmp_path / "a.csv", LOGS).read_text()
    (tmp_path / "a.csv").unlink()
    header, *lines = text.splitlines(keepends=True)
    for number, part in enumerate([lines[:1], [" \n", *lines[1:3]], [*lines[3:], "\t\n"]]):
        (tmp_path / f"part{number}.csv.gz").write_bytes(gzip.compress("".join([header, *part]).encode()))
    assert normalize_rows(read_sources(tmp_path).rows["event"]) == EXPECTED
    (tmp_path / "short.csv").write_text(f"{header} \n1,2\n")
    with pytest.raises(SourceError, match=r"short\.csv: .*Line: 3"):
        read_sources(tmp_path)


@pytest.mark.parametrize("delimiter", ";\t|")
def test_alternative_delimiter_produces_same_rows(tmp_path, delimiter):
    assert normalize_rows(read_sources(write_csv(tmp_path / "export.csv", LOGS, delimiter)).rows["event"]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("write", [write_csv, write_json_lines])
def test_windows_encoding_produces_same_rows(tmp_path, write, encoding):
    path = write(tmp_path / "export.txt", LOGS)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert normalize_rows(read_sources(path).rows["event"]) == EXPECTED


@pytest.mark.parametrize(
    "text", [json.dumps(LOGS, indent=2), "\n".join(json.dumps(log, indent=2) for log in LOGS)], ids=["array", "records"]
)
def test_indented_json_produces_same_rows(tmp_path, text):
    (tmp_path / "export.json").write_text(text)
    assert normalize_rows(read_sources(tmp_path).rows["event"]) == EXPECTED


def test_topics_in_list_syntax_produce_same_rows(tmp_path):
    path = write_csv(tmp_path / "export.csv", [{**log, "topics": str(log["topics"])} for log in LOGS])
    assert normalize_rows(read_sources(path).rows["event"]) == EXPECTED


def test_json_keys_absent_from_first_record_are_read(tmp_path):
    traces = to_etl_rows(CHAIN, "trace")
    sparse_path = write_json_lines(tmp_path / "sparse.json", [drop_empty_values(trace) for trace in traces])
    full_path = write_json_lines(tmp_path / "full.json", traces)
    expected = normalize_rows(read_sources(full_path).rows["trace"])
    assert normalize_rows(read_sources(sparse_path).rows["trace"]) == expected


def test_trace_field_variants_are_normalized(tmp_path):
    overrides = {"trace_type": "CREATE2", "call_type": "CREATE2", "trace_address": "[0, 12]", "input": ""}
    [row] = read_sources(write_csv(tmp_path / "export.csv", [{**to_etl_rows(CHAIN, "trace")[0], **overrides}])).rows[
        "trace"
    ]
    assert (row["type"], row.get("call_type"), row["trace_address"], row["input"]) == ("create", None, "0,12", "0x")


@pytest.mark.parametrize("write", [write_csv, write_json_lines])
@pytest.mark.parametrize("data", ["", "0x" + "ab" * 3_000_000], ids=["empty", "huge"])
def test_empty_or_large_data_is_read(tmp_path, write, data):
    [row] = read_sources(write(tmp_path / "export.txt", [{**LOGS[0], "data": data}])).rows["event"]
    assert row["data"] == (data or "0x")


@pytest.mark.parametrize(
    "name", ["a[1].csv", "a*.csv", "a?.csv", 'it\'s "a".csv', "a\\[1].csv", os.fsdecode(b"\xe9.csv")], ids=ascii
)
def test_file_name_is_not_interpreted_as_glob_or_sql(tmp_path, name):
    write_csv(tmp_path / "a1.csv", LOGS[:1])
    path = write_csv(tmp_path / name, [{**log, 'it\'s "extra"': 1} for log in LOGS])
    assert normalize_rows(read_sources(path).rows["event"]) == EXPECTED


@pytest.mark.parametrize("blocks", [None, (996, 997)])
@pytest.mark.parametrize("write", [write_csv, write_json_lines])
@pytest.mark.parametrize(
    ("height", "expected_message"),
    [
        (None, "a row has no block number"),
        *((value, f'"{value}" is not a block number') for value in ["x", 996.5, "1E3", -1]),
        ("1.8000001E+07", '".*" is not a block number: it is in exponent notation'),
    ],
)
def test_invalid_height_error_reports_file_and_value(tmp_path, write, height, expected_message, blocks):
    write(tmp_path / "good.txt", LOGS)
    write(tmp_path / "bad.txt", [*LOGS, {**LOGS[0], "block_number": height}])
    with pytest.raises(SourceError, match=rf"bad\.txt: {expected_message}"):
        read_sources(tmp_path, blocks=blocks)


@pytest.mark.parametrize(
    "invalid_line", ["exporting logs", "{'block_number': 1}", '{"block_number": 1', "[INFO] started"]
)
def test_invalid_json_error_reports_line_number(tmp_path, invalid_line):
    (tmp_path / "logs.jsonl").write_text(f"\n{invalid_line}\n{json.dumps(LOGS[0])}\n")
    with pytest.raises(SourceError, match=r"logs\.jsonl: line 2 is not JSON"):
        read_sources(tmp_path)


def test_null_height_in_parquet_is_rejected_despite_block_range(tmp_path):
    pq.write_table(pa.Table.from_pylist([*LOGS, {**LOGS[0], "block_number": None}]), tmp_path / "bad.parquet")
    with pytest.raises(SourceError, match=r"bad\.parquet: a row has no block number"):
        read_sources(tmp_path, blocks=(1, 2))


@pytest.mark.parametrize("column", ["block_number", "log_index", "address", "data", "topics"])
def test_logs_file_without_required_column_is_rejected(tmp_path, column):
    write_csv(tmp_path / "export.csv", [{name: cell for name, cell in LOGS[0].items() if name != column}])
    with pytest.raises(SourceError, match=rf"export\.csv: this logs file has no {column.rstrip('s')}"):
        read_sources(tmp_path)


@pytest.mark.parametrize(
    ("write", "rows", "expected_message"),
    [
        (write_csv, [{**LOGS[0], "topics": ["0x01"] * 5}], "has 5 topics"),
        (write_csv, [{**LOGS[0], "Data": "0x"}], "more than one column is named data"),
        (write_csv, [LOGS[0], {**LOGS[0], "extra": 1}], "Line: 3"),
        (write_json_lines, [{**LOGS[0], "type": "log"}, {"type": "block"}], "mixes log and block records"),
    ],
)
def test_ambiguous_rows_are_rejected(tmp_path, write, rows, expected_message):
    with pytest.raises(SourceError, match=rf"export\.txt: .*{expected_message}"):
        read_sources(write(tmp_path / "export.txt", rows))


@pytest.mark.parametrize("name", ["truncated.csv", "truncated.json", "truncated.csv.gz", "truncated.parquet"])
def test_truncated_file_is_rejected(tmp_path, name):
    write = write_json_lines if "json" in name else write_csv
    content = write(tmp_path / "whole.txt", LOGS).read_bytes()
    if name.endswith(".parquet"):
        content = write_aws(CHAIN, tmp_path)["logs"].read_bytes()
    truncated_content = (
        gzip.compress(content)[:-100] if name.endswith(".gz") else content[: content.rindex(b"\n", 0, -1) + 30]
    )
    (tmp_path / name).write_bytes(truncated_content)
    with pytest.raises(SourceError, match=rf"{name}: "):
        read_sources(tmp_path)


def test_zero_byte_parquet_file_is_rejected_as_corrupt(tmp_path):
    (tmp_path / "ethereum__logs__00000001_to_00000009.parquet").touch()
    with pytest.raises(SourceError, match="damaged"):
        read_sources(tmp_path)


def test_corrupt_parquet_page_error_reports_file(tmp_path):
    paths = [write_aws(CHAIN, tmp_path, date=f"2020-09-1{day}")["logs"] for day in range(5)]
    content = paths[3].read_bytes()
    paths[3].write_bytes(content[:4] + b"\xff" * 200 + content[204:])
    with pytest.raises(SourceError, match=r"^\S+date=2020-09-13\S+: cannot be read"):
        read_sources(*paths)
