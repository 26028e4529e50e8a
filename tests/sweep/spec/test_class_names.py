import linecache
import sys
from pathlib import Path
from types import ModuleType

import pytest

from funnel.core.errors import InputError
from funnel.core.imports import load_class
from funnel.sweep.spec.loader import load_spec

FIRST_CELL = """
import functools
import math as maths
from fractions import Fraction
SCALES = {"a": (2, 3)}
unused = open

@functools.cache
def get_scale(key):
    return maths.prod(SCALES[key])

class Base:
    def get_offset(self):
        return Fraction(1, 2)
"""
SECOND_CELL = """
print("a cell's other statements must not run again")
class Loss(Base):
    def __call__(self, unused):
        return get_scale("a") * unused + self.get_offset()
"""


@pytest.fixture
def run_cell(monkeypatch):
    """Runs code as IPython does: in a `__main__` without a file, and with its source only in `linecache`."""
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))

    def run_source(source):
        name = f"/missing/{len(linecache.cache)}.py"
        monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(keepends=True), name))
        exec(compile(source, name, "exec"), vars(main))  # noqa: S102
        return main

    return run_source


def get_loss_name(loss_class):
    return load_spec({}, {"training.loss": loss_class}).training.loss


def test_class_of_a_notebook_is_importable_with_the_globals_that_it_uses(run_cell, capsys):
    run_cell(FIRST_CELL)
    name = get_loss_name(run_cell(SECOND_CELL).Loss)
    capsys.readouterr()
    assert load_class(name)()(2) == 12.5
    assert not capsys.readouterr().out
    assert get_loss_name(run_cell(f"\n\n{SECOND_CELL}").Loss) == name
    changed_name = get_loss_name(run_cell("SCALES = {'a': (4,)}").Loss)
    assert load_class(changed_name)()(2) == 8.5


def test_class_that_uses_a_global_without_source_is_rejected(run_cell):
    main = run_cell("state = object()\nclass Loss:\n    def forward(self):\n        return state\n")
    with pytest.raises(InputError, match=r"training\.loss: Loss cannot be sent .* the global state"):
        get_loss_name(main.Loss)


def test_class_that_uses_a_local_module_is_rejected(run_cell, tmp_path, monkeypatch):
    (tmp_path / "local_helper.py").write_text("def get_scale(): return 2")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    main = run_cell(
        "from local_helper import get_scale\nclass Loss:\n    def forward(self):\n        return get_scale()\n"
    )
    with pytest.raises(InputError, match="the local module local_helper"):
        get_loss_name(main.Loss)


def test_definition_imports_submodules_and_sorts_sets(run_cell):
    main = run_cell(
        "import xml.dom.minidom\nKEYS = set('dbca')\nclass Loss:\n    def f(self): xml.dom.minidom.parse(KEYS)"
    )
    source = Path(get_loss_name(main.Loss).rpartition(":")[0]).read_text()
    assert "import xml.dom.minidom\n" in source
    assert "{'a','b','c','d'}" in "".join(source.split())
