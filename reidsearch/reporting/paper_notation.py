"""The papers' symbols for config keys, and what the papers report about their curves."""

from typing import NamedTuple

from reidsearch.config.keys import get_key_fields


class PublishedCurve(NamedTuple):
    """What a paper's text states about a curve. None of the papers tabulates the points."""

    value: float
    """The value that the paper uses."""
    summary: str


_PUBLISHED_CURVES = {
    "loss.ratio.weight": PublishedCurve(
        1.0, "mAP peaks at λ = 1 on Market-1501, and rises from 63.82 at 0.1 to 66.87 at 1.5 on CUHK03 labeled"
    ),
    "loss.ratio.epsilon": PublishedCurve(
        0.5, "from ε = 0 to 0.5, mAP varies by 0.43 on Market-1501, 0.63 on DukeMTMC-reID and up to 1.67 on CUHK03"
    ),
    "rerank.lambda": PublishedCurve(0.3, "re-ranking is best at λ = 0.3"),
    "model.tokens": PublishedCurve(16, "of K = 4 to 24, 16 gives the best rank-1"),
}


def get_published_curve(key: str) -> PublishedCurve | None:
    """Return what is published about the curve of the config key `key`, if anything."""
    return _PUBLISHED_CURVES.get(key)


def describe_published_curve(key: str) -> str:
    """Return a sentence on the published curve of `key`, or an empty string if there is none."""
    curve = get_published_curve(key)
    return f"Published for full-size runs, and not measured here: {curve.summary}." if curve else ""


def format_key_with_symbol(key: str) -> str:
    """Return the config key `key`, after its symbol in the papers if it has one: "λ (loss.ratio.weight)"."""
    field = get_key_fields({}).get(key)
    return f"{field.title} ({key})" if field and field.title else key
