# Mounts Lustre on each node that has the label lustre=client, unless 'lnetd check' finds that it would not mount.
# 'kubectl describe pod' then shows the stage that failed, the cause and what to try.
# On status 3 the check could not tell. Its report goes to the container's log, and the mount is tried.
#
# The kubelet mounts a pod's volumes before its init containers run. So the check cannot guard
# a volume of its own pod, and the mount is made by a container. Other pods use it as a hostPath.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lustre-mount
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: lustre-mount }
  template:
    metadata:
      labels: { app.kubernetes.io/name: lustre-mount }
    spec:
      nodeSelector: { lustre: client }
      hostNetwork: true # the check must take the path that the mount will take
      hostPID: true # to run the host's mount.lustre
      automountServiceAccountToken: false
      volumes:
        - { name: modprobe, hostPath: { path: /etc/modprobe.d, type: Directory } }
        - { name: lnet-conf, hostPath: { path: /etc/lnet.conf, type: File } } # Lustre's packages install it
      initContainers:
        - name: check
          image: &image lnetd:latest # wherever you have pushed it
          imagePullPolicy: IfNotPresent
          env: &env
            - { name: SOURCE, value: "192.0.2.1@tcp:192.0.2.2@tcp:/fs" }
            - { name: MOUNT_POINT, value: /mnt/fs }
          # For o2ib, add IPC_LOCK and the device, as in daemonset.yaml.
          command: [sh, -c]
          args:
            - | # one server that is down fails the check, but need not stop the mount
              report=`lnetd check --failures "$(SOURCE)"` && exit
              status=$?
              echo "$report"
              [ $status = 3 ] || echo "$report" | grep -q -e ": would mount through" -e ": no verdict"
          volumeMounts: # so that it tests the nets and routes that the kernel will have
            - { name: modprobe, mountPath: /etc/modprobe.d, readOnly: true }
            - { name: lnet-conf, mountPath: /etc/lnet.conf, readOnly: true }
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [NET_BIND_SERVICE] }
      containers:
        - name: mount
          image: *image
          imagePullPolicy: IfNotPresent
          env: *env
          command: [nsenter, --target, "1", --mount, --, sh, -ec]
          args:
            - |
              mkdir -p "$MOUNT_POINT"
              mountpoint -q "$MOUNT_POINT" || mount -t lustre "$SOURCE" "$MOUNT_POINT"
              exec sleep infinity
          securityContext: { privileged: true }
