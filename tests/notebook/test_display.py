from html.parser import HTMLParser

import dask.array as da
import numpy as np
import pytest

import daskproc as dp
from daskproc.display import Summary
from tests.support import nothing_computed

NAME = '<b class="x">&amp;\x1b[31m'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.styles = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.styles += dict(attributes).get("style", "").split(";")

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    """One of each kind, made from data whose axis has an awkward name."""
    data = dp.from_array(da.arange(24.0, chunks=12).reshape(2, 3, 4), dims=["t", "y", NAME])
    frames, computed = data.frames("projection"), dp.diff(data, data[::-1], 0.1)
    assert computed.stats.count == 24
    path = tmp_path_factory.mktemp("display") / "set.mindrecord"
    return {
        "data": data,
        "frames": frames,
        "plan": frames.plan,
        "scan": dp.tomo.Scan(data, data[:1], data[:0]),
        "job": dp.save(data, path.with_name("a.zarr"), compute=False),
        "sampler": dp.samplers.Distributed(2, 0, child=dp.samplers.Random()),
        "records": dp.write_records(path, {"image": frames}),
        "stats": dp.stats(data, bins=5),
        "stats of frames": dp.stats(frames),
        "view": dp.view(data, name=NAME),
        "diff": dp.diff(data, data, 0.1),
        "computed diff": computed,
    }


def test_showing_computes_nothing_and_sets_no_opaque_colour(things):
    for kind, thing in things.items():
        with nothing_computed():
            page, plain = Page(thing._repr_html_()), repr(thing)
        assert page.tags <= {"div", "table", "tr", "th", "td", "span", "img"}, kind
        assert " object at 0x" not in plain, kind
        for style in page.styles:
            name, _, value = style.partition(":")
            if name in ("color", "background", "background-color"):
                assert value in ("inherit", "transparent") or int(value[7:], 16) <= 150, kind


@pytest.mark.parametrize("kind", ["data", "frames", "view"])
def test_names_stay_text(things, kind):
    assert '<b class="x">&amp;\\x1b[31m' in Page(things[kind]._repr_html_()).text
    assert "\x1b" not in repr(things[kind])


def test_a_very_long_text_is_cut():
    assert len(Summary("title", {"note": "x" * 10**6}).text()) < 2100


def test_shades_grow_with_the_value_and_tell_the_sign():
    styles = Page(dp.view(np.array([-4, 0, 2, 4, np.nan]))._repr_html_()).styles
    shades = [style.split(":")[1] for style in styles if style.startswith("background-color")]
    assert shades == ["#e08a1e96", "#3b82c400", "#3b82c44b", "#3b82c496", "#e535ab96"]


def test_a_histogram_as_text():
    assert repr(dp.stats([0] * 8 + [3], bins=3)).endswith("  0 |█ ▁| 3")
