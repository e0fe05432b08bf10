apiVersion: v1
kind: Service
metadata:
  name: cellblock
spec:
  type: LoadBalancer
  selector: {app: cellblock-proxy}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: cellblock-proxy}
  template:
    metadata:
      labels: {app: cellblock-proxy}
    spec:
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:3.0
          ports:
            - {name: https, containerPort: 8443}
          readinessProbe:
            tcpSocket: {port: https}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
            - {name: tls, mountPath: /etc/haproxy/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: proxy-config}
        - name: tls
          secret:
            secretName: tls
            # HAProxy looks for the key beside the certificate, under this name.
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.crt.key}
