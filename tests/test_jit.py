import numba.core.caching

from glimpse_gym.jit import njit


def add_one(value):
    return value + 1


def test_kernel_compiles_without_a_writable_cache_directory(monkeypatch):
    assert njit()(add_one).stats.cache_path is not None

    def deny_access(locator):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", deny_access)
    kernel = njit()(add_one)
    assert (kernel(1), kernel.stats.cache_path) == (2, None)
