"""Settings for all tests."""

import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="cudrv-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["CUDRV_CACHE_DIR"] = cache.name
