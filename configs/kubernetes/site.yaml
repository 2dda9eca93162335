# Runs one site. Give each site its own namespace, and first store the files that "ferry init" wrote for it:
#   kubectl create secret generic ferry-site --from-file=net/hub
# The pod copies them onto its volume each time it is created.
# Set the image and the size of the volume below. See docs/how-to/deploy.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ferry
spec:
  replicas: 1 # Never more: a site is one node, and a second pod would be a clone of it.
  serviceName: ferry
  selector:
    matchLabels: { app: ferry }
  template:
    metadata:
      labels: { app: ferry }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Ferry's settings share the prefix FERRY_ with the variables that this would add.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # A secret's files belong to root and are readable by a group. Ferry wants a key that only its owner can read.
        - name: copy-site-files
          image: busybox:1.37
          command: [sh, -c, "cp -fL /site/* /data/ && chmod 600 /data/site.key"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: site, mountPath: /site, readOnly: true }
      containers:
        - name: ferry
          image: registry.example.com/ferry:VERSION
          args: [run, /data, --listen, ":7400", --amqp, ":5672", --mqtt, ":1883", --http, ":15672"]
          ports:
            - { name: link-udp, containerPort: 7400, protocol: UDP }
            - { name: link-tcp, containerPort: 7400, protocol: TCP }
            - { name: amqp, containerPort: 5672 }
            - { name: mqtt, containerPort: 1883 }
            - { name: http, containerPort: 15672 }
          # A large store on a slow disk may take long to load, so this allows an hour.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            failureThreshold: 720
          # There is no probe of /readyz. That fails on a full disk, and would shut out the consumers that can drain it.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: site
          secret: { secretName: ferry-site, defaultMode: 256 } # 0400
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
# For clients in the cluster. They need a [[user]] in the topology.
apiVersion: v1
kind: Service
metadata:
  name: ferry
spec:
  clusterIP: None
  selector: { app: ferry }
  ports:
    - { name: amqp, port: 5672 }
    - { name: mqtt, port: 1883 }
    - { name: http, port: 15672 }
---
# For other sites: the site's address in the topology must lead here. Delete this for a site with no address.
apiVersion: v1
kind: Service
metadata:
  name: ferry-links
spec:
  type: LoadBalancer
  selector: { app: ferry }
  ports:
    - { name: link-udp, port: 7400, protocol: UDP }
    - { name: link-tcp, port: 7400, protocol: TCP }
