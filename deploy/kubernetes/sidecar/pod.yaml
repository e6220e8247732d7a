# The fast way to deploy: beside the caller, on a Unix socket.
apiVersion: v1
kind: Pod
metadata: {name: pipeline-with-tensormill}
spec:
  enableServiceLinks: false
  # One user for both, so that the caller may open the socket, and the server its named segments.
  securityContext: {runAsUser: 10001, runAsGroup: 10001, runAsNonRoot: true}
  initContainers:
    - name: tensormill
      image: tensormill:cpu
      restartPolicy: Always
      args: [--listen, "unix:/run/tensormill/tensormill.sock"]
      startupProbe: {exec: {command: [tensormill, health]}, periodSeconds: 1, failureThreshold: 60}
      resources:
        limits: {cpu: "2", memory: 2Gi}
      securityContext: {readOnlyRootFilesystem: true}
      volumeMounts:
        - {name: socket, mountPath: /run/tensormill}
        - {name: shm, mountPath: /dev/shm}
        - {name: state, mountPath: /var/lib/tensormill}
  containers:
    # Your pipeline goes here.
    - name: caller
      image: tensormill:cpu
      command: [tensormill, bench, --seconds, "60"]
      env: [{name: TENSORMILL_ADDRESS, value: "unix:/run/tensormill/tensormill.sock"}]
      volumeMounts:
        - {name: socket, mountPath: /run/tensormill}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: socket, emptyDir: {}}
    # With a persistentVolumeClaim here, resident tensors outlast the pod too.
    - {name: state, emptyDir: {}}
    # For named segments. The clients' own shared memory counts against the caller's limit.
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
