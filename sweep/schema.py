"""The spec's JSON schema, for editors. `python -m funnel.sweep.schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from funnel.sweep.spec.model import SPEC_ADAPTER


class _ShorthandSchemaGenerator(GenerateJsonSchema):
    """Also accepts a section's bare `kind`, a float that is written as a fraction, and `auto` for a number."""

    def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
        section = super().dataclass_schema(schema)
        section["additionalProperties"] = False
        kind = section["properties"].get("kind")
        return {"anyOf": [kind, section]} if kind else section

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        nullable = super().nullable_schema(schema)
        return {"anyOf": [*nullable["anyOf"], {"const": "auto"}]} if schema["schema"]["type"] == "int" else nullable

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^(auto|[-+0-9./ eE]+)$"}


def build_json_schema() -> dict[str, Any]:
    dialect = {"$schema": _ShorthandSchemaGenerator.schema_dialect}
    return dialect | SPEC_ADAPTER.json_schema(schema_generator=_ShorthandSchemaGenerator)


if __name__ == "__main__":
    print(json.dumps(build_json_schema(), indent=1))
