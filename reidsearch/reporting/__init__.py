"""The HTML report, and the wording of the results that `reidsearch.analysis` computes."""
