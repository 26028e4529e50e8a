import json

import jsonschema
import pytest
from support import ROOT

from funnel.sweep.schema import build_json_schema
from funnel.sweep.spec.loader import list_shipped_specs, load_spec
from funnel.sweep.spec.yaml_parser import parse_yaml

PUBLISHED_SCHEMA = json.loads((ROOT / "search_spaces/spec.schema.json").read_text())


def test_published_schema_is_up_to_date():
    assert build_json_schema() == PUBLISHED_SCHEMA, (
        "run: python -m funnel.sweep.schema > search_spaces/spec.schema.json"
    )


def test_shipped_specs_load_and_match_the_schema():
    assert {"quick", "cifar10", "paper", "celeba", "artificial_noise"} <= set(list_shipped_specs())
    for name, path in list_shipped_specs().items():
        assert load_spec(name).trials > 1
        jsonschema.validate(parse_yaml(path.read_text(), name), PUBLISHED_SCHEMA)


@pytest.mark.parametrize(
    ("spec", "keyword"),
    [
        ({"training": {"stpes": 1}}, "additionalProperties"),
        ({"training": {"w": -1}}, "minimum"),
        ({"min_ssim": 80}, "maximum"),
    ],
)
def test_schema_rejects_unknown_fields_and_values_out_of_range(spec, keyword):
    with pytest.raises(jsonschema.ValidationError) as raised:
        jsonschema.validate(spec, PUBLISHED_SCHEMA)
    assert raised.value.validator == keyword
