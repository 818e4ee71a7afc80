# One headless run, whose stream goes to a file that the sidecar follows.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-review
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        team: platform
    spec:
      restartPolicy: Never
      # The agent stops first, and tailspan then needs up to 20 s of what is left.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        # One user for both containers, so that tailspan can read what the agent writes.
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
            - /var/log/agent
            - --state-dir=/var/lib/tailspan
            - --listen=0.0.0.0:9464
            # The state dies with the pod, so open runs are ended rather than saved.
            - --close-on-exit
          envFrom:
            - configMapRef:
                name: tailspan
            # A Job can end between two scrapes, so it posts its own alerts.
            - configMapRef:
                name: tailspan-alerts
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: JOB_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - name: TEAM
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['team']
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.namespace.name=$(NAMESPACE),k8s.pod.name=$(POD_NAME),k8s.job.name=$(JOB_NAME),team=$(TEAM)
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
            - name: streams
              mountPath: /var/log/agent
              readOnly: true
            - name: tailspan-state
              mountPath: /var/lib/tailspan
      containers:
        - name: agent
          image: agent
          command:
            - sh
            - -c
            - >-
              exec claude -p "$PROMPT" --output-format stream-json --verbose
              --forward-subagent-text --thinking-display summarized
              >> /var/log/agent/stream.jsonl
          env:
            - name: PROMPT
              value: Review the code in this folder.
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: {name: anthropic, key: api-key}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: streams
              mountPath: /var/log/agent
      volumes:
        - name: streams
          emptyDir: {}
        - name: tailspan-state
          emptyDir: {}
