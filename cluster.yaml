# An AWS cluster: one on-demand GPU head, and up to eight spot GPU workers. See docs/cluster.md.
# Replace each value in CAPITALS, run `uv build --wheel`, and then `ray up cluster.yaml`.
cluster_name: funnel
auth_mode: token # `ray up` copies your token, from `ray get-auth-token --generate`, to every node
max_workers: 8
upscaling_speed: 2.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false # stopped nodes keep their disks, with the data on them, and cost money

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config: &node
      InstanceType: g6.2xlarge # one L4 and 8 cores
      ImageId: YOUR_AMI # your region's "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)"
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE} # may start nodes, pass the workers' role and use the bucket
      # Ray opens SSH to the world in any group that it creates, so every node needs an existing one.
      SecurityGroupIds: [YOUR_SECURITY_GROUP] # allows SSH from your address, and all traffic from the group itself
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  spot:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      <<: *node
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE} # may use the bucket, and nothing else
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/dist: dist

# Ray's default would install a nightly build. Every node needs the same Ray and the same Python.
setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y g++ pipx
  - pipx install uv
  - ~/.local/bin/uv venv --allow-existing --python 3.14.8 ~/funnel
  - ~/.local/bin/uv pip install --python ~/funnel --compile-bytecode --exclude-newer 2027-01-08 --reinstall-package secrecy-funnel ~/dist/*.whl
  - grep -q funnel/bin ~/.bashrc || echo 'export PATH=~/funnel/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off://off RAY_worker_niceness=0' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard runs any code that it is sent, so it listens on loopback; `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
