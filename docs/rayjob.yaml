# A job for KubeRay 1.5.1 or later, with the nodes of ray_config.yaml. See clusters.md.
# Replace the image with one that has reelcap installed, and the bucket and the MLflow server with yours. The secret
# `reelcap-s3` holds the AWS_ variables. Start the MLflow server with `--allowed-hosts mlflow:5000`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: reelcap-dcrl
spec:
  entrypoint: >-
    python -m reelcap train dcrl --data s3://my-bucket/shards --out s3://my-bucket/run
    'cluster.workers=[1,4]' cluster.threads=4 cluster.reward_actors=2 mlflow.uri=http://mlflow:5000
  backoffLimit: 2  # if the head is lost, the same command runs on a new cluster and resumes
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray
              image: &image my-registry.example/reelcap:latest
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "120"}
              envFrom: &s3 [{secretRef: {name: reelcap-s3}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
    enableInTreeAutoscaling: true
    workerGroupSpecs:
      - groupName: trainer
        replicas: 1
        minReplicas: 1  # enough for the fewest workers, as the preflight counts only pods that run
        maxReplicas: 4
        rayStartParams: {resources: '"{\"reelcap_trainer\": 1}"'}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                env: *env
                envFrom: *s3
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
      - groupName: reward
        replicas: 1
        minReplicas: 1
        maxReplicas: 2
        rayStartParams: {resources: '"{\"reelcap_reward\": 1}"'}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                env: *env
                envFrom: *s3
                resources:
                  limits: {cpu: "4", memory: 8Gi}
