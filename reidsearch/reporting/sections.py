"""The content and order of the report's chapter on one search, sweep or run of `auto`."""

from collections.abc import Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from reidsearch.analysis.local_sweep import LocalSweepResults, load_local_sweep
from reidsearch.analysis.parameter_importance import (
    MIN_TRIALS,
    Effect,
    collect_scores,
    estimate_effects,
    find_shared_rung,
    is_on_axis,
    is_predictive_rung,
)
from reidsearch.analysis.range_suggestions import suggest_ranges
from reidsearch.analysis.rungs import Rung
from reidsearch.analysis.sweeps import build_groups
from reidsearch.analysis.trial_cost import compare_costs
from reidsearch.config.space import Range, SearchSpace
from reidsearch.records import Trial, describe_near_raw_pixels
from reidsearch.reporting import (
    automl_summary,
    charts,
    cost_section,
    curve_charts,
    findings,
    local_sweep,
    pictures,
    summary,
    sweeps,
    trial_tables,
)
from reidsearch.reporting.baseline_comparison import build_confirmation_tables, build_verdict, describe_later_leader
from reidsearch.reporting.elements import Chapter, CodeBlock, Note, PageElement, Plot
from reidsearch.reporting.failures import build_failure_tables
from reidsearch.reporting.paper_notation import describe_published_curve
from reidsearch.reporting.tables import Table, shorten_paths
from reidsearch.search.progress import format_trial_counts
from reidsearch.study.automl_description import describe_plan, describe_selection
from reidsearch.study.best_trial import format_export, rank_trials, select_best_trial
from reidsearch.study.directory import Stage, StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.previews import read_preview
from reidsearch.study.sweep_runs import create_run_labeller

T = TypeVar("T")

_MAX_PREVIEWS = 4
_MAX_CURVES = 8
_TRIALS_TITLE = "Every trial"
_ERRORS_TITLE = "Where the model fails"
_IMPORTANCE_TITLE = "Parameter importance"
_NEXT_COMMAND_HEADING = "What to run next"


def build_chapter(name: str, directory: StudyDirectory, metadata: StudyMetadata, trials: list[Trial]) -> Chapter:
    """Return the chapter `name` on the study in `directory`, whose `metadata` and `trials` are already loaded.

    Empty sections are omitted.
    """
    confirmation_runs = directory.load_trials("confirm")
    data_names = "; ".join(dict.fromkeys(f"{data.name}, {data.protocol} protocol" for data in metadata.data))
    trial_counts = format_trial_counts(trials, metadata.trials, directory.is_running)
    chapter = Chapter(name, f"{metadata.kind.capitalize()} on {data_names}. {trial_counts}.")
    if metadata.auto:
        _fill_auto_chapter(chapter, directory, metadata, trials, confirmation_runs)
    elif metadata.space:
        _fill_search_chapter(chapter, directory, metadata, trials, confirmation_runs)
    else:
        _fill_sweep_chapter(chapter, directory, metadata, trials)
    if (
        failure_table := trial_tables.build_failure_table(trials + confirmation_runs + directory.load_trials("around"))
    ).rows:
        chapter.sections["Trials without a score"] = [failure_table]
    chapter.sections = {title: elements for title, elements in chapter.sections.items() if elements}
    return chapter


