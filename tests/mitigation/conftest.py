from tests.probes.conftest import here  # noqa: F401
