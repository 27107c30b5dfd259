from tests.support.seeding import seeded_module, seeded_test  # noqa: F401