def _fill_search_chapter(
    chapter: Chapter,
    directory: StudyDirectory,
    metadata: StudyMetadata,
    trials: list[Trial],
    confirmation_runs: list[Trial],
) -> None:
    space, answers, sections = metadata.space, chapter.answers, chapter.sections
    assert space
    metric = space.strategy.metric
    verdict = build_verdict(metadata, trials, confirmation_runs)
    chapter.verdicts = [verdict.headline]
    around = load_local_sweep(directory, metadata, trials)
    suggestions = suggest_ranges(space, trials, around.curves if around else ())
    chapter.warnings = list(map(findings.describe_range_suggestion, suggestions))
    complete_count = len(rank_trials(trials, metric))
    if later_leader := describe_later_leader(metadata, trials):
        chapter.warnings.append(later_leader)
    needs_confirmation = bool(later_leader) or (complete_count > 1 and not metadata.confirmation)
    next_command = summary.suggest_next_command(
        directory, has_result=complete_count > 0, needs_confirmation=needs_confirmation
    )
    trial_list = trial_tables.build_trial_list(trials, metric, lambda trial: trial.params)
    if not complete_count:
        answers[_NEXT_COMMAND_HEADING] = next_command
        sections[_TRIALS_TITLE] = [trial_list] if trials else []
        return

    winner, _ = select_best_trial(metadata, trials)
    chapter.warnings += _list_raw_pixel_warnings(winner)
    effects = estimate_effects(space, trials)
    subject = f"Trial {winner.number}" if winner.number else "Trial 0, which is the unchanged recipe"
    heading = "What confirm selected" if metadata.confirmation else "What won"
    answers[heading] = f"{subject}, with {winner.get_score(metric):.2f} {metric} on validation."
    if winner.number:
        answers["How it differs from the recipe"] = summary.describe_changes(winner, trials[0].config)
    if verdict.detail:
        answers["Is the difference significant?"] = f"{verdict.significance} {verdict.detail}".strip()
    if costs := compare_costs(trials):
        answers["Was the cost equal?"] = cost_section.describe_search_costs(costs, winner, metric)
    is_explained = bool(around and around.plan.winner == winner.number)
    if around and is_explained:
        if attribution := local_sweep.describe_attribution(around):
            answers["Where the gain came from"] = attribution
        answers["What mattered"] = [local_sweep.describe_curve(curve, metric) for curve in around.curves]
    else:
        answers["What mattered"] = findings.describe_effects(effects)
    if around:
        chapter.warnings += local_sweep.list_warnings(around, winner.number)
    if not (is_explained or directory.is_running):
        next_command = summary.add_local_sweep(directory, next_command, needs_confirmation=needs_confirmation)
    if divergence := findings.describe_divergence(space, trials):
        answers["What diverged"] = divergence
    answers[_NEXT_COMMAND_HEADING] = next_command

    confirmation_tables = build_confirmation_tables(metadata, trials, confirmation_runs)
    sections["Scores"] = [Note(verdict.context), *confirmation_tables, trial_tables.build_best_table(space, trials)]
    if around:
        sections[f"Controlled runs around trial {around.plan.winner}"] = list(_build_local_sweep_elements(around))
    if costs:
        sections["Score against cost"] = [cost_section.create_cost_plot("cost", costs, metric)]
    if space.strategy.latency:
        caption = "No other trial beats the numbered ones in both score and latency."
        sections["Score against latency"] = [Plot("front", caption, partial(charts.plot_latency_front, trials, metric))]
    importance_tables = [] if is_explained else [_build_importance_table(effects)]  # the controlled runs supersede it
    sections[_IMPORTANCE_TITLE] = [*importance_tables, *_build_importance_plots(space, trials, effects)]
    sections[_TRIALS_TITLE] = [trial_list]
    sections[_ERRORS_TITLE] = _build_error_section(directory, "trials", winner, "")
    caption = "Final scores against the cumulative trial time."
    sections["Compute"] = [Plot("progress", caption, partial(charts.plot_progress, trials, metric))]
    if space.strategy.evaluations > 1:
        caption = "Each trial's validation scores during training."
        curves = Plot("curves", caption, partial(charts.plot_learning_curves, trials, space.strategy))
        sections["Compute"] += [curves, trial_tables.build_pruning_table(space, trials)]
    runs = {"recipe": trials[0]} | ({f"trial {winner.number}": winner} if winner.number else {})
    sections["The winner and the recipe"] = list(_build_run_plots(directory, "trials", runs, ""))
    sections["The config"] = _build_config_section(directory, metadata, trials)


