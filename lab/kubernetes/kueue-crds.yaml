# The two kinds of Kueue that `flow` reads, without their schemas.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: workloads.kueue.x-k8s.io }
spec:
  group: kueue.x-k8s.io
  names: { kind: Workload, plural: workloads }
  scope: Namespaced
  versions:
    - name: v1beta2
      served: true
      storage: true
      subresources: { status: {} }
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: resourceflavors.kueue.x-k8s.io }
spec:
  group: kueue.x-k8s.io
  names: { kind: ResourceFlavor, plural: resourceflavors }
  scope: Cluster
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
