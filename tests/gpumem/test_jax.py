"""Real JAX arrays, on the CPU."""

import pytest

from tests.gpumem.checks import MIB, alive, check_free, holders, sizes

pytestmark = pytest.mark.frameworks
IMPORTS = "import jax, jax.numpy as jnp"


def test_the_report_does_not_start_a_backend(kernel):
    kernel.run("%gpumem --free")
    kernel.run("%%gpumem\npass")
    assert kernel.value("list(jax._src.xla_bridge._backends)") == []


def test_sizes_are_exact_and_shared_storage_counts_once(kernel):
    kernel.run("""
x = jnp.ones((512, 512)).block_until_ready()
same = jax.device_put(x, jax.devices()[0])
params = {'dense': {'kernel': jnp.ones((10, 10), jnp.bfloat16), 'tied': x}}
key = jax.random.key(0)
gone = jnp.ones(1000)
gone.delete()
""")
    found = holders(kernel)
    assert kernel.value("same is x") is False
    assert {name: holder["bytes"] for name, holder in found.items()} == {"x": MIB, "params": 200, "key": 8}
    assert [found["params"]["largest"][0][key] for key in ("name", "shape", "dtype")] == [
        "params['dense']['kernel']",
        [10, 10],
        "bfloat16",
    ]


def test_each_shard_counts_and_none_is_kept(kernel):
    kernel.run("""
from jax.sharding import Mesh, NamedSharding, PartitionSpec
mesh = Mesh(jax.devices(), 'i')
make = lambda *spec: jax.jit(lambda: jnp.ones(1000), out_shardings=NamedSharding(mesh, PartitionSpec(*spec)))()
split, copied, single = jax.block_until_ready([make('i'), make(), jnp.ones(10)])
refs = {name: weakref.ref(globals()[name]) for name in ('split', 'copied', 'single')}
""")
    assert sizes(kernel) == {"copied": 8000, "split": 4000, "single": 40}
    kernel.run("del split, copied, single")
    assert alive(kernel) == []


def test_free(kernel):
    check_free(kernel, "jnp.ones(2**18).block_until_ready()")


def test_really_running_out_of_ram_is_not_blamed_on_the_gpu(kernel):
    assert "JAX ran out of the host's RAM" in kernel.run("jnp.ones(2**46).block_until_ready()", ok=False).text
