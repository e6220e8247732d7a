# Headless, so that the name gives every replica's address and callers can balance.
apiVersion: v1
kind: Service
metadata: {name: tensormill}
spec:
  clusterIP: None
  ports:
    - {name: grpc, port: 50051, appProtocol: grpc}
    - {name: metrics, port: 9464}
