apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - calibd.yaml
images:
  - name: calibd
    newName: registry.example.com/calibd # where you pushed the image
    newTag: 0.2.0
secretGenerator:
  - name: calibd-tokens
    files:
      - tokens # lines of NAME:TOKEN; git ignores the file
