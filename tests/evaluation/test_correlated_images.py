"""Scores of models and files on bursts, on rows that were trained on, and against their baselines."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from torch.nn import functional as F

from reidsearch import api
from reidsearch.config.schema import Rerank
from reidsearch.data.dataset import QueryGallerySplit
from reidsearch.errors import UserError
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.rerank import Reranker
from reidsearch.evaluation.scores import score_ranking
from reidsearch.records import Evaluation, describe_score_context
from tests.data.burst_images import write_photos
from tests.helpers import train_tiny_model


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    """A data set of bursts, a model trained on it, and the model's metrics."""
    directory = tmp_path_factory.mktemp("frames")
    data = write_photos(directory / "data", frame_count=3)
    return data, directory / "model", train_tiny_model(data, directory / "model")


def evaluate_table(table, directory, **options):
    pyarrow.parquet.write_table(table, directory / "table.parquet")
    return api.evaluate(directory / "table.parquet", **options)


def make_random_table(split):
    vectors = np.random.default_rng(0).normal(size=(24, 8))
    columns = {"path": [f"{row}.png" for row in range(24)], "identity": np.arange(24) // 6, "embedding": list(vectors)}
    return pa.table(columns | {"split": [split] * 24})


@pytest.mark.parametrize("name", ["{photo}x{frame}.png", "track_{photo}/{frame}.png"])
def test_repeating_photos_as_frames_does_not_change_the_scores(tmp_path, name):
    photos = train_tiny_model(write_photos(tmp_path / "photos"), tmp_path / "first", train__steps=0)
    copies = train_tiny_model(
        write_photos(tmp_path / "copies", frame_count=4, name=name), tmp_path / "second", train__steps=0
    )
    assert copies["queries"] == photos["queries"] == 24
    assert copies["merged_images"] == 72
    assert copies["raw_pixels"]["mAP"] == pytest.approx(photos["raw_pixels"]["mAP"], abs=4)
    assert copies["mAP"] == pytest.approx(photos["mAP"], abs=4)


def test_evaluate_model_reproduces_the_score_and_baselines_of_train(trained_model):
    data, model, metrics = trained_model
    result = api.evaluate(model, data=data)
    assert result["mAP"] == pytest.approx(metrics["mAP"], abs=0.01)
    for baseline in ("untrained", "raw_pixels"):
        assert result[baseline] == pytest.approx(metrics[baseline], abs=0.01)


def test_embeddings_file_reproduces_the_score_of_train(trained_model, tmp_path):
    data, model, metrics = trained_model
    api.embed(model, data, tmp_path / "all.parquet")
    result = api.evaluate(tmp_path / "all.parquet")
    assert (result["queries"], result["mAP"]) == (metrics["queries"], pytest.approx(metrics["mAP"], abs=0.01))


def test_saved_split_reproduces_the_score_of_train(trained_model):
    _, model, metrics = trained_model
    assert api.evaluate(model, data=model / "split.csv")["mAP"] == pytest.approx(metrics["mAP"], abs=0.01)


def test_evaluate_file_drops_rows_that_the_model_trained_on(trained_model, tmp_path):
    data, model, metrics = trained_model
    shutil.copytree(data, tmp_path / "copy/test")
    table = api.embed(model, tmp_path / "copy", tmp_path / "all.parquet")
    assert len(table) == 360
    assert api.evaluate(tmp_path / "all.parquet")["identities"] == metrics["identities"] == 4
    with pytest.raises(UserError, match="has trained on every query"):
        evaluate_table(table.filter(table["trained_on"]), tmp_path)


def test_track_column_of_a_file_counts_each_track_once(tmp_path):
    table = make_random_table("test").drop_columns("path")
    repeated = table.append_column("track", pa.array(np.arange(24) % 6)).take(np.repeat(np.arange(24), 3))
    assert evaluate_table(repeated, tmp_path)["mAP"] == pytest.approx(evaluate_table(table, tmp_path)["mAP"])


def test_image_listed_as_query_and_gallery_is_reranked_once(tmp_path):
    duplicated_table = pa.concat_tables(map(make_random_table, ("query", "gallery")))
    expected = evaluate_table(make_random_table("test"), tmp_path, rerank=Rerank(k1=4, k2=2))["mAP"]
    assert evaluate_table(duplicated_table, tmp_path, rerank=Rerank(k1=4, k2=2))["mAP"] == pytest.approx(expected)


def test_reranking_a_query_in_the_gallery_equals_removing_it_from_the_gallery():
    rows, rerank = torch.arange(40), Rerank(k1=6, k2=3)
    pool = Embeddings(F.normalize(torch.randn(40, 8, generator=torch.Generator().manual_seed(0))), rows % 5, rows, rows)
    query, others = pool[rows == 7], pool[rows != 7]
    expected = score_ranking(
        query, others, "all", similarity=Reranker(query, others).build_similarity(6, 3, rerank.weight)
    )
    shared = Evaluator(pool, [QueryGallerySplit(np.array([7]), rows.numpy())], "all").compute_reranked_scores(rerank)
    assert shared.mAP == pytest.approx(expected.mAP)


@pytest.mark.parametrize(("raw_rank1", "expected"), [(81.6, True), (40.0, False)])
def test_score_that_raw_pixels_nearly_match_is_flagged(raw_rank1, expected):
    summary = Evaluation(
        scores={"mAP": 60, "rank1": 88.5},
        raw_pixels={"mAP": 20, "rank1": raw_rank1},
        chance={"mAP": 3, "rank1": 3},
        cmc=[],
        queries=100,
        skipped=0,
        protocol="all",
        ap="plain",
    ).to_summary()
    assert summary["near_raw_pixels"] is expected
    assert ("pixels nearly match" in describe_score_context("mAP", summary, None)) is expected
