import io
import shutil

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, message_factory, text_format
from PIL import Image

from shardwright.reporting.templating import percent
from tests.reporting.tables import image_file
from tests.support import span_file, write_parquet

QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = '<img src="x"></style><script>document.title = 1</script>{{ 7 * 7 }}'
CLASSES = ["background", "red", 'a "blue"\none']


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)


@pytest.fixture
def open_report(browser):
    """Opens a data set's report, and fails if the page asks for anything else or complains."""
    page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
    others = []
    page.on("console", lambda message: others.append(message.text))
    page.on("request", lambda asked: asked.is_navigation_request() or others.append(asked.url))

    def open_report(out):
        page.goto(span_file(out, "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert [one for one in others if not one.startswith("data:")] == []


@pytest.fixture(scope="module")
def table(convert_columns):
    columns = {
        "age": [-1, -20, 1000, *range(97)],
        MARKUP: [MARKUP] * 100,
        "label": ["rare", "common", "common", "common"] * 25,
        "x" * 500: ["y" * 5000] * 100,
    }
    features = {"age": {"min": 0, "max": 120}, MARKUP: {"type": "label"}}
    options = {"max_errors": 3, "split": "train=0.5,test=0.5", "verify": True}
    return convert_columns(columns, features, **options)[0]


@pytest.fixture(scope="module")
def detections(convert_columns):
    """A red square in the upper right quarter of a wide picture, and a picture turned by EXIF."""
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[:20, 40:, 0] = 255
    exif, turned = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(turned, "JPEG", exif=exif)
    corners = {"xmin": 0.5, "xmax": 1, "ymin": 0, "ymax": 0.5}
    columns = {
        "image/encoded": [image_file(pixels), turned.getvalue()],
        "place": ["indoors", "outdoors"],
        "image/object/class/label": [["red"], []],
    }
    for corner, value in corners.items():
        columns[f"image/object/bbox/{corner}"] = pa.array([[value], []], pa.list_(pa.float32()))
    features = {
        "image/encoded": {"type": "image"},
        "place": {"type": "label"},
        "image/object/class/label": {"type": "label", "names": CLASSES},
    }
    return convert_columns(columns, features)[0]


def words(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def test_the_verdict_and_the_accounting_come_first(open_report, table):
    page = open_report(table)

    assert words(page, "#verdict b") == ["✓ Verified"]
    assert words(page, ".sum p") == ["100 rows read", "97 written", "3 rejected"]
    assert page.locator("#accounting").bounding_box()["y"] < 300
    assert words(page, "#sampling") == ["of all 97 records"]
    assert page.locator("#values article:has(svg, .bars)").count() == 4


def test_rejections_are_grouped_by_reason(open_report, table):
    page = open_report(table)

    assert words(page, "#rejections article > b") == ["2", "1"]
    assert words(page, "#rejections li")[1] == "source.parquet row 1 -20 is below the minimum 0"


def test_class_balance_is_shown_by_split(open_report, table):
    page = open_report(table)

    assert words(page, ".balance th")[-2:] == ["train", "test"]
    assert [row.split()[:2] for row in words(page, ".balance tr")[-2:]] == [
        ["common", "73"],
        ["rare", "24"],
    ]


def test_users_text_stays_text(open_report, table):
    page = open_report(table)

    assert MARKUP in words(page, "#schema .name")
    assert MARKUP in words(page, ".bars span")
    assert page.locator("script, img").count() == 0


@pytest.mark.parametrize("width", [320, 700, 1600])
def test_nothing_overflows_the_window(width, open_report, table, detections):
    for out in (table, detections):
        page = open_report(out)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("width", [360, 1280])
def test_a_box_lies_on_its_object(width, open_report, detections):
    page = open_report(detections)
    page.set_viewport_size({"width": width, "height": 800})
    picture = page.locator("figure img").first.bounding_box()
    inside = np.asarray(Image.open(io.BytesIO(page.locator(".box").screenshot())))

    assert picture["width"] / picture["height"] == pytest.approx(2, abs=0.02)
    assert page.locator(".box").bounding_box()["width"] == pytest.approx(picture["width"] / 2, 0.02)
    assert inside[16:-5, 5:-5, 0].min() > 200
    assert words(page, ".box") == ["red"]
    assert words(page, "figcaption") == ["indoors 80 \u00d7 40", "outdoors 40 \u00d7 80"]


def test_repairs_and_a_missing_proof_are_shown(open_report, detections):
    page = open_report(detections)

    assert words(page, "#verdict b") == ["Not verified"]
    assert "EXIF" in words(page, "#repairs h3")[0]
    assert words(page, "#repairs li") == ["source.parquet row 1 image/encoded"]


def test_a_wide_table_has_a_page_of_bounded_size_that_admits_its_sample(
    open_report, convert_columns
):
    values = np.random.default_rng(0).random((2000, 300), np.float32)
    out, _ = convert_columns({f"f{number}": row for number, row in enumerate(values)})
    page = open_report(out)

    assert span_file(out, "report.html").stat().st_size < 400_000
    assert "2,000 features; the first 200 are shown" in words(page, "#schema h2")[0]
    assert words(page, "#sampling")[0].startswith("from a random sample of")


def test_the_label_map_parses_as_the_object_detection_api_defines_it(detections):
    definition = """
        name: "label_map.proto"
        message_type { name: "Item"
            field { name: "name" number: 1 type: TYPE_STRING }
            field { name: "id" number: 2 type: TYPE_INT32 } }
        message_type { name: "LabelMap"
            field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" } }
    """
    file = text_format.Parse(definition, descriptor_pb2.FileDescriptorProto())
    label_map = message_factory.GetMessages([file])["LabelMap"]()
    text_format.Parse(span_file(detections, "label_map.pbtxt").read_text(), label_map)

    assert {item.id: item.name for item in label_map.item} == {1: CLASSES[1], 2: CLASSES[2]}


def test_the_summary_names_the_report(cli, tmp_path, out):
    source = write_parquet(tmp_path / "a.parquet", {"x": [1]})
    _, printed, _ = cli("convert", source, "-o", out, "--no-verify")

    assert f"Report: {span_file(out, 'report.html')}\n" in printed
    assert not span_file(out, "label_map.pbtxt").exists()


def test_a_share_is_never_rounded_to_none_or_all():
    shown = [percent(share) for share in (0, 1e-9, 0.125, 0.5, 0.99999, 1)]
    assert shown == ["0%", "<0.1%", "12.5%", "50%", ">99.9%", "100%"]
