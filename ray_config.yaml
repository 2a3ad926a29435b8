# A cluster on AWS for `ray up`: a head, GPU trainer nodes, and cheap CPU nodes for rewards. See docs/clusters.md.
# Fill in the image and the instance profiles first.
cluster_name: reelcap
max_workers: 6
idle_timeout_minutes: 10
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  # It runs the driver, and is the one node that must not vanish. With no CPUs declared, it gets no other work.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-CHANGE-ME  # Ubuntu with NVIDIA's driver, and Python 3.11 or later with venv
      # Its role must manage instances, read and write your bucket, and have iam:PassRole for the other nodes' role.
      IamInstanceProfile: {Name: CHANGE-ME-HEAD}
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  trainer:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1, reelcap_trainer: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile: &profile {Name: CHANGE-ME-NODE}  # its role needs only your bucket
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  reward:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 4, reelcap_reward: 1}
    node_config:
      InstanceType: c6i.xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# Run `ray up` in reelcap's checkout.
file_mounts:
  ~/reelcap: .
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]
setup_commands:
  - test -d ~/venv || (python3 -m venv ~/venv && echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc)
  - ~/venv/bin/pip install --constraint ~/reelcap/constraints.txt ~/reelcap

# The dashboard stays on loopback, where `ray dashboard` reaches it through SSH.
# `ray job stop` would give a job only 3 seconds to save its checkpoint.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=120
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
