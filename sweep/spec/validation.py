"""Validates a spec in its long form. Each error message starts with the dotted name of the invalid field."""

from typing import Any

from pydantic import ValidationError

from funnel.core.errors import InputError
from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM, SPEC_ADAPTER, Range, Spec


def validate_spec(raw_spec: dict[str, Any]) -> Spec:
    try:
        spec = SPEC_ADAPTER.validate_python(raw_spec)
    except ValidationError as error:
        raise InputError(_format_most_specific_error(error, raw_spec)) from None
    if spec.link.scheme.traits.default_signal_share is None and "link.scheme.kind" not in spec.search:
        spec.search.pop(SIGNAL_SHARE_PARAM, None)  # it has no effect on this scheme
    _validate_trial_params(spec)
    return spec


def _format_most_specific_error(error: ValidationError, raw_spec: Any) -> str:
    messages_by_depth = []
    for details in error.errors():
        node, field_path = raw_spec, []
        for part in details["loc"]:  # a part that is not a key names a member of a union
            children = dict(enumerate(node)) if isinstance(node, list) else node
            if isinstance(children, dict) and part in children:
                node = children[part]
                field_path.append(str(part))
        if details["type"] == "value_error":  # its message starts with the field's name
            field_path.append(details["msg"].removeprefix("Value error, "))
            message = ".".join(field_path)
        elif details["type"] == "missing":
            field_path.append(str(details["loc"][-1]))
            message = f"{'.'.join(field_path)}: is missing"
        else:
            message = f"{'.'.join(field_path)}: {_format_expectation(details['msg'])}, not {details['input']!r}"
        is_range_error = details["type"].endswith("than_equal")  # more specific than another member's type error
        messages_by_depth.append((len(field_path), is_range_error, message))
    return max(messages_by_depth, key=lambda item: item[:2])[2]


def _format_expectation(pydantic_message: str) -> str:
    expectation = pydantic_message.replace("Input should be", "must be").partition(", ")[0]
    if "dictionary" in expectation:
        return "must be a mapping of names to values"
    return expectation.replace("tuple", "list")


def _validate_trial_params(spec: Spec) -> None:
    """Build the configuration of each included trial, and of each bound and choice of the search space."""
    cases = [(f"include.{index}", params) for index, params in enumerate(spec.include)]
    for name, domain in spec.search.items():
        values = [domain.low, domain.high] if isinstance(domain, Range) else domain
        if not values:
            raise InputError(f"search.{name}: lists no choices")
        cases += [(f"search.{name}", {name: value}) for value in values]
    for location, params in cases:
        try:
            spec.build_trial_config(params)
        except (ValueError, TypeError) as error:
            reason = _format_expectation(error.errors()[0]["msg"]) if isinstance(error, ValidationError) else error
            raise InputError(f"{location}: {params} cannot be used: {reason}") from None
