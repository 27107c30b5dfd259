from contextlib import ExitStack

import pytest

from tests.support.browser import chromium, watched_page
from tests.support.dashboard import serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture
def serve(page):
    """Starts a server that outlives the page, which would log its absence as an error."""
    with ExitStack() as servers:
        yield lambda metrics, **options: servers.enter_context(serving(metrics, **options))
        for tab in page.context.pages:
            tab.close()
