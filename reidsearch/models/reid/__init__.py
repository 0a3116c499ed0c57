"""Re-ID backbones that timm lacks. Importing this package registers them with timm. None has downloadable weights."""

from reidsearch.models.reid import ibn, osnet, pretrained_on_people

__all__ = ["ibn", "osnet", "pretrained_on_people"]
