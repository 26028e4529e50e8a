import inspect

import pytest

from funnel.core.durations import parse_duration
from funnel.core.errors import InputError
from funnel.sweep import api
from funnel.sweep.cli.parser import FLAG_BY_PARAMETER, build_parser, replace_parameters_with_flags


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30m", 1800), ("8H", 28_800), ("2d", 172_800), ("1.5h", 5400), (".5m", 30), ("1h 30m", 5400)],
)
def test_parse_duration_returns_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "h", "-1h", "1h30", "1w", "5ms", "1:30"])
def test_parse_duration_rejects_other_text(text):
    with pytest.raises(InputError, match=f"must be a duration.*not '{text}'"):
        parse_duration(text)


@pytest.mark.parametrize(("parameter", "flag"), FLAG_BY_PARAMETER.items())
def test_each_mapped_parameter_and_its_flag_belong_to_the_same_commands(parameter, flag):
    (subparsers,) = [action for action in build_parser()._actions if action.dest == "command"]
    commands_with_flag = {name for name, parser in subparsers.choices.items() if flag in parser._option_string_actions}
    commands_with_parameter = {
        name for name in subparsers.choices if parameter in inspect.signature(getattr(api, name)).parameters
    }
    assert commands_with_flag == commands_with_parameter != set()


def test_only_parameters_in_backticks_are_replaced_with_flags():
    message = "`onnx` needs `export`, but export and `model` are unchanged"
    assert replace_parameters_with_flags(message) == "--onnx needs --export, but export and `model` are unchanged"
