# A search on Kubernetes, with KubeRay 1.5.1 or later. Set the image, and give the claim `reidsearch` a ReadWriteMany
# volume that holds the data. Applying a job that has ended does nothing. This runs it again, and the study resumes:
#   kubectl replace --force -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: reidsearch
spec:
  entrypoint: reidsearch search ratio --address auto --gpus 1 --data /shared/market1501 --out /shared/runs/ratio
  shutdownAfterJobFinishes: true
  backoffLimit: 3
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: reidsearch
              resources:
                limits: {cpu: "4", memory: 32Gi}
              volumeMounts: [{name: shared, mountPath: /shared}]
          volumes: [{name: shared, persistentVolumeClaim: {claimName: reidsearch}}]
    workerGroupSpecs:
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: worker
                image: reidsearch
                resources:
                  limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts: [{name: shared, mountPath: /shared}]
            volumes: [{name: shared, persistentVolumeClaim: {claimName: reidsearch}}]
