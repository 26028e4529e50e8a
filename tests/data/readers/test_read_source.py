import pytest
from data_fixtures import file_test_settings, load_source, write_file
from hypothesis import given
from hypothesis import strategies as st

from funnel.core.errors import InputError


@file_test_settings
@given(name=st.sampled_from(["a.npz", "a.parquet", "a.csv", "a.jsonl", "list_attr_celeba.txt"]), content=st.binary())
def test_random_bytes_are_rejected_with_the_file_name(source_directory, name, content):
    with pytest.raises(InputError, match=name):
        load_source(write_file(source_directory / name, content))
