import decimal
import importlib
import sys
from textwrap import dedent

import pytest

PROJECT_MODULES = ("job", "helpers", "pkg")


def unload_project_modules():
    for name in list(sys.modules):
        if name.partition(".")[0] in PROJECT_MODULES:
            del sys.modules[name]


@pytest.fixture
def import_script(tmp_path, monkeypatch):
    """Provides `import_script(script, **modules)`, which imports `script` as the module `job` and returns its `f`.

    Each keyword argument is the source of another module. The prefix `pkg_` puts a module in the package `pkg`.
    """
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_and_import(script, **modules):
        unload_project_modules()
        for name, source in {"job": script, **modules}.items():
            path = tmp_path / f"{name.replace('pkg_', 'pkg/')}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(dedent(source), encoding="utf-8")
        importlib.invalidate_caches()
        return importlib.import_module("job").f

    with decimal.localcontext():
        yield write_and_import
    unload_project_modules()
