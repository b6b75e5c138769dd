"""What the tests of each framework have in common."""

MIB = 2**20


def holders(kernel):
    return {holder["name"]: holder for holder in kernel.json("%gpumem --budget 30")["holders"]}


def sizes(kernel):
    return {name: holder["bytes"] for name, holder in holders(kernel).items()}


def alive(kernel):
    return kernel.value("sorted(name for name, ref in refs.items() if ref() is not None)")


def check_free(kernel, one_mebibyte):
    """`--free` releases what only tracebacks and outputs hold. `one_mebibyte` is code that makes a new tensor."""
    kernel.run(f"""
import gc, weakref
gc.disable()  # as good as the truth: with a framework loaded, full collections are rare
refs = {{}}
def make(name):
    tensor = {one_mebibyte}
    refs[name] = weakref.ref(tensor)
    return tensor
def step(name):
    batch = make(name)
    try:
        1 / 0
    except ZeroDivisionError as error:
        raise ValueError from error
kept, deleted = make('kept'), make('deleted')
""")
    first = kernel.run("step('in an earlier traceback')", ok=False).reply["execution_count"]
    plain, shown, nested, _ = (
        kernel.run(code).reply["execution_count"] for code in ("[1, 2]", "deleted", "{'a': [make('nested')]}", "kept")
    )
    kernel.run("del deleted")
    kernel.run("step('in the traceback')", ok=False)

    found = holders(kernel)
    hidden = [f"Out[{shown}]", f"Out[{nested}]", "the last traceback", "an earlier traceback"]
    assert {name: holder["bytes"] for name, holder in found.items()} == dict.fromkeys(["kept", *hidden], MIB)
    assert found["the last traceback"]["largest"][0]["name"] == "batch in step"
    assert found["an earlier traceback"]["cell"] == first
    assert len(alive(kernel)) == 5

    report = kernel.json("%gpumem --free --budget 30")
    assert alive(kernel) == ["kept"]
    assert [release["released"] for release in report["freed"]["devices"]] == [4 * MIB]
    assert [(holder["name"], holder["shared_with"]) for holder in report["holders"]] == [("kept", [])]
    assert kernel.value(f"[Out, _{plain}]") == [{str(plain): [1, 2]}, [1, 2]]

    # Straight after the error, and straight after the output, IPython has one more reference to each.
    for code, ok in (("step('just failed')", False), ("make('just shown')", True)):
        kernel.run(code, ok=ok)
        kernel.run("%gpumem --free\nleft = sorted(name for name, ref in refs.items() if ref() is not None)")
        assert kernel.value("left") == ["kept"]

    kernel.run("40 + 2")
    assert kernel.value("_") == 42
    kernel.run("del kept; gc.enable()")
    assert alive(kernel) == []
