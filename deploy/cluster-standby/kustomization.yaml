# The cluster with two pods for each node, on one shared volume. docs/guides/scale-out.md describes it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cellblock
resources: [../cluster, volume.yaml]
patches:
  - path: brokers.yaml
  - path: proxy.yaml
