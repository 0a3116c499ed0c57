# An autoscaling cluster on AWS with spot GPU workers, for `ray up cluster/launcher.yaml`. First, from the checkout:
#   pip wheel --no-deps -w dist . && mkdir -p ~/.ray && (umask 077; openssl rand -hex 32 > ~/.ray/auth_token)
#   aws cloudformation deploy --stack-name reidsearch --template-file cluster/launcher-roles.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=BUCKET
# Only SSH is open to the outside. `ray dashboard cluster/launcher.yaml` tunnels Ray Jobs to http://127.0.0.1:8265.
# Give the search --storage s3://BUCKET/runs. The nodes' roles grant access, so no key is needed.
cluster_name: reidsearch
max_workers: 8
provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}
docker: # the machine's image brings only Docker and a driver that is new enough for torch's CUDA
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: reidsearch-head}
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      IamInstanceProfile: {Name: reidsearch-worker}
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/dist: ./dist
  ~/constraints.txt: ./constraints.txt
setup_commands:
  - pip install --constraint ~/constraints.txt boto3 ~/dist/reidsearch-*.whl
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token RAY_USAGE_STATS_REPORT_URL=disabled ray start --head --port=6379 --disable-usage-stats
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token RAY_USAGE_STATS_REPORT_URL=disabled ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
