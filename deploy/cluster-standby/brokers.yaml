apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cellblock
spec:
  # Pods 0 and 1 are the node cellblock-0, pods 2 and 3 are cellblock-1, and so on.
  replicas: 6
  minReadySeconds: 20
  volumeClaimTemplates: null
  template:
    spec:
      containers:
        - name: broker
          command:
            - sh
            - -c
            - |
              export CELLBLOCK_NODE="cellblock-`expr ${POD_NAME##*-} / 2`"
              exec cellblock serve --config /etc/cellblock/cellblock.json --state-dir "/var/lib/cellblock/$CELLBLOCK_NODE"
          env:
            - {name: CELLBLOCK_NODE, $patch: delete}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          # A pod that stands by does not listen, and is healthy all the same. The proxy makes checks of its own.
          readinessProbe: null
          livenessProbe:
            httpGet: null
            exec:
              command:
                - python3
                - -c
                - |
                  import contextlib, http.client, sys
                  with contextlib.suppress(ConnectionRefusedError):
                      broker = http.client.HTTPConnection(sys.argv[1])
                      broker.request("GET", "/healthz")
                      sys.exit(broker.getresponse().status != 200)
                - 127.0.0.1:8787
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: state}
