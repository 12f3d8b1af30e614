import pytest


@pytest.fixture(scope="session", autouse=True)
def triton_cache(tmp_path_factory):
    """Compile afresh, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield
