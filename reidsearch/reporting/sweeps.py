"""The tables and sentences on a sweep."""

from reidsearch.analysis.intervals import Estimate, compute_standard_deviation
from reidsearch.analysis.sweeps import WITHOUT_RERANK, CurveEffect, ScoreKey, SweepGroup, SweepRow, build_groups
from reidsearch.analysis.untrained import is_below_untrained
from reidsearch.records import Trial, describe_score_context, format_params
from reidsearch.reporting.findings import format_upper_bound
from reidsearch.reporting.paper_notation import format_key_with_symbol
from reidsearch.reporting.tables import Cell, Table
from reidsearch.study.metadata import StudyMetadata


def format_row_name(row: SweepRow) -> str:
    """Return the label of `row`, followed by any `best_of` values that were selected for it."""
    name = f"{row.label:g}" if isinstance(row.label, float) else str(row.label)
    selections = ", ".join(dict.fromkeys(map(format_params, row.selected_params)))
    return f"{name} ({selections})" if selections else name


def format_group_title(group: SweepGroup) -> str:
    """Return a title that names the curve or the variants of `group`, and its data set."""
    return f"{group.key if group.is_curve else 'Variants'} on {group.data_name}"


def describe_protocol(group: SweepGroup) -> str:
    """Return a sentence that names the split, the protocol and the AP formula of `group`."""
    return f"{group.split.capitalize()} split, {group.protocol} protocol, {group.ap} AP."


def describe_intervals(group: SweepGroup) -> str:
    """Return sentences that define the intervals of the mean scores of `group`."""
    if not (degrees_of_freedom := group.get_pooled_model().degrees_of_freedom):
        has_intervals = any(len(row.runs) > 1 for row in group.rows)
        return "± is Student's 95% interval over a row's seeds." if has_intervals else "One seed gives no interval."
    text = (
        f"± is a 95% interval for comparing settings: the seed variance is pooled over {len(group.pooled_rows)} "
        f"of them ({degrees_of_freedom} degrees of freedom), without the offset that a seed gives to all."
    )
    if any(row.diverged_count for row in group.rows):
        text += " A diverged run counts as 0, and its row has Student's interval over its own seeds."
    return text


def _format_column_name(key: ScoreKey) -> str:
    if key.variant is None:
        return key.metric
    return f"{key.metric} {'without re-ranking' if key.variant == WITHOUT_RERANK else key.variant}"


def build_group_table(group: SweepGroup) -> Table:
    """Tabulate each row of `group`: its mean scores, a variant's gain over the first, and any published scores."""

    def build_score_columns(key: ScoreKey) -> dict[str, list[Cell]]:
        name = _format_column_name(key)
        columns: dict[str, list[Cell]] = {name: [group.estimate_score(row, key) for row in group.rows]}
        deviations = [compute_standard_deviation(list(row.get_scores(key).values())) for row in group.rows]
        if key.variant is None and any(deviation is not None for deviation in deviations):
            columns[f"{name} SD"] = list(deviations)
        return columns

    def format_label(row: SweepRow) -> str:
        return format_row_name(row) + (f", {row.diverged_count} diverged" if row.diverged_count else "")

    primary_key, *other_keys = group.list_score_keys()
    columns: dict[str, list[Cell]] = {
        group.key if group.is_curve else "variant": list(map(format_label, group.rows)),
        "seeds": [len(row.runs) for row in group.rows],
        **build_score_columns(primary_key),
    }
    note = f"{describe_protocol(group)} {describe_intervals(group)}"
    if "mAP SD" in columns:
        note += " SD is the standard deviation over a row's own seeds."
    if not group.is_curve and len(group.rows) > 1:
        columns["Δ mAP"] = list(map(group.estimate_gain, group.rows))
        note += " Δ is against the first row, paired by seed. Its ± also covers the identities and the number of rows."
    for key in other_keys:
        columns |= build_score_columns(key)
    if published_metrics := dict.fromkeys(metric for row in group.rows for metric in row.published_scores):
        for metric in published_metrics:
            columns[f"published {metric}"] = [row.published_scores.get(metric) for row in group.rows]
        note += " Published scores are quoted from the papers, for full-size runs, and were not measured here."
    for progress in (run.progress for run in group.runs):
        if progress.final:
            note += f" {describe_score_context('mAP', progress.final.to_summary(), progress.untrained)}"
            break
    return Table.from_columns(f"{group.key}-{group.data_name}", format_group_title(group), columns, note)


def build_sweep_tables(metadata: StudyMetadata, trials: list[Trial]) -> list[Table]:
    """Return a table for each group of the sweep in `metadata`, from its `trials`."""
    return [build_group_table(group) for group in build_groups(metadata, trials)]


def describe_best_row(group: SweepGroup) -> str | None:
    """Name the row of `group` with the highest mean mAP. Returns None on the test split, or with only one row."""
    rows, scores = group.get_score_matrix()
    if group.split != "validation" or not scores.size or len(rows) < 2:
        return None
    means = scores.mean(1)
    return f"{format_group_title(group)}: {format_row_name(rows[means.argmax()])}, with {means.max():.2f} mAP."


def describe_findings(group: SweepGroup) -> list[str]:
    """Return sentences on whether the rows of `group` differ significantly, or on why that was not tested."""
    rows = [row for row in group.rows if row.runs]
    if len(rows) == len(group.rows) == 1:
        return [f"{format_row_name(rows[0])} scores {group.estimate_score(rows[0])} mAP on {group.data_name}."]
    if len(rows) < 2:
        reason = "too few runs have finished"
    elif len(group.shared_repeats) < 2:
        reason = "a confidence interval needs at least two seeds"
    elif not group.is_curve:
        return _describe_variant_gains(group)
    elif effect := group.estimate_curve_effect():
        return [_describe_curve_effect(group, effect)]
    else:
        reason = "fewer than two values never diverged"
    return [f"{format_group_title(group)}: not tested, since {reason}."]


def _describe_variant_gains(group: SweepGroup) -> list[str]:
    baseline, sentences = format_row_name(group.rows[0]), []
    for row in group.rows[1:]:
        if (gain := group.estimate_gain(row)) and gain.excludes_zero:
            relation = "beats" if gain.mean > 0 else "loses to"
            name = format_row_name(row)
            sentences.append(f"“{name}” {relation} “{baseline}” by {abs(gain)} mAP on {group.data_name}.")
    return sentences or [f"{format_group_title(group)}: not enough evidence that any differs from “{baseline}”."]


def _describe_curve_effect(group: SweepGroup, effect: CurveEffect) -> str:
    name = format_key_with_symbol(group.key)
    rows, scores = group.get_score_matrix()
    if effect.finding == "no effect":
        bound = format_upper_bound(effect.size + effect.half_width)
        values = "the values that never diverged" if any(row.diverged_count for row in group.rows) else "these values"
        return f"{name} has no effect on {group.data_name}: under {bound} mAP over {values}."
    size = Estimate(effect.size, effect.half_width)
    measurement = f"its best and worst values differ by {size} mAP"
    if effect.finding != "matters":
        return f"Not enough evidence on {name} on {group.data_name}: {measurement}."
    if group.split == "validation":  # test scores select nothing
        means = scores.mean(1)
        good_names = [
            format_row_name(row)
            for row, mean in zip(rows, means, strict=True)
            if mean >= means.max() - effect.half_width
        ]
        best_name, worst_name = format_row_name(rows[means.argmax()]), format_row_name(rows[means.argmin()])
        measurement = f"{best_name} beats {worst_name} by {size} mAP. Good: {', '.join(good_names)}"
    return f"{name} matters on {group.data_name}: {measurement}."


def list_warnings(group: SweepGroup) -> list[str]:
    """Return warnings for the rows of `group` that diverged or did not improve, and for a best value at an edge."""
    title, warnings = format_group_title(group), []
    for row in group.rows:
        if row.diverged_count:
            warnings.append(
                f"{title}: {format_row_name(row)} diverged on {row.diverged_count} of {len(row.runs)} seeds."
            )
        if is_below_untrained(row.runs.values(), "mAP", group.runs):
            warnings.append(f"{title}: {format_row_name(row)} is no better than its untrained backbone.")
    if edge := group.find_best_row_at_edge():
        best_row, is_largest = edge
        warnings.append(
            f"The best {group.key} on {group.data_name}, {format_row_name(best_row)}, is at the edge of the swept "
            f"range. Add values {'above' if is_largest else 'below'} it."
        )
    return warnings
