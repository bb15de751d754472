# An LNet node with a selftest server on each Kubernetes node that has the label lnetd=serve.
# Label only nodes whose kernel does not run LNet on the same address.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lnetd
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: lnetd }
  template:
    metadata:
      labels: { app.kubernetes.io/name: lnetd }
    spec:
      nodeSelector: { lnetd: serve }
      hostNetwork: true # a NID is an address of the host
      automountServiceAccountToken: false
      containers:
        - name: lnetd
          image: lnetd:latest # wherever you have pushed it
          imagePullPolicy: IfNotPresent
          # LNet has no authentication: --allow says who may connect.
          args: [serve, --selftest, --networks, "tcp(eth0)", --allow, 192.0.2.0/24@tcp]
          # For o2ib, name 'o2ib(ib0)' above, add IPC_LOCK below, and ask your RDMA device plugin for /dev/infiniband:
          #   resources: { limits: { rdma/hca_shared_devices_a: 1 } }
          securityContext:
            # Root, since Kubernetes gives other users no ambient capabilities.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [NET_BIND_SERVICE] }
          # The control socket opens last, so a daemon that answers on it is ready.
          readinessProbe:
            exec: { command: [lnetd, net, show] }
            timeoutSeconds: 5
          volumeMounts:
            - { name: run, mountPath: /run/lnetd }
      volumes:
        - name: run
          emptyDir: { medium: Memory }
