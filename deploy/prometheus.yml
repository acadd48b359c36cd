scrape_configs:
  - job_name: rperf
    scrape_interval: 15s
    # The token of the agent's --token-file. Leave this out only for an agent that has none.
    authorization:
      credentials_file: /etc/rperf/token
    static_configs:
      - targets: ["127.0.0.1:9464"]
