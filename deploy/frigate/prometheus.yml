global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tensormill-frigate
    static_configs: [{targets: ["tensormill-frigate:9465"]}]
