global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [/etc/lobby-alerts/rules.yaml]

scrape_configs:
  - job_name: lobby
    dns_sd_configs:
      - {names: [gateway], type: A, port: 9787, refresh_interval: 5s}
