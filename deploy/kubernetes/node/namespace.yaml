apiVersion: v1
kind: Namespace
metadata:
  name: tailspan
  labels:
    # The lower levels allow no hostPath volume. No container here is privileged.
    pod-security.kubernetes.io/enforce: privileged
