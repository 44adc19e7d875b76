"""Rows that tell about a table are not taken for its records."""

import pytest

import shardwright as sw

ROWS = "a,1.5,3\nb,20.25,4\nc,3.75,10\n"


def plan(tmp_path, text, **options):
    (tmp_path / "t.csv").write_text(text)
    return sw.plan(tmp_path / "t.csv", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"id,weight,count\n{ROWS}Total,25.5,17\n", "is the total"),
        (f"id,weight,count\n{ROWS}Grand total:,26,\n", "is the total"),
        ("id;weight\na;1,5\nb;2,25\nSumme;3,75\r\n\r\n", "is the total"),
        (f"id,weight,count\n,kg,-\n{ROWS}", "may hold units"),
        (f"id,weight,count\n---,---,---\n{ROWS}", "may hold units or a rule"),
        (f"```csv\nid,weight,count\n{ROWS}```\n", "Markdown code fence"),
        ("```\nid\n1\n2\n```", "Markdown code fence"),
    ],
)
def test_such_a_row_stops_the_run(tmp_path, text, message):
    with pytest.raises(sw.SourceError, match=message):
        plan(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"id,weight,count\n{ROWS}total,2.5,12\n", {}),
        (f"id,weight,count\nd,NA,?\n{ROWS}", {}),
        (f"id,weight,count\nb,heavy,many\n{ROWS}", {}),
        (f"id,weight,count\nd,heavy,2\n{ROWS}", {}),
        (f"id,weight,count\nd,none,none\n{ROWS}", {"null": ["none"]}),
        (f"id,weight,count\nd,heavy,many\n{ROWS}", {"header": "first-row"}),
    ],
)
def test_a_record_that_resembles_one_is_kept(tmp_path, text, options):
    assert plan(tmp_path, text, **options).rows == 4
