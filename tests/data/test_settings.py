import pytest

from funnel.data.settings import DataSettings


@pytest.mark.parametrize(
    "fields",
    [
        {"source": ""},
        {"secret": ()},
        {"secret": ("a", "A")},
        {"group": ""},
        {"size": 0},
        {"size": (8, 9999)},
        {"limit": 0},
    ],
)
def test_invalid_settings_are_rejected_with_the_field_name(fields):
    with pytest.raises(ValueError, match=f"^{next(iter(fields))}: "):
        DataSettings(**fields)
