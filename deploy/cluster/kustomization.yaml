apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cellblock
resources: [namespace.yaml, brokers.yaml, proxy.yaml]
configMapGenerator:
  - {name: broker-config, files: [cellblock.json]}
  - {name: proxy-config, files: [haproxy.cfg]}
images:
  # Build deploy/container, push it to your registry, and name it here.
  - {name: cellblock, newName: cellblock, newTag: 0.2.0}
