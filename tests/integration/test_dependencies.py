import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from support import ROOT

INDIRECTLY_IMPORTED = {"onnxscript", "timm"}  # by torch.onnx and transformers
# These install files into the same top-level package as the distribution that depends on them.
PARENT_BY_DISTRIBUTION = {"mlflow-skinny": "mlflow", "mlflow-tracing": "mlflow"}


def normalize_name(requirement):
    """Return the canonical name of the distribution in `requirement`."""
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def iterate_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_declared_dependencies_are_exactly_the_imported_distributions():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, source_directories = pyproject["project"], pyproject["tool"]["setuptools"]["package-dir"].values()
    declared = set(map(normalize_name, chain(project["dependencies"], *project["optional-dependencies"].values())))

    paths = [path for directory in source_directories for path in (ROOT / directory).rglob("*.py")]
    packages = set(chain.from_iterable(map(iterate_imported_packages, paths))) - sys.stdlib_module_names - {"funnel"}
    distributions_by_package = packages_distributions()
    imported = {normalize_name(name) for package in packages for name in distributions_by_package[package]}
    assert declared == {PARENT_BY_DISTRIBUTION.get(name, name) for name in imported} | INDIRECTLY_IMPORTED