def _fill_auto_chapter(
    chapter: Chapter,
    directory: StudyDirectory,
    metadata: StudyMetadata,
    trials: list[Trial],
    confirmation_runs: list[Trial],
) -> None:
    auto, answers, sections = metadata.auto, chapter.answers, chapter.sections
    assert auto
    final_runs, record = directory.load_trials("final"), auto.delivered
    verdict = automl_summary.build_auto_verdict(auto, trials, final_runs)
    chapter.verdicts = [verdict.headline]
    if reasons := list(describe_selection(auto, trials)):
        answers["What it chose, and why"] = reasons
    if improvements := list(automl_summary.suggest_improvements(auto, trials, final_runs)):
        answers["What would help"] = improvements
    if model_history := automl_summary.describe_model_history(auto):
        answers["Other final runs"] = model_history
    if confirmation := automl_summary.describe_confirmation(metadata, trials, confirmation_runs):
        answers["What confirm found"] = confirmation[0]
    if record and (calibration := automl_summary.read_delivered_threshold(directory, final_runs[record.run])):
        answers["Match threshold"] = calibration.describe_threshold()
    answers[_NEXT_COMMAND_HEADING] = summary.suggest_next_command(
        directory, has_result=bool(record), needs_confirmation=False
    )

    confirmation_tables = build_confirmation_tables(metadata, trials, confirmation_runs)
    sections["Scores"] = [Note(f"{verdict.detail} {verdict.context}"), *confirmation_tables]
    sections["How the search was adapted to the data"] = list(map(Note, describe_plan(auto)))
    sections[_TRIALS_TITLE] = [automl_summary.build_trials_table(auto, trials)]
    if not record:
        return
    selected_trial, final_run = trials[record.selection.trials[0]], final_runs[record.run]
    chapter.warnings += _list_raw_pixel_warnings(final_run)
    sections["Scores"].insert(1, automl_summary.build_final_table(final_run))
    comparable_trials = automl_summary.select_comparable_trials(auto, trials, selected_trial)
    if (space := auto.get_candidate(selected_trial.config).space).search and len(comparable_trials) > 1:
        space = space.model_copy(update={"strategy": space.strategy.model_copy(update={"evaluations": 1})})
        effects = estimate_effects(space, comparable_trials)
        sections[_IMPORTANCE_TITLE] = [_build_importance_table(effects, "a longer --time")]
        if len(comparable_trials) >= MIN_TRIALS:
            sections[_IMPORTANCE_TITLE] += _build_importance_plots(space, comparable_trials, effects)
    sections[_ERRORS_TITLE] = _build_error_section(directory, "final", final_run, "")
    sections["The model"] = list(_build_run_plots(directory, "final", {"final run": final_run}, ""))
    sections["The config"] = _build_config_section(directory, metadata, trials)


def _fill_sweep_chapter(
    chapter: Chapter, directory: StudyDirectory, metadata: StudyMetadata, trials: list[Trial]
) -> None:
    groups = build_groups(metadata, trials)
    if best_rows := [sentence for group in groups if (sentence := sweeps.describe_best_row(group))]:
        chapter.answers["Highest on validation"] = best_rows
    purpose = f"Rerunning the sweep with --seeds {metadata.seeds + 2} narrows the intervals. To browse its runs"
    chapter.answers[_NEXT_COMMAND_HEADING] = summary.format_command(directory, purpose, "ui", "DIR")
    for group in groups:
        title, name_suffix = sweeps.format_group_title(group), f"-{group.key}-{group.data_name}"
        chapter.verdicts += sweeps.describe_findings(group)
        chapter.warnings += sweeps.list_warnings(group)
        elements = chapter.sections.setdefault(title, [])
        if group.is_curve and group.get_score_matrix()[1].size:
            caption = f"All other parameters are fixed, and the seeds are paired. {sweeps.describe_protocol(group)}"
            caption = f"{caption} The bars are the table's intervals. {describe_published_curve(group.key)}".strip()
            elements.append(Plot(f"curve{name_suffix}", caption, partial(curve_charts.plot_sensitivity, group)))
        elements.append(sweeps.build_group_table(group))
        if costs := compare_costs(group.runs):
            chapter.warnings.append(f"{title}: {cost_section.describe_cost_range(costs)}")
            elements.append(cost_section.create_cost_plot(f"cost{name_suffix}", costs, "mAP"))
    if trials:
        get_labels = create_run_labeller(metadata)
        trial_list = trial_tables.build_trial_list(
            trials, "mAP", lambda trial: get_labels(trial) | {"split": trial.split} | trial.params
        )
        chapter.sections[_TRIALS_TITLE] = [trial_list]
    for data in {data.path: data for data in reversed(metadata.data)}.values():
        # The variants are shown if there are any, and otherwise the first curve.
        group = min((group for group in groups if group.data_name == data.name), key=lambda group: group.is_curve)
        label_prefix = f"{group.key}=" if group.is_curve else ""
        runs = {label_prefix + sweeps.format_row_name(row): row.runs[0] for row in group.rows if 0 in row.runs}
        name_suffix = f"-{data.name}"
        if runs:
            errors = _build_error_section(directory, "trials", next(iter(runs.values())), name_suffix)
            chapter.sections[f"{_ERRORS_TITLE} on {data.name}"] = errors
        plots = _build_run_plots(directory, "trials", runs, name_suffix)
        chapter.sections[f"The first seed's runs on {data.name}"] = list(plots)


