object_storage:
  bucket:
    type: FILESYSTEM
    config:
      directory: ./data

scrape_configs:
  - job_name: rperf
    # Parca asks for a profile as long as the interval, so the timeout must be longer.
    scrape_interval: 10s
    scrape_timeout: 15s
    # rperf's addresses are offsets in files.
    normalized_addresses: true
    # The token of the agent's --token-file. Without one it refuses profiles, also on loopback.
    authorization:
      credentials_file: /etc/rperf/token
    static_configs:
      - targets: ["127.0.0.1:9464"]
    profiling_config:
      pprof_config:
        process_cpu: { enabled: true, delta: true, path: /debug/pprof/profile }
        memory: { enabled: false }
        block: { enabled: false }
        goroutine: { enabled: false }
        mutex: { enabled: false }
