#!/usr/bin/env bash
# A search on Slurm, with reidsearch on the PATH and --out on a shared file system:
#   sbatch cluster/slurm.sh search ratio --data /shared/market1501 --out /shared/runs/ratio
# Two minutes before its time limit, the job saves its trials and requeues itself. A requeued job resumes the study.
#SBATCH --job-name=reidsearch --nodes=2 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=4
#SBATCH --time=24:00:00 --requeue --signal=B:USR1@120 --open-mode=append
set -euo pipefail

max_requeue_count=20
export port=$((20000 + SLURM_JOB_ID % 2000 * 5)) # and the next four; jobs that share a node need different ports

# The token reaches the nodes in the job's environment, and is never on a command line.
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export RAY_worker_niceness=0 REIDSEARCH_CACHE=${REIDSEARCH_CACHE:-$HOME/.cache/reidsearch}

# Run `ray start` with the arguments. Only a bootstrap file in HOME stops Ray from querying the cloud's metadata
# addresses, so Ray gets a temporary HOME with that file and a link to each entry of the user's, such as .local and .aws.
start_ray() {
  ray_home=$(mktemp -d)
  trap 'rm -rf "$ray_home"' EXIT
  find "$HOME/" -mindepth 1 -maxdepth 1 ! -name ray_bootstrap_config.yaml -exec ln -s -t "$ray_home" {} +
  echo '{}' >"$ray_home/ray_bootstrap_config.yaml"
  for _ in 1 2 3; do # a cold shared file system can exceed Ray's fixed start-up timeout
    # Ray's defaults are the machine's cores, 30% of its memory, and ports that another job may be using.
    HOME=$ray_home PYTHONUNBUFFERED=1 ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" \
      --object-store-memory=1000000000 --include-log-monitor=false --min-worker-port=0 --max-worker-port=0 \
      --dashboard-agent-listen-port=$((port + 1)) --dashboard-agent-grpc-port=$((port + 2)) \
      --metrics-export-port=$((port + 3)) --runtime-env-agent-port=$((port + 4)) "$@" && return
  done
}
export -f start_ray

# Start Ray on the comma-separated nodes $1 with the remaining arguments, and return when all of them have joined.
start_nodes() {
  local node_list=$1 node_count output
  shift
  node_count=$(scontrol show hostnames "$node_list" | wc -l)
  # srun does not inherit --cpus-per-task from sbatch.
  exec {output}< <(srun --nodelist="$node_list" --nodes="$node_count" --ntasks="$node_count" --kill-on-bad-exit \
    --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -ec 'start_ray "$@"' start_ray "$@")
  while ((node_count > 0)); do
    if ! read -r -u "$output" line; then
      echo "Ray did not start on $node_list." >&2
      exit 1
    fi
    echo "$line"
    if [[ $line == *"Ray runtime started"* ]]; then node_count=$((node_count - 1)); fi
  done
  cat <&"$output" &
}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# The last node resolves the head's name, because on the head itself it may resolve to a loopback address.
head_ip=$(srun --nodelist="${nodes[-1]}" --nodes=1 --ntasks=1 getent ahostsv4 "$(hostname)" | awk 'NR == 1 {print $1}')

start_nodes "${nodes[0]}" --head --node-ip-address="$head_ip" --port="$port" --include-dashboard=false \
  --temp-dir="/tmp/ray-$SLURM_JOB_ID"
if ((${#nodes[@]} > 1)); then
  start_nodes "$(IFS=,; echo "${nodes[*]:1}")" --address="$head_ip:$port"
fi

reidsearch "$@" --address "$head_ip:$port" &
driver=$!

requeue_job() {
  kill -TERM "$driver"
  if wait "$driver"; then exit 0; fi
  if ((${SLURM_RESTART_COUNT:-0} < max_requeue_count)); then scontrol requeue "$SLURM_JOB_ID"; fi
  exit 130
}
trap requeue_job USR1
trap 'wait "$driver"' TERM # on scancel or preemption, Slurm signals the driver too
wait "$driver"
