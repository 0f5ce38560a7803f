"""What every test shares: Crosswave's own plugin, and a compile cache apart from the user's."""

import gc
import os
import shutil
import signal
import tempfile
from collections import Counter

# Those in even places, and those in odd ones, include both CDNA and RDNA.
_CHIPS = ["sim:gfx90a", "sim:gfx942", "sim:gfx950", "sim:gfx1100", "sim:gfx1201"]

# Named here for a checkout that is on the path but not installed. pytest does not load it twice.
pytest_plugins = ["pytest_crosswave", "pytester"]


def pytest_configure(config):
    config.addinivalue_line("markers", "alternating: each simulated chip runs half the cases of this test")
    # A job that a shell starts in the background ignores Ctrl-C, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # xdist starts its workers after this, so they inherit the variables and share the caches.
    for variable in ("CROSSWAVE_CACHE_DIR", "TRITON_CACHE_DIR"):
        if not os.environ.get(variable):
            directory = os.environ[variable] = tempfile.mkdtemp(prefix="crosswave-tests-")
            config.add_cleanup(lambda directory=directory: shutil.rmtree(directory, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    """Most of a sweep's time goes on compiling each case for five chips. The longer modes run every pair."""
    if int(os.environ.get("CROSSWAVE_TEST_ROUNDS", 1)) > 1 or "CROSSWAVE_TEST_SEEDS" in os.environ:
        return
    seen, kept, spared = Counter(), [], []
    for item in items:
        chip = item.get_closest_marker("alternating") and item.callspec.params["crosswave_device"]
        # By the count of bits, since plain turns would tie a chip to one value of a parameter that has two.
        turn = seen[item.function, chip].bit_count()
        is_spared = chip in _CHIPS and (turn + _CHIPS.index(chip)) % 2 == 1
        # A case that is asked for by name is run.
        is_named = any(argument.endswith(f"::{item.name}") for argument in config.args)
        (spared if is_spared and not is_named else kept).append(item)
        if chip:
            seen[item.function, chip] += 1
    items[:] = kept
    config.hook.pytest_deselected(items=spared)


def pytest_runtest_logfinish():
    # Thousands of compiled kernels outlive their tests, and each full collection would spend seconds on them.
    gc.collect()
    gc.freeze()
