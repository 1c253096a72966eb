"""Reads a config file, and explains a wrong one."""

from __future__ import annotations

from pathlib import Path

import yaml

from .config import Config


def parse_config(data: bytes, filename: str) -> Config:
    return Config.model_validate(yaml.safe_load(data))


def load_config(path: Path) -> Config:
    return parse_config(path.read_bytes(), str(path))
