# Set the image and addresses, then: kubectl apply -k deploy/kubernetes/node
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: tailspan

resources:
  - namespace.yaml
  - daemonset.yaml

images:
  # Built from deploy/Dockerfile, and pushed to a registry of yours.
  - name: tailspan
    newName: registry.example.com/tailspan
    newTag: 0.2.0

configMapGenerator:
  - name: tailspan
    literals:
      - TAILSPAN_ENDPOINT=http://jaeger.observability:4318
      # The address at which people open Jaeger.
      - TAILSPAN_TRACE_URL=https://jaeger.example.com/trace/{trace_id}
      - TAILSPAN_LOG_FORMAT=json
      # These alerts name the agent's namespace and pod, which the metrics do not.
      - TAILSPAN_ALERT_WEBHOOK=http://alertmanager.observability:9093
      - TAILSPAN_ALERT_FORMAT=alertmanager
      - TAILSPAN_ALERT_ON=all
