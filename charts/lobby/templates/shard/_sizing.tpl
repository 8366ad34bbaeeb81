{{/*
What a NATS node's volume and memory hold. An awake log that is full takes up to 7 MiB of disk, of which NATS counts
only 2, and 12 MiB of memory while it takes events. docs/performance.md has the measurements.
*/}}

{{/* The memory limit in MiB. Empty without a limit, or with one that is not in whole Mi or Gi. */}}
{{- define "lobby.natsMemory" -}}
{{- $limit := dig "limits" "memory" "" .Values.bundled.nats.resources | toString }}
{{- if regexMatch "^[1-9][0-9]*[MG]i$" $limit }}
{{- mul (regexFind "^[0-9]+" $limit) (hasSuffix "Gi" $limit | ternary 1024 1) }}
{{- end }}
{{- end }}

{{/* A quarter of the usable volume is left over for sleeping logs and the directory. */}}
{{- define "lobby.logsOnVolume" -}}
{{ .Values.bundled.nats.storage.size | trimSuffix "Gi" | mul 100 }}
{{- end }}

{{/* The gateway's own default. Takes a number of replicas. */}}
{{- define "lobby.usualCapacity" -}}
{{ gt (int .) 1 | ternary 2000 10000 }}
{{- end }}

{{/* For a bundled shard that names none. Takes (list $ REPLICAS). */}}
{{- define "lobby.capacity" -}}
{{- $capacity := min (include "lobby.usualCapacity" (last .)) (include "lobby.logsOnVolume" (first .)) }}
{{- with include "lobby.natsMemory" (first .) }}
{{- $capacity = div . 12 | max 1 | min $capacity }}
{{- end }}
{{- $capacity }}
{{- end }}

{{/* In MiB: nine tenths of the volume, less what NATS does not count. Takes (list $ SHARD). */}}
{{- define "lobby.maxFileStore" -}}
{{- $shard := last . }}
{{- $awake := max $shard.capacity (include "lobby.usualCapacity" $shard.replicas) | min (include "lobby.logsOnVolume" (first .)) }}
{{- sub ((first .).Values.bundled.nats.storage.size | trimSuffix "Gi" | mul 921) (mul $awake 5) }}
{{- end }}
