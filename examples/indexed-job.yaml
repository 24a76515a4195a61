# One pod for each model of ovship.yaml. First:
#   kubectl create configmap model-builds --from-file=ovship.yaml \
#     --from-literal=REGISTRY=registry.example.com/models --from-literal=OVSHIP_PACKAGE=...
#   kubectl create secret docker-registry registry-login --docker-server=... --docker-username=... --docker-password=...
apiVersion: batch/v1
kind: Job
metadata:
  name: model-builds
spec:
  completionMode: Indexed
  completions: 3 # the number of models in the file
  parallelism: 3
  backoffLimitPerIndex: 1
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 5000
        fsGroup: 5000
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: build
          image: python:3.12-slim
          command: [sh, -ec]
          args:
            - |
              python -m venv /work/venv
              . /work/venv/bin/activate
              pip install --no-cache-dir "$OVSHIP_PACKAGE"
              ovship build -f /config/ovship.yaml --only "$JOB_COMPLETION_INDEX" --push --digest-file /dev/termination-log
          env:
            - { name: HOME, value: /work }
            - { name: DOCKER_CONFIG, value: /login }
            - name: REGISTRY
              valueFrom:
                configMapKeyRef: { name: model-builds, key: REGISTRY }
            - name: OVSHIP_PACKAGE
              valueFrom:
                configMapKeyRef: { name: model-builds, key: OVSHIP_PACKAGE }
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: hub-token, key: token, optional: true }
          # For the largest model: `ovship plan` gives its disk and memory, and the image is one more copy on disk.
          resources:
            requests: { cpu: "4", memory: 4Gi, ephemeral-storage: 10Gi }
            limits: { memory: 4Gi, ephemeral-storage: 10Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: work, mountPath: /work }
            - { name: config, mountPath: /config, readOnly: true }
            - { name: login, mountPath: /login, readOnly: true }
      volumes:
        - name: work
          emptyDir: {}
        - name: config
          configMap:
            name: model-builds
        - name: login
          secret:
            secretName: registry-login
            items:
              - { key: .dockerconfigjson, path: config.json }
