from html.parser import HTMLParser

import pytest
from matplotlib.figure import Figure

import sojourn as sj

NAME = "<script>_$x^$</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_names_stay_text():
    classes = {name: {"entry": NAME, "arrival": sj.Poisson(0.25)} for name in (NAME, "b")}
    stations = {NAME: {"service": sj.Exponential(1)}, "db": {"service": sj.Exponential(2)}}
    page = Page(sj.report(sj.Network(classes, stations, [sj.Route("b", NAME, "db")]), title=NAME))
    assert "script" not in page.tags
    assert page.tags.count("svg") == 3
    assert all(link.startswith("#") for link in page.links)
    assert page.text.count(NAME) >= 6
    assert "mva answered: exact" in page.text


def test_result_in_a_notebook():
    result = sj.solve(sj.Queue({NAME: sj.Poisson(0.2), "b": sj.Poisson(0.3)}, sj.Exponential(1)))
    for shown in (result, sj.methods(result.model)):
        page = Page(shown._repr_html_())
        assert "table" in page.tags
        assert "script" not in page.tags
    frame = result.to_frame()
    assert list(frame["jobs.mean"]) == pytest.approx([1, 0.4, 0.6])
    ax = result.plot(ax=Figure().subplots())
    x, tail = ax.lines[0].get_data()
    assert (ax.get_yscale(), tail[50]) == ("log", pytest.approx(2.718281828459 ** (-x[50] / 2)))
