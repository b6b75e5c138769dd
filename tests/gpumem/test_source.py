"""What the note reads from a real traceback and its source. Each Python keeps frames and positions in its own way."""

import ast
import runpy

import pytest

from ipygpu.gpumem.oom import flows, growth, liveness
from ipygpu.gpumem.oom.stack import read_stack
from ipygpu.gpumem.tensors.naming import name_by_chain

START = "def fail(*given): raise MemoryError\n"


@pytest.fixture
def stack(tmp_path):
    def stack(source):
        (tmp_path / "train.py").write_text(START + source)
        with pytest.raises(MemoryError) as caught:
            runpy.run_path(str(tmp_path / "train.py"))
        calls = read_stack(caught.value, caught.value)
        return [call for call in calls if call.frame.f_code.co_filename.endswith("train.py")]

    return stack


@pytest.mark.parametrize(
    ("source", "growing"),
    [
        ("a = []\nfor n in 'x': k = 1; a.append(fail())", ["a.append(fail())"]),
        ("a = 0\nwhile True:\n  fail()\n  a = a + n", ["a = a + n"]),
        ("for n in 'x':\n  a = 0\n  a += 1\n  fail()", []),
        ("for n in 'x':\n  fail()\n  a += 1\n  if n: a = 0", ["a += 1"]),
        ("for n in 'x':\n  fail()\n  loss = out.loss + extra", []),
        ("for n in 'x':\n  fail()\n  a[n] = a[n] * 2\n  b[n] = 1\n  b['k'] = 1", ["b[n] = 1"]),
        ("for n in 'x':\n  fail()\n  for k in n: a[k] = 1", []),
        ("a = []\nfor n in 'x': a.append(n)\nfail()", []),
        ("def step(self):\n  fail()\n  self.a.append(1)\n  b = []\n  b.append(1)\nstep(0)", ["self.a.append(1)"]),
    ],
)
def test_the_statements_that_run_again_and_again(stack, source, growing):
    assert [ast.unparse(site.growth.statement) for site in growth.running_sites(stack(source), [])] == growing


def test_the_running_statement_is_found_among_several_on_a_line(stack):
    cell = stack("for n in 'x':\n  k = 1; out = [fail(\n    k) for _ in n]")[0]
    assert ast.unparse(cell.statement) == "out = [fail(k) for _ in n]"
    assert (cell.place(), len(cell.loops)) == ("line 3 of train.py", 1)


@pytest.mark.parametrize(
    ("source", "is_needed", "is_left_over"),
    [
        ("fail()", False, True),
        ("loss = fail()", False, True),
        ("out = fail()\nloss = out.loss", False, True),
        ("loss = 1\nfail()", False, False),
        ("fail()\nloss += 1", True, False),
        ("fail()\nprint(loss)", True, False),
        ("def step():\n  fail()\n  loss.backward()\nstep()", True, False),
        ("def step():\n  loss = fail()\n  loss.backward()\nstep()", False, True),
    ],
)
def test_whether_a_retry_could_do_without_a_variable(stack, source, is_needed, is_left_over):
    calls = stack(source)
    assert (liveness.is_needed("loss", calls), liveness.is_left_over("loss", calls)) == (is_needed, is_left_over)


@pytest.mark.parametrize(
    ("source", "is_reached"),
    [
        ("for n in 'x': a = fail()\nmean = total / 2\nmean.backward()", True),
        ("for n in 'x': a = fail()\nother.total.backward()", False),
        ("for n in 'x': a = fail()\ntotal = 0\ntotal.backward()", False),
        ("def f():\n  for n in 'x': a = fail()\n  return total\nf().backward()", True),
        ("def f():\n  total = 0\n  for n in 'x': total += fail()\nf()\ntotal.backward()", False),
    ],
)
def test_whether_a_value_goes_on_to_a_backward_pass(stack, source, is_reached):
    calls = stack(source)[:-1]
    assert flows.reaches(["total"], ["backward"], calls) == is_reached


def test_a_frames_variable_is_named_with_its_function():
    def forward():
        logits, cache = object(), {"keys": [object()]}
        raise ValueError(lambda: cache, logits)

    with pytest.raises(ValueError, match="lambda") as caught:
        forward()
    link = caught.tb.tb_next
    logits, cache = (link.tb_frame.f_locals[name] for name in ("logits", "cache"))
    (cell,) = caught.value.args[0].__closure__

    def name(*chain):
        return str(name_by_chain("root", [(value, None) for value in (*[link] * 30, link.tb_frame, *chain)]))

    assert name(logits) == "logits in forward"
    assert name(cell, cache, cache["keys"], cache["keys"][0]) == "cache['keys'][0] in forward"
