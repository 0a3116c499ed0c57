from reidsearch.config.keys import build_config, drop_prefixes, get_effective_values
from reidsearch.search.suggesters import TrialRequest
from tests.helpers import make_tiny_config


def test_request_from_values_stores_them_without_adding_defaults():
    values = drop_prefixes(get_effective_values(make_tiny_config("data")), "input.erase")
    assert TrialRequest.from_values({}, values, "test").to_trial_fields()["config"] == values


def test_default_threads_apply_to_both_forms_of_the_config():
    config = make_tiny_config("data", runtime__threads=None)
    request = TrialRequest.from_config({}, config, "test").with_default_threads(3)
    assert request.config.runtime.threads == 3
    assert request.config.runtime == build_config(request.values).runtime


def test_default_threads_do_not_replace_a_configured_count():
    request = TrialRequest.from_config({}, make_tiny_config("data", runtime__threads=2), "test")
    assert request.with_default_threads(3) == request
