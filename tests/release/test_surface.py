"""Every released name, argument and flag is still there."""

import json
from pathlib import Path

import pytest

from release.surface import surface

RELEASED = json.loads(Path(__file__).with_name("b76a756.json").read_text())
TODAY = surface()


def assert_still_callable(old, new):
    """Positional arguments keep their places, all keep their defaults, and new ones have one."""

    def name(argument):
        return argument.lstrip("*").partition("=")[0]

    positional = [each for each in old if each[0] != "*"]
    assert list(map(name, new[: len(positional)])) == list(map(name, positional))
    assert not any(each[0] == "*" for each in new[: len(positional)])
    assert set(map(name, old)) <= set(map(name, new))
    assert {each.lstrip("*") for each in old if "=" in each} <= {each.lstrip("*") for each in new}
    assert {name(each) for each in new if "=" not in each} <= set(map(name, old))


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_released_name_takes_the_same_arguments(name):
    old, new = RELEASED["names"][name], TODAY["names"][name]
    assert_still_callable(old["arguments"], new["arguments"])
    assert set(old.get("bases", ())) <= set(new.get("bases", ()))
    for member, arguments in old.get("members", {}).items():
        assert_still_callable(arguments, new["members"][member])


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_released_command_takes_the_same_flags(command):
    flags = {each for each in RELEASED["commands"][command] if each.startswith("-")}
    assert flags <= set(TODAY["commands"][command])
