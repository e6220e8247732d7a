apiVersion: apps/v1
kind: Deployment
metadata: {name: tensormill}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      automountServiceAccountToken: false
      # A Service of this name would set TENSORMILL_* variables, which the server reads as flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensormill
          image: tensormill:cpu
          # Callers move between replicas, so state is refused rather than split among them.
          args: [--listen, "0.0.0.0:50051", --drain-seconds, "10", --max-connection-seconds, "60",
                 --resident-limit, "0"]
          env: [{name: TENSORMILL_TOKEN_FILE, value: /etc/tensormill/token}]
          volumeMounts:
            - {name: token, mountPath: /etc/tensormill, readOnly: true}
            - {name: state, mountPath: /var/lib/tensormill}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          startupProbe: {grpc: {port: 50051}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {grpc: {port: 50051}, periodSeconds: 2}
          livenessProbe: {grpc: {port: 50051}, periodSeconds: 10, timeoutSeconds: 5}
          # The server sizes its threads and its memory limit from these.
          resources:
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        # No replica starts until the operator has made this.
        - {name: token, secret: {secretName: tensormill-token}}
        # For one replica that keeps state, put a persistentVolumeClaim here.
        - {name: state, emptyDir: {}}
