"""The modules of python/packages have no import cycle, counting deferred imports and those under TYPE_CHECKING."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGES_DIRECTORY = Path(__file__).parents[1] / "python" / "packages"


def find_modules(root_directory):
    """Maps the dotted name of each module under `root_directory` to its path."""
    paths_by_module = {}
    for path in sorted(root_directory.rglob("*.py")):
        parts = path.relative_to(root_directory).with_suffix("").parts
        paths_by_module[".".join(parts).removesuffix(".__init__")] = path
    return paths_by_module


def list_parent_packages(module):
    parts = module.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def iter_imported_modules(path, package, known_modules):
    """Yields the module that each import in `path` names. `from a import b` names `a.b` if that is a module."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base_module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{base_module}.{alias.name}"
                yield submodule if submodule in known_modules else base_module


def build_import_graph(root_directory):
    """Maps each module to its imports, including the `__init__` of each package that it enters from outside."""
    paths_by_module = find_modules(root_directory)
    graph = {}
    for module, path in paths_by_module.items():
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        own_packages = {package, *list_parent_packages(package)}
        dependencies = set()
        for imported_module in iter_imported_modules(path, package, paths_by_module):
            dependencies.add(imported_module)
            dependencies |= set(list_parent_packages(imported_module)) - own_packages
        graph[module] = dependencies & paths_by_module.keys()
    return graph


def find_cycle(graph):
    """Returns the modules of one cycle, each of which imports the next, or `None`."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def test_packages_have_no_import_cycle():
    graph = build_import_graph(PACKAGES_DIRECTORY)
    assert {"blockx", "blockdb", "blockx_runtime"} <= graph.keys()
    cycle = find_cycle(graph)
    assert cycle is None, " -> ".join(cycle)


@pytest.mark.parametrize(
    ("source", "has_cycle"),
    [
        ("from app import leaf", False),
        ("import app.leaf", False),
        ("import app", True),
        ("from app import exported_name", True),
        ("from . import first", True),
        ("def load():\n    import app.first", True),
        ("if TYPE_CHECKING:\n    from app.first import Type", True),
        ("import other.leaf", True),
    ],
)
def test_cycle_detection_covers_each_import_form(tmp_path, source, has_cycle):
    sources = {
        "app/__init__.py": "from app import first",
        "app/first.py": "from app import second",
        "app/second.py": source,
        "app/leaf.py": "",
        "other/__init__.py": "import app.second",
        "other/leaf.py": "",
    }
    for relative_path, text in sources.items():
        path = tmp_path / relative_path
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert (find_cycle(build_import_graph(tmp_path)) is not None) == has_cycle
