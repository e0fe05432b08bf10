apiVersion: v1
kind: Namespace
metadata:
  name: cellblock
  labels:
    # The stricter levels refuse the unmasked /proc that a sandbox's own /proc depends on.
    pod-security.kubernetes.io/enforce: privileged
