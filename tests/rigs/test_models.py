"""The reader of config.json, against the models that Transformers builds on the meta device.

MODEL_SEEDS=20 tries more random sizes.
"""

import inspect
import json
import os
import re

import pytest

from engines.models import reading
from engines.models.families import registry

pytestmark = pytest.mark.rig
# Encoders, encoder-decoders, and models of speech, images or actions.
NO_LANGUAGE_MODELS = re.compile(
    r"nllb|switch_|privacy|vitpose|pi05|transcribe|speech|talker|vision|audio|encoder"
)


@pytest.mark.parametrize("family", registry.FAMILIES)
def test_the_parameter_count(family):
    from tests.rigs.models import building

    given, config = building.at_defaults(family)
    trials = [(given, config, building.parameters(config))]
    trials += [building.at_random(family, n) for n in range(int(os.getenv("MODEL_SEEDS", "1")))]
    for given, config, count in trials:
        for entries in (json.loads(config.to_json_string()), {"model_type": family, **given}):
            assert reading.read(entries).parameters == pytest.approx(count, rel=0.001), given


def test_every_language_model_with_experts_is_known():
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING

    def has_experts(name):
        source = inspect.getsource(CONFIG_MAPPING[name])
        return re.search(r"^    \w*experts\w*: ", source, re.MULTILINE)

    names = [name for name in CONFIG_MAPPING if not NO_LANGUAGE_MODELS.search(name)]
    with_experts = [*filter(has_experts, names)]
    assert len(with_experts) > 70
    assert [name for name in with_experts if not registry.family_of(name)] == []


def test_the_defaults_are_those_of_transformers():
    from tests.rigs.models import dump_defaults

    assert json.loads(registry.DEFAULTS.read_text()) == dump_defaults.table()
