apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  template:
    spec:
      containers:
        - name: haproxy
          env:
            - {name: NODE_0, value: "cellblock-0.nodes.cellblock.svc.cluster.local:8787"}
            - {name: STANDBY_0, value: "cellblock-1.nodes.cellblock.svc.cluster.local:8787"}
            - {name: NODE_1, value: "cellblock-2.nodes.cellblock.svc.cluster.local:8787"}
            - {name: STANDBY_1, value: "cellblock-3.nodes.cellblock.svc.cluster.local:8787"}
            - {name: NODE_2, value: "cellblock-4.nodes.cellblock.svc.cluster.local:8787"}
            - {name: STANDBY_2, value: "cellblock-5.nodes.cellblock.svc.cluster.local:8787"}
