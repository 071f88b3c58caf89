# Replace IMAGE with the reference that `loam image import` prints.
metadata:
  atespace: demo
  name: counter
containers:
  - name: counter
    image: IMAGE
    command: [/usr/bin/python3, /counter.py]
    wakeupProbe:
      httpGet: {path: /readyz, port: 80}
    volumeMounts:
      - {name: data, mountPath: /data}
volumes:
  - name: data
    durableDir: {}
resources:
  limits: {cpuMillicores: 500, memoryBytes: 268435456}
