"""Stored results and comments hold a config's digest, so the same config must keep giving it."""

from pathlib import Path

import pytest

from cinn_diff.formats.config_file import load_config

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("config", "digest"),
    [
        ("formats/version_1", "8b1d74009799d714291b000c39e37d874d4cc9f7a84c08725d44cd33b7475e45"),
        ("released/0df49a7", "36f73857860e908dbc6ccb2853742fd9e1bba641db07f6c94d8e136751f185db"),
    ],
)
def test_a_config_keeps_the_digest_that_stored_results_and_comments_hold(config, digest):
    assert load_config(TESTS / config / "cinn-diff.yml").digest == digest
