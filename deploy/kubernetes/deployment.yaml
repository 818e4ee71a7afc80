# A service that runs Claude Code or the Agent SDK. The sidecar follows its transcripts, and
# Prometheus scrapes the sidecar (see ../prometheus).
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-service
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: agent-service
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent-service
        team: platform
    spec:
      # The agent stops first, and tailspan then needs up to 20 s of what is left.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        # One user for both containers: Claude Code's transcripts are readable by their owner only.
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: tailspan
          image: tailspan
          # Makes it a sidecar: it starts before the agent and gets SIGTERM after the agent has gone.
          restartPolicy: Always
          args:
            - watch
            - /var/lib/claude/projects
            - --state-dir=/var/lib/tailspan
            - --listen=0.0.0.0:9464
            # The state dies with the pod, so open runs are ended rather than saved.
            - --close-on-exit
          envFrom:
            - configMapRef:
                name: tailspan
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: TEAM
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['team']
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.namespace.name=$(NAMESPACE),k8s.pod.name=$(POD_NAME),k8s.deployment.name=agent-service,team=$(TEAM)
          ports:
            - name: tailspan
              containerPort: 9464
          startupProbe:
            httpGet: {path: /readyz, port: tailspan}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: tailspan}
            failureThreshold: 6
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 500m, memory: 256Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: transcripts
              mountPath: /var/lib/claude/projects
              readOnly: true
            - name: tailspan-state
              mountPath: /var/lib/tailspan
      containers:
        - name: agent
          image: agent
          env:
            - name: CLAUDE_CONFIG_DIR
              value: /var/lib/claude
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: {name: anthropic, key: api-key}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: claude-config
              mountPath: /var/lib/claude
            # A volume of its own, so that the sidecar never sees the credentials beside it.
            - name: transcripts
              mountPath: /var/lib/claude/projects
      volumes:
        - name: claude-config
          emptyDir: {}
        - name: transcripts
          emptyDir: {}
        - name: tailspan-state
          emptyDir: {}
