# kubectl create secret generic kafka --from-file=client.properties
apiVersion: v1
kind: Pod
metadata:
  name: app
spec:
  # As an init container that restarts, it starts before the application and stops after it.
  initContainers:
    - name: redial
      image: redial
      restartPolicy: Always
      args: [proxy, -F, /kafka/client.properties, --listen, "127.0.0.1:19092", --metrics, "0.0.0.0:9404"]
      volumeMounts:
        - { name: kafka, mountPath: /kafka, readOnly: true }
      resources:
        requests: { cpu: 100m, memory: 64Mi }
        limits: { memory: 640Mi }
      startupProbe:
        httpGet: { path: /live, port: 9404 }
        periodSeconds: 1
        failureThreshold: 30
      livenessProbe:
        httpGet: { path: /live, port: 9404 }
      # Leave this out if the pod should take traffic while Kafka is down.
      readinessProbe:
        httpGet: { path: /ready, port: 9404 }
        timeoutSeconds: 3
  containers:
    - name: app
      image: your-application
      env:
        - { name: KAFKA_BOOTSTRAP_SERVERS, value: "127.0.0.1:19092" }
  volumes:
    - name: kafka
      secret: { secretName: kafka }
