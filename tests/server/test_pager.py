"""Pages shrink while they are slow to encode, and only then."""

from types import SimpleNamespace

from hushgram_server.query import pager


def page_sizes(monkeypatch, seconds_for):
    now, sizes = [0.0], []
    monkeypatch.setattr(pager, "time", SimpleNamespace(thread_time=lambda: now[0]))

    def encode(page):
        now[0] += seconds_for(page)
        sizes.append(len(page))

    paging = pager.Pager(8, encode)
    for page in paging.pages(range(100)):
        paging.encode(page)
    return sizes


def test_a_slow_encoding_gets_small_pages(monkeypatch):
    assert set(page_sizes(monkeypatch, lambda page: 0.002 * len(page))[2:]) == {2}


def test_pages_grow_back_after_a_pause(monkeypatch):
    sizes = page_sizes(monkeypatch, lambda page: 1.0 * (0 in page))
    assert sizes[:7] == [8, 4, 5, 6, 7, 8, 8]
