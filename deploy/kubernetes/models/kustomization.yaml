resources: [../base]
patches:
  - target: {kind: Deployment}
    patch: |
      # The operator makes this claim, in a mode that every replica can mount.
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: models, persistentVolumeClaim: {claimName: tensormill-models, readOnly: true}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: models, mountPath: /models, readOnly: true}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: TENSORMILL_MODELS, value: /models}
      # Networks get three eighths of this, and are loaded before the server answers.
      - {op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 4Gi}
      - {op: replace, path: /spec/template/spec/containers/0/startupProbe/failureThreshold, value: 300}
