apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: state
spec:
  # Name a class whose locks hold across machines, and which can be mounted into a user namespace.
  storageClassName: cephfs
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 60Gi}
