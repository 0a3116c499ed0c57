// Runs before MLflow's own script. MLflow applies a saved view only to a URL without a filter, and then adds the
// filter to the URL, so a reload or Back shows the state in localStorage instead. This copies the view there.
(() => {
  const parseView = () => location.hash.match(/^#\/experiments\/(\d+)\/runs\?.*viewStateShareKey=([\w-]+)/);
  let activeViewKey;

  function restoreView([, experimentId, viewKey]) {
    const request = new XMLHttpRequest();
    request.open("GET", `ajax-api/2.0/mlflow/experiments/get?experiment_id=${experimentId}`, false);
    request.send();
    const tags = JSON.parse(request.responseText).experiment?.tags ?? [];
    const view = tags.find((tag) => tag.key === `mlflow.sharedViewState.${viewKey}`);
    if (view) {
      const storageKey = `MLflowLocalStorage-1.1-ExperimentPage-["${experimentId}"]-ReactComponentState`;
      localStorage.setItem(storageKey, JSON.parse(view.value).state ?? view.value); // 0.3.0 saved a bare state
    }
    activeViewKey = viewKey;
  }

  localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  if (parseView()) restoreView(parseView());
  addEventListener("popstate", () => {
    // An open run list keeps its state in memory, so another view needs a reload.
    if (parseView() && parseView()[2] !== activeViewKey) location.reload();
  });
})();
