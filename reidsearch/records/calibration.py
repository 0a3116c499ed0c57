"""The stored verification threshold of a model."""

from reidsearch.records.base import Record


class AcceptRates(Record):
    """The fractions of impostor pairs and of genuine pairs that a threshold accepts."""

    false_accept_rate: float
    true_accept_rate: float | None


class Calibration(AcceptRates):
    """The minimum cosine similarity at which two images match, calibrated on identities that were not trained on."""

    threshold: float
    identities: int
    lowest_rate: float
    """The lowest false-accept rate that the number of `identities` can verify."""
    on_test: AcceptRates | None = None
    impostors: dict[int, list[float]]
    """By gallery images per identity: the impostor similarities at decreasing false-accept rates."""

    def describe_threshold(self) -> str:
        """Return sentences with the threshold, its false-accept rate, and its rates on the test split."""
        text = (
            f"Two images match from a cosine similarity of {self.threshold:.3f}, for a false-accept rate of "
            f"{format_percent(self.false_accept_rate)} of pairs. "
            f"It was calibrated on {self.identities:,} unseen identities"
        )
        if self.lowest_rate > self.false_accept_rate:
            text += f", too few to support a rate below {format_percent(self.lowest_rate)}"
        if (test := self.on_test) and test.true_accept_rate is not None:
            text += f". On the test split it accepts {format_percent(test.false_accept_rate)} of impostor pairs"
            text += f", and {format_percent(test.true_accept_rate)} of genuine pairs"
        return f"{text}."


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage with two significant digits."""
    return f"{float(f'{100 * fraction:.2g}'):g}%"
