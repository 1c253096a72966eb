import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from cinn_diff.formats.schemas import FOLDER, schemas

VERSION_1 = Path(__file__).parent / "version_1"


def shipped(name):
    return json.loads((FOLDER / name).read_text())


@pytest.mark.parametrize("name", schemas())
def test_the_shipped_schemas_are_current(name):
    assert shipped(name) == schemas()[name], "run: python -m cinn_diff.formats.schemas"


def test_the_config_schema_takes_short_forms_and_refuses_unknown_keys():
    # An editor reads 1e-3 as a number; PyYAML does not.
    text = (VERSION_1 / "cinn-diff.yml").read_text(encoding="utf-8").replace("1e-3", "0.001")
    jsonschema.validate(yaml.safe_load(text), shipped("config.schema.json"))
    with pytest.raises(jsonschema.ValidationError, match="nois"):
        jsonschema.validate(yaml.safe_load(text.replace("noise", "nois")), shipped("config.schema.json"))


def test_the_results_schema_describes_the_file():
    text = (VERSION_1 / "results.json").read_text()
    jsonschema.validate(json.loads(text), shipped("results.schema.json"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            json.loads(text.replace('"add_norm_fuse_pass"', "1")), shipped("results.schema.json")
        )