def _build_local_sweep_elements(results: LocalSweepResults) -> Iterator[PageElement]:
    """Yield the ablation in `results`, then the figure and the table of each curve."""
    yield Note(
        "The runs that selected the winner are left out, since they overestimate it. It was also selected on these "
        "validation identities, so only confirm's test score is free of selection bias."
    )
    if results.estimate_contributions():
        caption = "Each bar is what the winner loses when that change alone is reverted, so the bars need not add up."
        yield Plot("around-ablation", caption, partial(curve_charts.plot_ablation, results))
        yield local_sweep.build_ablation_table(results)
    for curve in results.curves:
        yield Note(local_sweep.describe_curve(curve, results.metric))
        if len(curve.measured_points) > 1:
            caption = f"Δ from the winner, whose other values are kept. {describe_published_curve(curve.key)}".strip()
            yield Plot(f"around-{curve.key}", caption, partial(curve_charts.plot_local_curve, results, curve))
        yield local_sweep.build_curve_table(results, curve)


def _list_raw_pixel_warnings(run: Trial) -> list[str]:
    """Return the warning that raw pixels nearly match the score of `run`, or nothing."""
    warning = run.progress.final and describe_near_raw_pixels(run.progress.final.to_summary())
    return [warning] if warning else []


def _build_error_section(directory: StudyDirectory, stage: Stage, run: Trial, name_suffix: str) -> list[PageElement]:
    preview = read_preview(directory.get_trial_path(stage, run.number, ".npz")) or {}
    subject = "the final model" if stage == "final" else f"trial {run.number}"
    subject += " before its refit," if run.progress.final and run.progress.final.before_refit else ""
    return list(build_failure_tables(preview, f"{subject} on the {run.split} split", name_suffix))


def _build_config_section(directory: StudyDirectory, metadata: StudyMetadata, trials: list[Trial]) -> list[PageElement]:
    config = format_export(metadata, *select_best_trial(metadata, trials))
    command = summary.format_command(directory, "To export it with full paths", "export", "DIR", "-o", "best.yaml")
    return [command, CodeBlock("The config, with its paths shortened:", config)]


def _build_importance_table(effects: list[Effect], remedy: str = "more trials, or sweep --around,") -> Table:
    return Table(
        "importance",
        "Estimated effects",
        ["parameter", "finding", "size"],
        [[effect.key, effect.finding, findings.describe_effect_size(effect)] for effect in effects],
        "Only scores from the same point of training are compared. A parameter with not enough evidence may still "
        f"matter: {remedy} can test it.",
    )


