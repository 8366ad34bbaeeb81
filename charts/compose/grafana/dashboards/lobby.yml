apiVersion: 1
providers:
  - name: lobby
    folder: Lobby
    type: file
    options:
      path: /etc/lobby-dashboards
