resources: [../base]
images: [{name: tensormill, newTag: rocm}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources/limits/amd.com~1gpu, value: 1}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --require-gpu}
      # There may be no spare GPU for one more replica.
      - {op: add, path: /spec/strategy/rollingUpdate, value: {maxUnavailable: 1, maxSurge: 0}}
