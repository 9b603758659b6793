PURE = """
import sys, jax
before = dict(jax.config.values)
import mmgen.losses, mmgen.maxent
assert not {"flax", "orbax", "tensorflow_datasets", "pandas", "matplotlib"} & set(sys.modules)
assert not jax._src.xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before.items())
"""
EVERYTHING = """
import importlib, pkgutil, jax, experiments, launch, mmgen
from absl import flags
for package in (experiments, launch, mmgen):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
assert "C" not in flags.FLAGS and not flags.FLAGS.is_parsed()
assert not jax._src.xla_bridge.backends_are_initialized()
"""


def test_the_pure_functions_load_nothing_heavy_and_leave_jax_alone(start):
    assert start("-c", PURE).communicate()[1] == ""


def test_importing_everything_defines_no_flag_and_starts_no_backend(start):
    assert start("-c", EVERYTHING).communicate()[1] == ""
