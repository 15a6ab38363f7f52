apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: calibd-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calibd
spec:
  # A data folder admits one daemon, so the old pod must go before the new one starts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: calibd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: calibd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add CALIBD_* variables that are not settings
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: calibd
          image: calibd
          env:
            - name: CALIBD_TOKEN_FILE
              value: /etc/calibd/tokens
          ports:
            - name: http
              containerPort: 8417
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/calibd, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: calibd-data
        - name: tmp
          emptyDir: {}
        - name: tokens
          secret:
            secretName: calibd-tokens
            defaultMode: 0440
---
apiVersion: v1
kind: Service
metadata:
  name: calibd
spec:
  selector:
    app.kubernetes.io/name: calibd
  ports:
    - name: http
      port: 8417
      targetPort: http
