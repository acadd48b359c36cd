# Needs an image that has rperf on its PATH, for which the static binary alone is enough; a namespace
# whose Pod Security level is `privileged`; and a token:
#   kubectl create secret generic rperf-agent --from-literal=token="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rperf-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rperf-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rperf-agent
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: rperf:0.2.0
          command: [rperf, agent, --dir=/var/lib/rperf, "--listen=:9464", --token-file=/etc/rperf/token]
          ports:
            - name: http
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            # Only a privileged container shares the host's cgroup namespace, which cgroup labels need.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: history
              mountPath: /var/lib/rperf
            - name: token
              mountPath: /etc/rperf
              readOnly: true
      volumes:
        - name: history
          hostPath:
            path: /var/lib/rperf
            type: DirectoryOrCreate
        - name: token
          secret:
            secretName: rperf-agent
            defaultMode: 256
