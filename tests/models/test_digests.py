import pytest

from funnel.models.digests import find_changed_module, hash_files, hash_sources


@pytest.mark.parametrize("statement", ["from blocks.conv.layer import WIDTH", "from blocks.conv import layer"])
def test_edit_of_a_module_in_a_namespace_package_is_detected(tmp_path, statement):
    (tmp_path / "blocks/conv").mkdir(parents=True)
    (tmp_path / "blocks/conv/layer.py").write_text("WIDTH = 1")
    (tmp_path / "network.py").write_text(statement)
    class_names = [f"{tmp_path / 'network.py'}:Encoder"]
    recorded = hash_sources(class_names)
    assert find_changed_module(recorded, hash_sources(class_names)) is None
    (tmp_path / "blocks/conv/layer.py").write_text("WIDTH = 2")
    assert find_changed_module(recorded, hash_sources(class_names)) == "blocks.conv.layer"


def test_directories_of_one_name_differ_by_their_files_and_not_by_their_paths(tmp_path):
    for parent, content in [("a", "1"), ("b", "2"), ("moved", "1")]:
        (tmp_path / parent / "gains/indoor").mkdir(parents=True)
        (tmp_path / parent / "gains/indoor/0.txt").write_text(content)
    original, other, moved = (hash_files([str(tmp_path / parent / "gains")]) for parent in ("a", "b", "moved"))
    assert find_changed_module(original, other) == "gains/indoor/0.txt"
    assert original == moved
