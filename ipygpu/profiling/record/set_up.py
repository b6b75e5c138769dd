"""Which statements at the top of a cell run before the profiler starts.

Starting a profiler starts the framework's runtime, after which many settings have no effect. So the statements that
only import and configure run first. Anything that could be the work that the user wants to see does not.
"""

from __future__ import annotations

import ast
import re

from ipygpu.profiling import profilers

_ENVIRON = r"(\w+\.)?environ"
_READS_TEXT = re.compile(rf"{_ENVIRON}\.\w+|(os\.)?getenv|os\.(path\.\w+|getcwd)|str")
_WRITES_VARIABLE = re.compile(rf"{_ENVIRON}\.(update|setdefault)|(os\.)?putenv")
_SET_UP_CALL = re.compile(r"(os\.)?(putenv|unsetenv)|sys\.path\.\w+|warnings\.\w+|print|len|get_ipython")
_SET_UP_MAGICS = ("env", "set_env", "load_ext")
_CALL_IN_A_VALUE = re.compile(
    r"int|float|bool|round|min|max|range|list|tuple|set|dict|sorted|filter|repr|json\.dumps|shlex\.\w+"
    r"|(os|multiprocessing)\.cpu_count|os\.(fspath|getpid|sched_getaffinity)|shutil\.which|(pathlib\.)?Path(\.\w+)?"
)
_TEXT_METHODS = frozenset(name for name in dir(str) if not name.startswith("_"))
_LOOPS = (ast.For, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def is_set_up(statement: ast.stmt) -> bool:
    """Whether a statement only imports and configures."""
    return _is_set_up(statement, for_variable=False)


def _is_set_up(node: ast.AST, *, for_variable: bool) -> bool:
    """`for_variable` says that the node helps to build an environment variable, where more is allowed."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return True
    for_variable = for_variable or _sets_variable(node)
    if _may_be_work(node, for_variable=for_variable):
        return False
    return all(_is_set_up(child, for_variable=for_variable) for child in ast.iter_child_nodes(node))


def _may_be_work(node: ast.AST, *, for_variable: bool) -> bool:
    if isinstance(node, ast.Call):
        return not (_is_set_up_call(node) or (for_variable and _builds_a_value(node)))
    if isinstance(node, ast.While | ast.MatMult):
        return True
    if for_variable:
        return False
    if isinstance(node, ast.BinOp):
        return not _is_text(node)
    if isinstance(node, ast.AugAssign):
        return not _is_text(node.value)
    if isinstance(node, _LOOPS):  # it may be over a data loader
        return not any(isinstance(inner, ast.Call) and _configures_framework(inner) for inner in ast.walk(node))
    return False


def _sets_variable(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return any(map(_is_in_environ, node.targets))
    if isinstance(node, ast.AugAssign):
        return _is_in_environ(node.target)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return bool(_WRITES_VARIABLE.fullmatch(ast.unparse(node.value.func)))
    if isinstance(node, ast.For | ast.If):
        return all(map(_sets_variable, [*node.body, *node.orelse]))
    return False


def _is_in_environ(node: ast.expr) -> bool:
    """Whether it is `os.environ`, or one of its items."""
    mapping = node.value if isinstance(node, ast.Subscript) else node
    return bool(re.fullmatch(_ENVIRON, ast.unparse(mapping)))


def _is_text(node: ast.expr) -> bool:
    """Whether it is plainly a string or a collection of strings, and so not a tensor."""
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str)
    if isinstance(node, ast.BinOp):
        return _is_text(node.left) or _is_text(node.right)
    if isinstance(node, ast.List | ast.Tuple):
        return any(map(_is_text, node.elts))
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and _is_text(node.func.value):
            return True
        return bool(_READS_TEXT.fullmatch(ast.unparse(node.func)))
    return isinstance(node, ast.JoinedStr) or _is_in_environ(node)


def _is_set_up_call(call: ast.Call) -> bool:
    function = ast.unparse(call.func)
    if function == "get_ipython().run_line_magic":
        return any(isinstance(name, ast.Constant) and name.value in _SET_UP_MAGICS for name in call.args[:1])
    if function.endswith(".append") and any(map(_is_text, call.args)):
        return True
    return bool(_SET_UP_CALL.fullmatch(function)) or _is_text(call) or _configures_framework(call)


def _builds_a_value(call: ast.Call) -> bool:
    function = ast.unparse(call.func)
    if function == "map":  # it calls its first argument
        return any(ast.unparse(argument) == "str" for argument in call.args[:1])
    if isinstance(call.func, ast.Attribute) and call.func.attr in (*_TEXT_METHODS, "get", "items"):
        return True
    return bool(_CALL_IN_A_VALUE.fullmatch(function))


def _configures_framework(call: ast.Call) -> bool:
    function = ast.unparse(call.func)
    modules = [module for profiler in profilers.backends().values() for module in profiler.config_modules]
    return any(function.startswith(f"{module}.") for module in modules)
