"""The base class of stored records."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reidsearch.errors import UserError


class Record(BaseModel):
    """A JSON record whose field names are its stored keys.

    Unknown keys are forbidden, so that a field that is renamed without a migration cannot silently get its default.
    """

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def validate_stored(cls, stored: Any, source: object) -> Self:
        """Validate `stored`, the parsed and upgraded JSON of the file `source`.

        Raise UserError if it is valid except for unknown keys: a later release wrote it, so it must not be rebuilt
        like a damaged file. Raise ValidationError for any other error.
        """
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            details = error.errors()
            if any(detail["type"] != "extra_forbidden" for detail in details):
                raise
            key = ".".join(map(str, details[0]["loc"]))
            raise UserError(
                f"{source} has the unknown key {key}, so a later release probably wrote it. Upgrade reidsearch."
            ) from None