def _build_importance_plots(space: SearchSpace, trials: list[Trial], effects: list[Effect]) -> Iterator[Plot]:
    """Yield the bar chart of the `effects`, the slice plots, and the contours over the ranges that matter."""
    if important_keys := [effect.key for effect in effects if effect.finding == "matters"]:
        caption = "Estimated from trials that changed all parameters at once. A sweep measures one at a time."
        yield Plot("importance", caption, partial(charts.plot_importance, effects, space.strategy.metric))
    last_rung = Rung(space.strategy, trials, space.strategy.evaluations)
    shared_rung = find_shared_rung(space, trials)
    yield Plot("history", "The final scores of the complete trials.", partial(charts.plot_slices, space, last_rung))
    if not shared_rung.is_last:
        percentage = findings.format_rung(shared_rung)
        caption = f"Every trial after {percentage} of its steps, the last evaluation that all of them reached."
        if not is_predictive_rung(shared_rung):
            caption += " These scores are not known to predict the final ones."
        yield Plot("history-early", caption, partial(charts.plot_slices, space, shared_rung))
    rung = shared_rung if is_predictive_rung(shared_rung) else last_rung
    range_keys = [
        key
        for key in important_keys
        if isinstance(dimension := space.search[key], Range)
        and all(is_on_axis(dimension, trial.params.get(key)) for trial, _ in collect_scores(rung))
    ]
    if len(range_keys) > 1:
        caption = "A surface fitted to the trials (dots), over the ranges that matter."
        yield Plot("contours", caption, partial(charts.plot_contours, space, rung, range_keys[:3]))


def _build_run_plots(
    directory: StudyDirectory, stage: Stage, runs: dict[str, Trial], name_suffix: str
) -> Iterator[Plot]:
    """Yield the CMC, training, embedding, retrieval and patch plots of the complete `runs`, keyed by label."""
    runs = {shorten_paths(label): run for label, run in runs.items() if run.state == "complete"}
    if not runs:
        return
    caption = "The percentage of queries with a true match within each rank (CMC)."
    if any(run.progress.final and run.progress.final.cmc for run in runs.values()):
        yield Plot(f"cmc{name_suffix}", caption, partial(charts.plot_cmc, _sample_evenly(runs, _MAX_CURVES)))
    if trained_runs := {label: run for label, run in runs.items() if run.progress.curves}:
        draw = partial(charts.plot_training_curves, _sample_evenly(trained_runs, _MAX_CURVES))
        yield Plot(f"training{name_suffix}", "Training curves.", draw)

    files = {label: directory.get_trial_path(stage, run.number, ".npz") for label, run in runs.items()}
    files = _sample_evenly({label: file for label, file in files.items() if file.is_file()}, _MAX_PREVIEWS)
    previews = {label: preview for label, file in files.items() if (preview := read_preview(file))}
    if planar_previews := {label: preview for label, preview in previews.items() if "plane" in preview}:
        caption = "The 2-d features of held-out images, by class."
        yield Plot(f"features{name_suffix}", caption, partial(pictures.plot_2d_features, planar_previews))
    elif previews and all(len(preview["vectors"]) > 3 for preview in previews.values()):
        caption = "A t-SNE projection of ten held-out identities, each with one colour and marker."
        yield Plot(f"tsne{name_suffix}", caption, partial(pictures.plot_tsne, previews))
    if strip_previews := {label: preview for label, preview in previews.items() if "strips" in preview}:
        caption = (
            "Queries (left) and their top ten results, without re-ranking. "
            "Solid blue frames are true matches, and dashed orange frames are false matches."
        )
        draw = partial(pictures.plot_retrieval_strips, strip_previews)
        yield Plot(f"retrieval{name_suffix}", caption, draw, has_photos=True)
    if patch_labels := [label for label, preview in previews.items() if "patch_images" in preview]:
        caption = f"The patches that the heads selected ({patch_labels[-1]}). Brighter ones were selected more often."
        draw = partial(pictures.plot_selected_patches, previews[patch_labels[-1]])
        yield Plot(f"patches{name_suffix}", caption, draw, has_photos=True)


def _sample_evenly(items: dict[str, T], max_count: int) -> dict[str, T]:
    """Return at most `max_count` evenly spaced `items`, including the first and the last."""
    labels = list(items)
    indices = np.linspace(0, len(labels) - 1, min(max_count, len(labels))).round().astype(int)
    return {labels[index]: items[labels[index]] for index in indices}
