"""Which statements at the top of a cell run before the profiler starts."""

import ast

import pytest

from ipygpu.profiling.record.set_up import is_set_up


@pytest.mark.parametrize(
    "code",
    [
        "import os, jax",
        "def step(x): return x @ x",
        "os.environ['A'] = '1'",
        "os.environ['A'] += ' --b'",
        "os.environ['A'] += flags",
        "os.environ['A'] = os.environ.get('A', '') + ' --b'",
        "os.environ['A'] = os.getenv('A', '') + more",
        "os.environ['A'] = first + second",
        "os.environ['A'] = '--n=%d' % count",
        "os.environ['A'] = '--n={}'.format(count)",
        "os.environ['A'] = f'--n={os.cpu_count() // 2}'",
        "os.environ['A'] = ','.join(map(str, gpus))",
        "os.environ['A'] = ','.join([str(gpu) for gpu in range(2)])",
        "os.environ['A'] = os.pathsep.join([os.path.join(home, 'bin'), os.environ['A']])",
        "os.environ['A'] = str(Path.home() / 'cache')",
        "os.environ['A'] = flags.replace('--b', '').strip()",
        "os.environ |= {'A': value}",
        "os.environ.update(A=first + second)",
        "os.environ.setdefault('A', str(2 * count))",
        "os.putenv('A', first + second)",
        "environ['A'] += flags",
        "environ['A'] = getenv('A', '') + more",
        "env['A'] += ' --b'",
        "del os.environ['A']",
        "if 'A' in os.environ: os.environ['A'] += flags",
        "for name, value in settings.items(): os.environ[name] = value",
        "flags = os.environ.get('A', '') + more",
        "flags += f' --n={count}'",
        "flags.append('--b')",
        "flags = ' '.join(flags)",
        "get_ipython().run_line_magic('env', 'A=1')",
        "get_ipython().run_line_magic('set_env', 'A=1')",
        "jax.config.update('jax_platforms', 'cpu')",
        "for gpu in tf.config.list_physical_devices('GPU'): tf.config.experimental.set_memory_growth(gpu, True)",
    ],
)
def test_configuration_runs_first(code):
    assert is_set_up(ast.parse(code).body[0])


@pytest.mark.parametrize(
    "code",
    [
        "y = x @ x",
        "y = x + 1",
        "x += y",
        "model.fit(rows)",
        "for batch in loader: pass",
        "batches = [batch for batch in loader]",
        "print(' '.join(str(batch) for batch in loader))",
        "print('loss: ' + str(x * y))",
        "losses.append(loss)",
        "os.environ['A'] = str(train())",
        "os.environ['A'] += str(x @ x)",
        "os.environ['A'] = ','.join(map(predict, batches))",
        "for batch in loader:\n    os.environ['A'] = '1'\n    total += batch",
        "while waiting: os.environ['A'] = '1'",
        "get_ipython().run_line_magic('run', 'train.py')",
    ],
)
def test_work_is_captured(code):
    assert not is_set_up(ast.parse(code).body[0])
