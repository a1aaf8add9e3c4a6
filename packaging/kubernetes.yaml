# Watches every JVM on every node. docs/deploy.md says how to build the image, and why each right is needed.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jitprof-watch
spec:
  selector:
    matchLabels:
      app: jitprof-watch
  template:
    metadata:
      labels:
        app: jitprof-watch
    spec:
      hostPID: true
      automountServiceAccountToken: false
      # Nodes with taints have JVMs too.
      tolerations:
        - operator: Exists
      containers:
        - name: watch
          image: jitprof:0.1.0
          command: [jitprof, watch, --all-jvms]
          args:
            - --to=http://pyroscope:4040
            - --event=cpu,alloc,lock
            - --label=host=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: JITPROF_BASIC_AUTH
              valueFrom:
                secretKeyRef:
                  name: jitprof-store
                  key: basic-auth
                  optional: true
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # On Debian's and Ubuntu's kernels, add SYS_ADMIN for the direct sampler.
              add: [SYS_PTRACE, PERFMON, IPC_LOCK, SYSLOG, SETUID, SETGID, KILL, DAC_READ_SEARCH]
          resources:
            requests:
              cpu: 50m
              memory: 200Mi
            limits:
              memory: 2Gi
          volumeMounts:
            - name: copies-of-libraries
              mountPath: /tmp
      volumes:
        - name: copies-of-libraries
          emptyDir: {}
