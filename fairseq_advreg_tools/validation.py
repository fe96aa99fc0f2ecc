"""Validation of JSON files against pydantic schemas, with one-line error messages."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from fairseq_advreg_tools.errors import DataError

Schema = TypeVar("Schema")


def read_json_object(path: Path) -> dict[str, Any]:
    """Parse a JSON file in UTF-8, UTF-16 or UTF-32. Raise DataError unless it contains an object."""
    try:
        contents = json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"cannot read {path}: {error}") from error
    if not isinstance(contents, dict):
        raise DataError(f"cannot read {path}: it is not a JSON object")
    return contents


def validate_json(schema: type[Schema], contents: object, path: Path) -> Schema:
    """Convert `contents`, read from `path`, to `schema`. Raise DataError naming the first invalid key."""
    try:
        return TypeAdapter(schema).validate_python(contents)
    except ValidationError as error:
        details = error.errors()[0]
        keys = [part for part in details["loc"] if isinstance(part, str)]
        if details["type"] == "missing":
            raise DataError(f'{path} has no "{details.get("ctx", {}).get("key") or keys[-1]}"') from error
        location = f'"{keys[-1]}" is {details["input"]!r:.40}: ' if keys else ""
        raise DataError(f"cannot read {path}: {location}{details['msg']}") from error


def make_key_validator(*required_keys: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Return a pydantic validator for a dict that has arbitrary keys but must include `required_keys`."""

    def check_keys(mapping: dict[str, Any]) -> dict[str, Any]:
        for key in required_keys:
            if key not in mapping:
                raise PydanticCustomError("missing", "Key {key} is required", {"key": key})
        return mapping

    return check_keys
