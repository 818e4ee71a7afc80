# Set the images and addresses, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - job.yaml
  - deployment.yaml

images:
  # Built from deploy/Dockerfile, and pushed to a registry of yours.
  - name: tailspan
    newName: registry.example.com/tailspan
    newTag: 0.2.0
  # Yours, with Claude Code in it.
  - name: agent
    newName: registry.example.com/agent
    newTag: 1.0.0

configMapGenerator:
  - name: tailspan
    literals:
      - TAILSPAN_ENDPOINT=http://jaeger.observability:4318
      # The address at which people open Jaeger.
      - TAILSPAN_TRACE_URL=https://jaeger.example.com/trace/{trace_id}
      - TAILSPAN_LOG_FORMAT=json
  - name: tailspan-alerts
    literals:
      - TAILSPAN_ALERT_WEBHOOK=http://alertmanager.observability:9093
      - TAILSPAN_ALERT_FORMAT=alertmanager
