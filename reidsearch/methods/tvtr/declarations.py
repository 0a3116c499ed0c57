"""TVTR's token selection and its config key. This module must not import torch."""

from collections.abc import Iterator

from pydantic import PositiveInt

from reidsearch.config.declaration import Declaration
from reidsearch.config.schema import Config
from reidsearch.config.section import Section, create_field

_NAME = "token_selection"


class TokenSelectionSettings(Section):
    tokens: PositiveInt | None = create_field(None, "Patches that each head keeps for a ViT's last layer", "K")


def _find_patch_dropout_conflicts(config: Config) -> Iterator[str]:
    if (tokens := config.adapters[_NAME].settings["tokens"]) and config.model.patch_dropout:
        yield (
            f"model.tokens={tokens} selects among all of an image's patches, but model.patch_dropout is "
            f"{config.model.patch_dropout}. Set model.patch_dropout to 0."
        )


DECLARATIONS = (
    Declaration(
        _NAME,
        "reidsearch.methods.tvtr.token_selection:add_token_selection",
        "adapter",
        TokenSelectionSettings,
        find_conflicts=_find_patch_dropout_conflicts,
    ),
)
