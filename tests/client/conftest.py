from tests.privacy.conftest import wiretap  # noqa: F401
