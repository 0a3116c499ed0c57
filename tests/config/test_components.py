import inspect

import pytest

from reidsearch.config.components import list_builtin_components
from reidsearch.config.plugins import load_object

pytestmark = pytest.mark.parametrize("declaration", list_builtin_components(), ids=lambda declaration: declaration.name)

SUPPLIED_ARGUMENTS = {"dim", "classes", "labels", "prefix", "config", "backbone", "body", "args", "kwargs"}


def test_declared_settings_are_the_constructor_arguments(declaration):
    arguments = set(inspect.signature(load_object(declaration.implementation)).parameters) - SUPPLIED_ARGUMENTS
    assert arguments == declaration.settings.model_fields.keys() - {"weight", "chance"}


def test_every_setting_has_a_description(declaration):
    assert [name for name, field in declaration.settings.model_fields.items() if not field.description] == []
