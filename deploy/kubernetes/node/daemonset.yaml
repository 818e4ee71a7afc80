# One tailspan on each node, for agents that print their stream to standard output.
# It never calls the Kubernetes API: a log's path names its pod.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tailspan
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tailspan
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tailspan
    spec:
      # tailspan delivers for up to 20 s, and keeps the rest for its next start.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Agents often run on tainted nodes.
      tolerations:
        - operator: Exists
          effect: NoSchedule
      securityContext:
        runAsUser: 65532
        # Container logs belong to root, and their group may read them.
        runAsGroup: 0
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The kubelet makes the state's folder writable by root alone, and fsGroup does not apply to a hostPath.
        - name: share-state
          image: busybox:1.37
          command: [chmod, "0770", /var/lib/tailspan]
          resources:
            requests: {cpu: 10m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: state
              mountPath: /var/lib/tailspan
      containers:
        - name: tailspan
          image: tailspan
          args:
            - watch
            # To read only some namespaces, name each: /var/log/pods/agents_*
            - /var/log/pods
            - --exclude=kube-system_*
            - --exclude=tailspan_*
            - --state-dir=/var/lib/tailspan
            - --listen=0.0.0.0:9464
          envFrom:
            - configMapRef:
                name: tailspan
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.node.name=$(NODE_NAME)
          ports:
            - name: tailspan
              containerPort: 9464
          startupProbe:
            httpGet: {path: /readyz, port: tailspan}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: tailspan}
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
            - name: state
              mountPath: /var/lib/tailspan
      volumes:
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: Directory}
        # On the node, so that the next pod goes on where this one stopped.
        - name: state
          hostPath: {path: /var/lib/tailspan, type: DirectoryOrCreate}
