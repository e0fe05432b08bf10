apiVersion: v1
kind: Service
metadata:
  name: nodes
spec:
  clusterIP: None
  # The proxy makes checks of its own, and must know the address of a broker that is starting.
  publishNotReadyAddresses: true
  selector: {app: cellblock}
  ports:
    - {name: http, port: 8787}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cellblock
spec:
  serviceName: nodes
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: cellblock}
  template:
    metadata:
      labels: {app: cellblock}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8787"}
    spec:
      # Above drain_s in cellblock.json, with time for the last saves.
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostUsers: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: cellblock}
      containers:
        - name: broker
          image: cellblock
          command: [cellblock, serve, --config, /etc/cellblock/cellblock.json]
          env:
            - name: CELLBLOCK_NODE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: CELLBLOCK_API_KEY
              valueFrom:
                secretKeyRef: {name: admin-key, key: key}
          ports:
            - {name: http, containerPort: 8787}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # No memory limit: reaching it can kill the whole container. See "Running out of memory" in the guide.
          resources:
            requests: {cpu: "2", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            procMount: Unmasked
            seccompProfile: {type: Localhost, localhostProfile: cellblock.json}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /var/lib/cellblock}
            - {name: config, mountPath: /etc/cellblock, readOnly: true}
      volumes:
        - name: config
          configMap: {name: broker-config}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cellblock
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: cellblock}
---
# Brokers speak plain HTTP, so only the proxy and Prometheus may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cellblock
spec:
  podSelector:
    matchLabels: {app: cellblock}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: cellblock-proxy}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 8787
