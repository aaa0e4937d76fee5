# TorchServe and Triton in one pod, with one ledger. The images come from the Dockerfiles here.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: servepin
spec:
  replicas: 1
  selector:
    matchLabels: {app: servepin}
  template:
    metadata:
      labels: {app: servepin}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: torchserve
          image: servepin-torchserve:0.2.0
          command: [servepin, run, --]
          args: [torchserve, --start, --foreground, --ncs, --disable-token-auth,
                 --model-store, /models, --models, all]
          env:
            - {name: SERVEPIN_DIR, value: /run/servepin}
          # Equal, whole numbers: the static CPU manager then gives the container its own cores.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          volumeMounts:
            - {name: ledger, mountPath: /run/servepin}
            - {name: models, mountPath: /models, subPath: torchserve}
        - name: triton
          image: servepin-triton:0.2.0
          command: [servepin, run, --]
          args: [tritonserver, --model-repository=/models, --http-address=127.0.0.1,
                 --grpc-address=127.0.0.1, --metrics-address=127.0.0.1]
          env:
            - {name: SERVEPIN_DIR, value: /run/servepin}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          volumeMounts:
            - {name: ledger, mountPath: /run/servepin}
            - {name: models, mountPath: /models, subPath: triton}
            - {name: tensors, mountPath: /dev/shm}
      volumes:
        - name: ledger
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        # Triton's Python backend passes tensors through /dev/shm, which is 64 MB otherwise.
        - name: tensors
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        - name: models
          persistentVolumeClaim: {claimName: models}
