global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tensormill-detector
    static_configs: [{targets: ["tensormill-detector:9464"]}]
