resources: [../base]
images: [{name: tensormill, newTag: rocm}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/resources/limits/amd.com~1gpu, value: 1}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --require-gpu}
      # Put the number of the nodes' render group, `stat -c %g /dev/kfd`, in place of 992. 44 is video.
      - {op: add, path: /spec/template/spec/securityContext/supplementalGroups, value: [44, 992]}
      # HIP compiles its copy kernels in /tmp.
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: tmp, emptyDir: {}}}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: tmp, mountPath: /tmp}}
      # There may be no spare GPU for one more replica.
      - {op: add, path: /spec/strategy/rollingUpdate, value: {maxUnavailable: 1, maxSurge: 0}}
